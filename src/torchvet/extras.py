"""Importing a framework that comes with an extra."""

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
