"""From what a user names to a loaded adapter and its devices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from torchvet.backend.contract import Backend
from torchvet.backend.loader import get_backend
from torchvet.backend.registry import parse_spec
from torchvet.errors import BackendUnavailable, TorchvetError
from torchvet.selection.api import Selection, select_device

if TYPE_CHECKING:
    import torch

    # The devices of one process.
    Group = tuple[torch.device, ...]

# A name, "auto", "gpu", or what `get_backend` or `select_device` returned.
Named = str | Backend | Selection
_CHOSEN_FOR_THE_USER = ("auto", "gpu")


def device_groups(backend: Named, size: int) -> list[tuple[torch.device, ...]]:
    """A backend's devices in groups of `size`, one for each process. Devices that are left over stay unused."""
    if not _is_whole(size) or size < 1:
        raise TorchvetError(f"the size of a group must be a whole number from 1 up, not {size!r}")
    if named_index(backend) is not None:
        raise TorchvetError(f"groups are made of all of a backend's devices, so name it without an index: {backend!r}")
    adapter = loaded(backend)
    count = adapter.device_count()
    if count < size:
        raise TorchvetError(f"a group of {size} needs {size} {adapter.name} devices, and this machine has {count}")
    return [tuple(map(adapter.device, range(first, first + size))) for first in range(0, count - size + 1, size)]


def loaded(backend: Named, *, mixed_precision: bool = False) -> Backend:
    if isinstance(backend, Backend):
        return backend
    if not isinstance(backend, str | Selection):
        raise TorchvetError(f'a backend is a name such as "xpu", "dml:1" or "auto", not {backend!r}')
    if isinstance(backend, str) and backend.strip().lower() in _CHOSEN_FOR_THE_USER:
        backend = select_device(backend, precision="autocast" if mixed_precision else "float32")
    name = backend if isinstance(backend, str) else backend._spec
    try:
        return get_backend(name)
    except BackendUnavailable as error:
        raise BackendUnavailable(f"{name} is unavailable: {error}") from error


def named_index(backend: Named) -> int | None:
    is_a_name = isinstance(backend, str) and backend.strip().lower() not in _CHOSEN_FOR_THE_USER
    return parse_spec(str(backend)).index if is_a_name else None


def groups_of(backend: Backend, devices: object, named: int | None) -> list[Group]:
    """The devices of each process, from a count, a list of indices or a list of groups."""
    if _is_whole(devices) or devices is None or devices == "auto":
        indices = [[index] for index in _counted(backend, devices, named)]
    elif isinstance(devices, Sequence) and not isinstance(devices, str) and devices:
        members = [item if isinstance(item, list | tuple) else [item] for item in devices]
        indices = [[_index(backend, member) for member in group] for group in members]
        used = [index for group in indices for index in group]
        if len(set(used)) < len(used) or not all(indices):
            raise TorchvetError(f"devices={devices!r} names a device twice, or has an empty group")
    else:
        raise TorchvetError(f"devices must be a count, a list of indices or a list of groups, not {devices!r}")
    if named is not None and indices != [[named]]:
        raise TorchvetError(f"{backend.name}:{named} and devices={devices!r} disagree; give only one of them")
    return [tuple(map(backend.device, group)) for group in indices]


def make_current(backend: Backend, device: torch.device) -> None:
    if current := backend.current_device():
        current.set(device.index or 0)


def release_cache(backend: Backend) -> None:
    if release := backend.cache_release():
        release()


def _counted(backend: Backend, devices: Any, named: int | None) -> list[int]:
    present = backend.device_count()
    count = present if devices == -1 or (devices == "auto" and named is None) else devices
    if count in (None, "auto", 1):
        return [backend.index]
    if count > 1 and backend.device().type == "cpu":
        return [0] * int(count)  # as in Lightning, processes share the CPU
    if not 1 <= count <= present:
        raise TorchvetError(f"devices={devices!r} is not available: this machine has {_present(backend)}")
    return list(range(count))


def _index(backend: Backend, member: Any) -> int:
    for index in range(backend.device_count()):
        if member == (index if _is_whole(member) else backend.device(index)):
            return index
    raise TorchvetError(f"there is no device {member!r}; this machine has {_present(backend)}")


def _present(backend: Backend) -> str:
    return ", ".join(f"{backend.name}:{index}" for index in range(backend.device_count()))


def _is_whole(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


class Precision(NamedTuple):
    dtype: str
    is_mixed: bool = False

    @property
    def needs_scaler(self) -> bool:
        """Without one, small gradients would silently become zero."""
        return self.is_mixed and self.dtype == "float16"

    def lacked_by(self, backend: Backend) -> str:
        """What the backend would need and does not have, if anything."""
        if self.dtype in backend.absent_dtypes():
            return self.dtype
        if self.is_mixed and f"torch.{self.dtype}" not in map(str, backend.autocast_dtypes()):
            return f"autocast to {self.dtype}"
        return "gradient scaler" if self.needs_scaler and not backend.grad_scaler() else ""


def look_up(name: str, known: Mapping[str, Precision]) -> Precision:
    if name not in known:
        raise TorchvetError(f"the precision must be one of {', '.join(known)}, not {name!r}")
    return known[name]


def require(backend: Backend, name: str, known: Mapping[str, Precision]) -> None:
    """`known` has a framework's names for precisions."""
    if lacking := look_up(name, known).lacked_by(backend):
        others = ", ".join(other for other, precision in known.items() if not precision.lacked_by(backend))
        raise TorchvetError(f"{backend.name} has no {lacking}, which precision {name!r} needs. It has: {others}.")
