"""In the child: load the backend, and tell the parent each fact as soon as it is known."""

from __future__ import annotations

import time
import traceback
from collections.abc import Callable
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

from torchvet.contract.backend import CAPABILITIES, Backend
from torchvet.contract.describing import device_versions, package_versions
from torchvet.contract.loading import device_name, find_adapter, open_backend, prove_available
from torchvet.contract.registry import Spec
from torchvet.errors import BackendUnavailable, TorchvetError
from torchvet.results.text import from_home
from torchvet.supervisor.link import Link, Message

Facts = dict[str, Any]


def serve(link: Link, request: Message) -> None:
    """Open the backend, then hand over to `request["job"]`, a function of the link, backend and request."""
    spec = Spec(**request["spec"])
    try:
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
        backend = open_and_describe(adapter, spec, lambda facts: link.send({"facts": facts}))
        request["load_seconds"] = time.perf_counter() - began
    except BackendUnavailable as error:
        traceback.print_exc()
        link.send({"unavailable": str(error)})
    except TorchvetError as error:
        link.send({"bad_input": str(error)})
    else:
        link.send({"ready": True})
        if request["job"]:
            module, _, function = request["job"].partition(":")
            getattr(import_module(module), function)(link, backend, request)


def identify(adapter: type[Backend], spec: Spec) -> Facts:
    return {
        "backend": spec.label(adapter.name),
        "install": str(adapter.install),
        "simulated": adapter.simulated,
        "adapter_file": from_home(Path(spec.source).resolve()) if spec.is_file else None,
    }


def open_and_describe(adapter: type[Backend], spec: Spec, tell: Callable[[Facts], None]) -> Backend:
    """Open the backend, passing fields of its `backend` record to `tell`."""
    try:
        backend = open_backend(adapter, spec.index)
    finally:
        tell({"versions": package_versions(adapter)})
    names = [_or_none(device_name, backend, index) or adapter.name for index in range(backend.device_count())]
    tell({"device_index": backend.index, "device_names": names, "device_name": names[backend.index]})
    prove_available(backend)
    tell(
        {
            "versions": device_versions(backend),
            "device_type": backend.device(backend.index).type,
            "device_kind": _or_none(lambda: str(backend.device_kind(backend.index) or "")) or None,
            "total_memory": _or_none(lambda: int(backend.total_memory(backend.index) or 0)) or None,
            "float32_precision": _or_none(lambda: (known := backend.float32_precision()) and asdict(known)),
            "capabilities": [name for name in CAPABILITIES if _is_claimed(backend, name)],
        }
    )
    return backend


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
