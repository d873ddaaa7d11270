"""A backend as a bug report needs it: its versions, and the lines that load it without torchvet."""

from __future__ import annotations

import ast
import builtins
import ctypes
import inspect
import os
import sys
import textwrap
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from torchvet.backend.contract import Backend
from torchvet.backend.registry import Spec


def package_versions(adapter: type[Backend]) -> dict[str, str]:
    versions = {}
    for package in ("torch", *adapter.packages):
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    if torch_version := getattr(sys.modules.get("torch"), "__version__", None):
        versions["torch"] = str(torch_version)  # unlike the metadata, it names the build
    return versions


def device_versions(backend: Backend) -> dict[str, str]:
    """Those of the packages, and the driver's if it can be read."""
    versions = package_versions(type(backend))
    with suppress(Exception):
        if driver := backend.driver_version():
            versions["driver"] = str(driver)
    return versions


def is_wine() -> bool:
    return sys.platform == "win32" and hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")


def emulation(device_kind: str | None) -> str:
    """What stands in for the real system, or an empty string."""
    if not is_wine():
        return ""
    return "under Wine, in software" if device_kind == "software" else "under Wine"


def loading_source(backend: Backend, spec: Spec) -> str:
    """The adapter's variables, and the body of its `load` with the imports that this needs.

    A `load` that needs more of the adapter cannot stand alone, and then the lines ask torchvet for the backend.
    """
    settings = [f"os.environ.setdefault({name!r}, {os.environ.get(name)!r})" for name in backend.environment]
    lines = _standalone_load(type(backend))
    if lines is None:
        name = Path(spec.source).name if spec.is_file else spec.source
        return f"import torchvet\n\ntorchvet.get_backend({name!r})\n\nimport torch"
    return "\n".join(
        [*(["import os", "", *settings, ""] if settings else []), *dict.fromkeys(["import torch", *lines])]
    )


def _standalone_load(adapter: type[Backend]) -> list[str] | None:
    if adapter.load is Backend.load:
        return []
    try:
        [load] = ast.parse(textwrap.dedent(inspect.getsource(adapter.load))).body
        module = ast.parse(Path(adapter.load.__code__.co_filename).read_bytes())
    except (OSError, SyntaxError, TypeError, AttributeError):
        return None
    if not isinstance(load, ast.FunctionDef):
        return None
    body = load.body[1:] if ast.get_docstring(load) else load.body
    nodes = [node for statement in body for node in ast.walk(statement)]
    names = [node for node in nodes if isinstance(node, ast.Name)]
    own = {name.id for name in names if isinstance(name.ctx, ast.Store)}.union(*map(_imported, nodes))
    needed = {name.id for name in names} - own - set(vars(builtins))
    imports = [node for node in module.body if _imported(node) & needed]
    if needed.difference(*map(_imported, imports)) or any(isinstance(node, ast.Return) for node in nodes):
        return None
    return [ast.unparse(node) for node in (*imports, *body)]


def _imported(node: ast.AST) -> set[str]:
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return set()
    return {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
