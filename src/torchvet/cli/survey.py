"""What a plain `torchvet run` checks, and what it says about a machine without an accelerator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from torchvet.backend.hardware import seen_hardware
from torchvet.backend.registry import ALIASES, Spec
from torchvet.worker.discovery import Found

DEMONSTRATION = "lazy"


class Survey(NamedTuple):
    specs: list[Spec]
    # Those whose defects do not fail the run.
    unasked: list[str]
    # Lines to say first.
    notice: list[str]

    @property
    def is_demonstration(self) -> bool:
        return bool(self.unasked) and all(spec.source in self.unasked for spec in self.specs)


def survey(found: Sequence[Found]) -> Survey:
    """Every torch has cpu and lazy. Any other backend is here because someone installed it."""
    present = [one for one in found if one.record.state != "absent"]
    own = [one for one in present if one.spec.source not in ("cpu", DEMONSTRATION)]
    specs = [one.spec for one in present if not (own and one.spec.source == DEMONSTRATION)]
    notice = []
    if all(one.record.device_kind == "software" for one in own):
        notice = ["No accelerator is usable here.", *_advice(found)]
        if own:
            notice.append(f"These run in software, on the CPU: {', '.join(one.record.backend for one in own)}.")
        elif len(specs) > 1:
            notice.append(
                f"As a demonstration, torch's own `{DEMONSTRATION}` is checked. Its defects do not fail the run."
            )
    return Survey(specs, ["cpu", DEMONSTRATION], notice)


def _advice(found: Sequence[Found]) -> list[str]:
    installs = {one.record.adapter: one.record.install for one in found}
    lines = [
        f"This machine has a device of {vendor}, for the backend {name}. "
        f"To get it: {installs.get(ALIASES.get(name, name))}"
        for vendor, backends in seen_hardware().items()
        for name in backends[:1]
    ]
    return lines or ["The system lists no GPU. `torchvet devices` says what each backend needs."]
