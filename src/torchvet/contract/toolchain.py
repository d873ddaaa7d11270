"""What torch's compiler needs of the machine, beside the device."""

import os
import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path


def triton_can_build(variable: str, *compilers: str) -> bool:
    """Triton builds its launcher at run time, with Python's headers and the compiler that `variable` names or one
    of `compilers`. Slim images have neither, which is no fault of the device."""
    has_compiler = any(map(shutil.which, [os.environ[variable]] if os.environ.get(variable) else compilers))
    return bool(find_spec("triton")) and has_compiler and Path(sysconfig.get_path("include"), "Python.h").is_file()
