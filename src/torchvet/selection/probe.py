"""Asking child processes for the devices of some backends, on behalf of the inventory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchvet.backend.registry import ALL, Spec, parse_spec, registered
from torchvet.errors import TorchvetError
from torchvet.worker.discovery import Found, discover
from torchvet.worker.limits import Limits

Facts = dict[str, Any]
# A program that only wants a device should not wait ten minutes for a driver that hangs.
_TIMEOUT = 24.0


def probe(sources: Sequence[str]) -> dict[str, tuple[list[Facts], bool]]:
    """For each source: the fields of its devices, and whether that is worth remembering."""
    specs: dict[str, list[Spec]] = {}
    answers: dict[str, tuple[list[Facts], bool]] = {}
    for source in sources:
        try:
            specs[source] = [Spec(name) for name in registered()] if source == ALL else [parse_spec(source)]
        except TorchvetError as error:  # rules may name an adapter that has been removed
            answers[source] = [{"source": source, "backend": source, "problem": str(error)}], False
    wanted = list(dict.fromkeys(spec for group in specs.values() for spec in group))
    found = discover(Limits.of(_TIMEOUT), wanted, lenient=True) if wanted else []
    for source, group in specs.items():
        own = [one for one in found if one.spec.at(None) in group]
        # A device that is busy or broken now may work in a minute.
        answers[source] = [_facts(one) for one in own], all(one.record.state in ("available", "absent") for one in own)
    return answers


def _facts(found: Found) -> Facts:
    record = found.record
    advice = f" To get it: {record.install}" if record.install else ""
    return {
        "source": found.spec.source,
        "backend": record.adapter,
        "problem": "" if record.available else f"{record.reason.partition(chr(10))[0].rstrip('.')}.{advice}",
        "device_index": record.device_index or found.spec.index or 0,
        "is_default": found.is_default,
        "name": record.device_name or "",
        "torch_type": record.device_type or "",
        "kind": record.device_kind,
        "total_memory": record.total_memory,
        "versions": record.versions,
        "simulated": record.simulated,
        "has_autocast": "autocast" in record.capabilities,
    }
