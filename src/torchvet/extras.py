"""Importing a framework that comes with an extra."""

import os
from importlib import import_module
from typing import Any

from torchvet.errors import TorchvetError, one_line


class MissingFramework(TorchvetError):
    """It is not installed, or does not work beside this torch."""


def framework(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except Exception as error:
        package = module.partition(".")[0]
        if isinstance(error, ModuleNotFoundError) and error.name == package:
            raise MissingFramework(f"{package} is not installed; torchvet's extra `{extra}` brings it") from None
        raise MissingFramework(f"{package} is installed, but importing it raised {one_line(error)}") from error


def keep_frameworks_off_the_device() -> None:
    """Call it before a script runs that knows nothing of the backend."""
    os.environ.setdefault("USE_TORCH_XLA", "0")  # or transformers and Accelerate would take xla, whatever is asked for
    # transformers would fetch kernels for CUDA, and refuse a device type that it does not know.
    os.environ.setdefault("USE_HUB_KERNELS", "0")
