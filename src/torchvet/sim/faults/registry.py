"""The record of a fault, and the decorator that makes one."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from torchvet.sim import profiles

Planter = Callable[[], None]


@dataclass(frozen=True, kw_only=True)
class Fault:
    name: str
    # The area whose checks should catch it.
    area: str
    summary: str
    # The address of a public bug report of this kind.
    report: str | None
    # The checks that it should trip: ids, with `*` for any text. Its own area and the `[case]` may be left out.
    aims: tuple[str, ...]
    profile: str
    # The device refuses cleanly, so the right verdict is `unsupported`.
    refusal: bool
    plant: Planter


FAULTS: dict[str, Fault] = {}


def fault(
    name: str,
    *,
    area: str,
    aims: tuple[str, ...] = (),
    report: str | None = None,
    profile: str = profiles.DEFAULT,
    refusal: bool = False,
) -> Callable[[Planter], Planter]:
    """Register a function that plants a fault in the loaded device. Its docstring says what is wrong."""

    def register(plant: Planter) -> Planter:
        if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
            raise ValueError(f"fault name {name!r} is not in kebab case")
        if name in FAULTS:
            raise ValueError(f"there are two faults named {name!r}")
        if profile not in profiles.PROFILES:
            raise ValueError(f"fault {name!r} names an unknown profile, {profile!r}")
        summary = " ".join((plant.__doc__ or "").split())
        FAULTS[name] = Fault(
            name=name,
            area=area,
            summary=summary,
            report=report,
            aims=aims,
            profile=profile,
            refusal=refusal,
            plant=plant,
        )
        return plant

    return register
