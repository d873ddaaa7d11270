"""Loading an adapter into this process."""

from __future__ import annotations

import hashlib
import os
import re
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from torchvet.backend.contract import Backend
from torchvet.backend.description import package_versions
from torchvet.backend.device_names import names_hardware
from torchvet.backend.registry import Spec, parse_spec, registered
from torchvet.errors import BackendBroken, BackendUnavailable, BackendWrong, TorchvetError, means_absent, one_line

_loaded: set[type[Backend]] = set()


def get_backend(name: str) -> Backend:
    """Load a backend such as "xpu", "dml:1" or "adapter.py" into this process, unsupervised.

    Raises `BackendUnavailable` if it cannot compute here, and `TorchvetError` for a bad name or index.
    """
    spec = parse_spec(name)
    adapter = find_adapter(spec)
    apply_environment(adapter)
    backend = open_backend(adapter, spec.index)
    prove_available(backend)
    verify_claims(backend)
    return backend


def find_adapter(spec: Spec) -> type[Backend]:
    """Run the adapter's file and return its class. The vendor's package is not loaded yet."""
    home = Path(spec.source) if spec.is_file else registered()[spec.source]
    what = f"adapter file {spec.source}" if spec.is_file else f"adapter {spec.source!r}"
    try:
        found = _run_file(home.resolve()) if isinstance(home, Path) else home.load()
    except (Exception, SystemExit) as error:
        # The user's own file is bad input. An installed adapter that cannot be imported is absent or broken.
        kind = TorchvetError if spec.is_file else BackendUnavailable if means_absent(error) else BackendBroken
        raise kind(f"{what} raised {one_line(error)}{_line_in(home, error)}") from error
    adapter = _only_adapter(found, what) if isinstance(found, ModuleType) else found
    if not _is_adapter(adapter):
        raise TorchvetError(f"{what} is not a subclass of torchvet.Backend")
    name = getattr(adapter, "name", None)
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][\w.-]*", name)):
        raise TorchvetError(f'{what} must set a name of letters, digits, "_", "." and "-", not {name!r}')
    return adapter


def apply_environment(adapter: type[Backend]) -> dict[str, str]:
    """Set the adapter's variables that the user has not set, and return those."""
    missing = {name: str(value) for name, value in adapter.environment.items() if name not in os.environ}
    os.environ.update(missing)
    return missing


def open_backend(adapter: type[Backend], index: int | None) -> Backend:
    """Load the vendor's package and select a device."""
    try:
        backend = adapter()
        if adapter not in _loaded:  # registering a device twice is an error in most backends
            backend.load()
            _loaded.add(adapter)
        count = backend.device_count()
        if count < 1:
            raise BackendUnavailable("no device found")
        if index is not None and index >= count:
            names = ", ".join(f"{adapter.name}:{i} ({device_name(backend, i)})" for i in range(count))
            raise TorchvetError(f"there is no {adapter.name}:{index}; this machine has {names}")
        backend.index = backend.default_index() if index is None else index
        if current := backend.current_device():
            current.set(backend.index)
    except TorchvetError:
        raise
    except (Exception, SystemExit) as error:
        # A missing module or library is no absence if the vendor's package itself is installed.
        is_of_loading = isinstance(error, ImportError) or (isinstance(error, OSError) and error.errno is None)
        is_there = is_of_loading and any(name in package_versions(adapter) for name in adapter.packages)
        raise (BackendUnavailable if means_absent(error) and not is_there else BackendBroken)(
            one_line(error)
        ) from error
    return backend


def prove_available(backend: Backend) -> None:
    """Raise `BackendUnavailable` unless a tiny computation on the device comes back right."""
    import torch

    try:
        device = backend.device(backend.index)
        values = torch.tensor([1.0, 2.0, 3.0]).to(device)
        result = values + values
        placed, answer = result.device, result.cpu().tolist()
    except Exception as error:
        raise BackendBroken(f"a tiny computation raised {one_line(error)}") from error
    if answer != [2.0, 4.0, 6.0]:
        raise BackendWrong(f"a tiny computation gave {answer} in place of [2.0, 4.0, 6.0]")
    if placed.type != device.type or (placed.type != "cpu" and (placed.index or 0) != (device.index or 0)):
        raise BackendWrong(f"a tiny computation ran on {placed} in place of {device}")


def verify_claims(backend: Backend) -> None:
    """Vendors' code often falls back to the CPU when its card is absent. Raise if the CPU passes for a card."""
    name, kind = backend.name, None
    with suppress(Exception):  # a `device` check reports a name or kind that cannot be read
        name = device_name(backend, backend.index)
    with suppress(Exception):
        kind = backend.device_kind(backend.index)
    claims_a_card = kind in ("discrete", "integrated") or names_hardware(f"{backend.name} {name}")
    if claims_a_card and backend.device(backend.index).type == "cpu":
        claim = f"{name} ({kind})" if kind else name
        raise BackendUnavailable(f"no device found: it claims to be {claim}, but its tensors are on the CPU")


def device_name(backend: Backend, index: int) -> str:
    # Some drivers hand over the padding of a C string.
    return str(backend.device_name(index)).replace("\0", "").strip()


def _run_file(path: Path) -> ModuleType:
    name = f"torchvet_adapter_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
    if name not in sys.modules:
        module = ModuleType(name)
        module.__file__ = str(path)
        sys.modules[name] = module  # dataclasses and pickle look the module up
        try:
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _is_adapter(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Backend) and value is not Backend


def _only_adapter(module: ModuleType, what: str) -> type[Backend]:
    defined: list[type[Backend]] = [
        value for value in vars(module).values() if _is_adapter(value) and value.__module__ == module.__name__
    ]
    # A class that another one extends is a helper, not the adapter.
    leaves = {one for one in defined if not any(other is not one and issubclass(other, one) for other in defined)}
    if not leaves:
        raise TorchvetError(f"{what} defines no adapter: it needs one subclass of torchvet.Backend")
    if len(leaves) > 1:
        names = ", ".join(sorted(leaf.__name__ for leaf in leaves))
        raise TorchvetError(f"{what} defines several adapters ({names}); keep one in a file")
    return leaves.pop()


def _line_in(home: object, error: BaseException) -> str:
    if not isinstance(home, Path):
        return ""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(home.resolve())]
    return f" (line {lines[-1]})" if lines else ""
