"""Which devices this machine has. Each answer comes from a child process."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from multiprocessing.pool import ThreadPool

from torchvet.backend.registry import ALL, Spec, parse_spec, registered
from torchvet.errors import BackendBroken, TorchvetError
from torchvet.results.records import BackendRecord
from torchvet.worker.limits import Limits
from torchvet.worker.worker import Worker, backend_record


@dataclass
class Found:
    """One device, or a backend that has none."""

    spec: Spec
    record: BackendRecord
    # The one that the backend's bare name stands for.
    is_default: bool = True


def discover(
    limits: Limits, specs: Sequence[Spec] = (), *, real_only: bool = False, lenient: bool = False
) -> list[Found]:
    """The devices of these backends; by default, of all registered ones. If `lenient`, no adapter file raises."""
    specs = specs or [Spec(name) for name in registered()]
    # This pool's threads are daemons, so Ctrl-C does not wait for a backend that hangs.
    with ThreadPool(min(4, os.cpu_count() or 1)) as pool:
        by_backend = pool.map_async(lambda spec: _devices(spec, limits, real_only, lenient), specs, chunksize=1)
        while not by_backend.ready():
            by_backend.wait(0.2)  # on Windows Ctrl-C cannot break a wait without a timeout
    found = [device for devices in by_backend.get() for device in devices]
    return sorted(found, key=lambda device: (not device.record.available, device.record.adapter != "cpu"))


def expand(names: Sequence[str], limits: Limits, say: Callable[[str], None]) -> list[Spec]:
    """The backends that the user named, with `all` replaced by every device that is not absent."""
    specs = [parse_spec(name) for name in names if name.strip().lower() != ALL]
    if len(specs) < len(names):
        specs += [device.spec for device in look_around(limits, say) if device.record.state != "absent"]
    return list(dict.fromkeys(specs))


def look_around(limits: Limits, say: Callable[[str], None]) -> list[Found]:
    """Every real backend's devices. A broken or wrong one is not absent: it stays in a run, and fails it."""
    say("Looking for devices ...")
    real = [device for device in discover(limits, real_only=True) if not device.record.simulated]
    if absent := [device.record.backend for device in real if device.record.state == "absent"]:
        say(f"Not available here: {', '.join(absent)}. `torchvet devices` says why.")
    if len(absent) == len(real):
        raise TorchvetError("no backend is usable here, not even cpu; `torchvet devices` says why")
    return real


def _devices(spec: Spec, limits: Limits, real_only: bool, lenient: bool) -> list[Found]:
    first = _probe(spec, limits, real_only, lenient)
    count = len(first.record.device_names)
    if count < 2 or spec.index is not None:
        return [first]
    # One at a time, since some runtimes admit only one process; and apart, since one device may crash.
    default = first.record.device_index
    first.spec = spec.at(default)
    first.record.backend = first.spec.label(first.record.adapter)
    others = {index: _probe(spec.at(index), limits, False, lenient) for index in range(count) if index != default}
    return [replace(others[index], is_default=False) if index in others else first for index in range(count)]


def _probe(spec: Spec, limits: Limits, real_only: bool, lenient: bool) -> Found:
    try:
        return Found(spec, Worker(spec, limits).probe(real_only=real_only).record)
    except TorchvetError as error:
        if not lenient:
            raise
        return Found(spec, backend_record({"backend": spec.source}, BackendBroken(str(error))))
