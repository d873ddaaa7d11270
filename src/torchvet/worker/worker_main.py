"""In a worker: load the backend, and tell the parent each fact as soon as it is known."""

from __future__ import annotations

import gc
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

from torchvet.backend import features
from torchvet.backend.contract import CAPABILITIES, Backend
from torchvet.backend.description import device_versions, emulation, loading_source, package_versions
from torchvet.backend.device_names import kind_by_name
from torchvet.backend.loader import device_name, find_adapter, open_backend, prove_available, verify_claims
from torchvet.backend.registry import Spec
from torchvet.errors import BackendUnavailable, TorchvetError
from torchvet.results.paths import from_home
from torchvet.worker.limits import Limits
from torchvet.worker.link import Link, Message

Facts = dict[str, Any]
# The user's limits, which hold for this worker's own children too. None outside a worker.
allowed: Limits | None = None


@contextmanager
def collector_paused() -> Iterator[None]:
    """Large imports make no garbage, yet collecting takes a fifth of their time. Each crash costs a new start."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def serve(link: Link, request: Message) -> None:
    """Open the backend, then hand over to `request["job"]`, a function of the link, backend and request."""
    global allowed
    spec = Spec(**request["spec"])
    try:
        with collector_paused():
            adapter = find_adapter(spec)
        link.send({"facts": identify(adapter, spec)})
        if adapter.simulated and request.get("real_only"):
            raise BackendUnavailable("it is simulated")
        if adapter.environment and not request["environment_is_set"]:
            # The adapter's file may have imported torch already, so only a new process can be trusted.
            link.send({"environment": {name: str(value) for name, value in adapter.environment.items()}})
            return
        if request.get("times_loading"):
            import_module("torch")  # the CPU needs that too
        began = time.perf_counter()
        with collector_paused(), features.announced_to(lambda trial: link.send({"trying": trial})):
            backend = open_and_name(adapter, spec, lambda facts: link.send({"facts": facts}))
            request["load_seconds"] = time.perf_counter() - began
            if not request.get("brief"):  # a check of first use needs a device that has done next to nothing
                link.send({"facts": try_features(backend)})
                if suspect := features.first_suspect():
                    link.send({"trying": suspect})
                    prove_available(backend)
                    link.send({"trying": None})
    except BackendUnavailable as error:
        traceback.print_exc()
        link.send({"unavailable": str(error), "problem": error.problem})
    except TorchvetError as error:
        link.send({"bad_input": str(error)})
    else:
        link.send({"ready": True})
        if request["job"]:
            allowed = Limits(**request["allowed"])
            module, _, function = request["job"].partition(":")
            getattr(import_module(module), function)(link, backend, request)


def identify(adapter: type[Backend], spec: Spec) -> Facts:
    return {
        "backend": spec.label(adapter.name),
        "install": str(adapter.install),
        "simulated": adapter.simulated,
        "adapter_file": from_home(Path(spec.source).resolve()) if spec.is_file else None,
    }


def open_and_name(adapter: type[Backend], spec: Spec, tell: Callable[[Facts], None]) -> Backend:
    """Open the backend, passing fields of its `backend` record to `tell`."""
    try:
        backend = open_backend(adapter, spec.index)
    finally:
        tell({"versions": package_versions(adapter)})
    from torchvet.backend.modes import note_backend_modes  # it imports torch, which had to wait for the backend

    note_backend_modes()
    names = [_or_none(device_name, backend, index) or adapter.name for index in range(backend.device_count())]
    tell({"device_index": backend.index, "device_names": names, "device_name": names[backend.index]})
    prove_available(backend)
    verify_claims(backend)
    tell({"loading": f"{loading_source(backend, spec)}\n\nDEVICE = {str(backend.device(backend.index))!r}"})
    return backend


def try_features(backend: Backend) -> Facts:
    """The other fields of the `backend` record."""
    details = _details(backend)
    cpu_works()
    return details


def cpu_works() -> bool:
    """Whether plain torch still computes a gradient on the CPU. Call it only after the device has been used."""
    return features.result("the CPU", _cpu_gradient_is_right) == "works"


def _cpu_gradient_is_right() -> bool:
    import torch

    from torchvet.backend.modes import without_backend_modes

    with without_backend_modes(), torch.inference_mode(False), torch.enable_grad():
        weight = torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
        torch.nn.functional.linear(weight, weight).relu().sum().backward()
        return weight.grad is not None and weight.grad.tolist() == [[8.0, 12.0], [8.0, 12.0]]


def _details(backend: Backend) -> Facts:
    kind = _or_none(lambda: str(backend.device_kind(backend.index) or "")) or None
    device_type = backend.device(backend.index).type
    if device_type == "cpu" or kind_by_name(_or_none(device_name, backend, backend.index) or "") == "software":
        kind = "software"  # whatever the adapter claims
    return {
        "versions": device_versions(backend),
        "device_type": device_type,
        "device_kind": kind,
        "emulation": emulation(kind),
        "total_memory": _or_none(lambda: int(backend.total_memory(backend.index) or 0)) or None,
        "float32_precision": _or_none(lambda: (known := backend.float32_precision()) and asdict(known)),
        "capabilities": [name for name in CAPABILITIES if _is_claimed(backend, name)],
        "absent_dtypes": _or_none(lambda: sorted(backend.absent_dtypes())) or [],
    }


def _is_claimed(backend: Backend, capability: str) -> bool:
    try:
        return bool(CAPABILITIES[capability](backend))
    except Exception:
        return True  # broken, not absent: the checks that need it will fail with this error


def _or_none(ask: Callable[..., Any], *arguments: object) -> Any:
    """A detail that cannot be read does not make a backend unavailable; a `device` check reports it."""
    try:
        return ask(*arguments)
    except Exception:
        return None
