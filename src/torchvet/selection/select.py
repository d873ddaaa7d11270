"""Choosing a device. Imports neither torch nor any vendor's package."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from torchvet.backend.device_names import kind_by_name
from torchvet.errors import BackendUnavailable, TorchvetError
from torchvet.results import machine
from torchvet.results.machine import machine_id
from torchvet.results.text import printable
from torchvet.results.vocabulary import MARGIN, UNMEASURED_DEFAULTS
from torchvet.selection import eligibility, inventory
from torchvet.selection.eligibility import Job, Standing
from torchvet.selection.inventory import Device
from torchvet.selection.rules import DeviceRules, read_rules

CPU = Device("cpu", "cpu", torch_type="cpu")
_REMEDY = "`torchvet run` measures this machine"

# What measuring this very job showed of a device, if it has been measured.
Trial = Callable[[Device], Standing | None]


class Choice(NamedTuple):
    device: Device
    reason: str
    warnings: Sequence[str] = ()


def decide(request: str, job: Job, rules_file: Path | None, trial: Trial | None = None) -> Choice:
    wanted = request.strip().lower()
    if wanted not in ("auto", "gpu"):
        return _named(request)
    path = rules_file or machine.default_rules()
    every = read_rules(path).devices if rules_file or os.path.lexists(path) else []
    known = [one for one in every if one.machine == machine_id() and not one.simulated]
    sources = [_source(one) for one in known]
    sources += [inventory.EVERY_BACKEND] if wanted == "gpu" else UNMEASURED_DEFAULTS
    # Where a file and a built-in adapter share a name, the one that was measured counts.
    devices = {(one.backend, one.device_index): one for one in reversed(inventory.find(list(dict.fromkeys(sources))))}
    present = [one for one in reversed(devices.values()) if not (one.problem or one.simulated or one.backend == "cpu")]
    fresh, stale = _match(known, present)
    if every and not any(one.machine == machine_id() for one in every):
        stale.append(f"the rules in {path} are stale: they are from another machine")
    pairs = [(device, fresh.get(device.spec)) for device in present]
    choice = _best_gpu(pairs, job) if wanted == "gpu" else _auto(pairs, job, trial, has_rules=bool(fresh))
    notes = [f"{note[0].upper()}{note[1:]}; {_REMEDY} again." for note in stale]
    reason, warnings = " ".join([choice.reason, *notes]), [*choice.warnings, *notes]
    return Choice(choice.device, printable(reason), [printable(warning) for warning in warnings])


def _source(rules: DeviceRules) -> str:
    return str(Path(rules.adapter_file).expanduser()) if rules.adapter_file else rules.backend


def _match(known: Sequence[DeviceRules], present: Sequence[Device]) -> tuple[dict[str, DeviceRules], list[str]]:
    """The rules that still hold, by the device's spec; and what has changed for the others."""
    fresh, stale = {}, []
    for rules in known:
        device = next(
            (one for one in present if (one.backend, one.device_index) == (rules.backend, rules.device_index)), None
        )
        then, now = ({"the device": one.name, **one.versions} if one else {} for one in (rules, device))
        if device and then == now:
            fresh[device.spec] = rules
            continue
        changes = [
            f"{name} was {then.get(name, 'absent')} and is {now.get(name, 'absent')}"
            for name in {**then, **now}
            if then.get(name) != now.get(name)
        ]
        cause = ", ".join(changes) if device else "the device is no longer available"
        stale.append(f"the rules for {rules.backend}:{rules.device_index} are stale: {cause}")
    return fresh, stale


def _auto(pairs: Sequence[tuple[Device, DeviceRules | None]], job: Job, trial: Trial | None, has_rules: bool) -> Choice:
    standings = []
    for device, rules in sorted(pairs, key=lambda pair: _precedence(pair[0])):
        if rules or eligibility.is_unmeasured_default(device):
            barrier = eligibility.objection(device, rules, job, needs_tier=True)
            standings.append((device, barrier or (trial and trial(device)) or eligibility.speed(rules, job)))
    warnings = [
        f"torchvet passes over {device.label}, which {standing.why}."
        for device, standing in standings
        if standing.verdict == "defect" and eligibility.is_unmeasured_default(device)
    ]
    best: tuple[Device, Standing] | None = None
    usable = (device for device, standing in standings if standing.verdict not in ("barred", "defect"))
    default = next(filter(eligibility.is_unmeasured_default, usable), None)
    for device, standing in standings:
        if device is default and standing.verdict == "unknown":
            reason = f"{device.label} ({device.name}) {standing.why}, and is taken by default."
            return Choice(device, reason if has_rules else f"{reason} {_REMEDY}.", warnings)
        if standing.verdict == "wins" and (best is None or standing.speedup > MARGIN * best[1].speedup):
            best = device, standing
    if best:
        return Choice(best[0], f"{best[0].label} ({best[0].name}) {best[1].why}.", warnings)
    if standings:
        return Choice(CPU, f"The CPU, since {_listed(standings)}.", warnings)
    return Choice(CPU, f"The CPU, unmeasured: there is no cuda, xpu or mps device, and no rule for another. {_REMEDY}.")


def _listed(standings: Sequence[tuple[Device, Standing]]) -> str:
    return "; ".join(f"{device.label} {standing.why}" for device, standing in standings)


def _precedence(device: Device) -> tuple[int, bool]:
    usual = device.backend in UNMEASURED_DEFAULTS and device.is_default
    return UNMEASURED_DEFAULTS.index(device.backend) if usual else len(UNMEASURED_DEFAULTS), not device.is_default


def _kind(device: Device) -> str | None:
    return device.kind or kind_by_name(device.name)


def _best_gpu(pairs: Sequence[tuple[Device, DeviceRules | None]], job: Job) -> Choice:
    def rank(pair: tuple[Device, DeviceRules | None]) -> tuple[object, ...]:
        device, rules = pair
        speed = eligibility.speed(rules, job)
        return (
            {"discrete": 0, "integrated": 2}.get(_kind(device) or "", 1),
            device.backend not in UNMEASURED_DEFAULTS,  # a vendor's own runtime before a portable one
            -speed.speedup if speed.verdict == "wins" else 0,
            -(device.total_memory or 0),
            _precedence(device),
        )

    passed_over = []
    for device, rules in sorted(pairs, key=rank):
        barrier = eligibility.objection(device, rules, job, needs_tier=False)
        if _kind(device) == "software":
            passed_over.append((device, Standing("barred", "runs on the CPU")))
        elif barrier:
            passed_over.append((device, barrier))
        else:
            kind = f", a {_kind(device)} one".replace("a int", "an int") if _kind(device) else ""
            warnings = [
                f"torchvet passes over {one.label}, which {why.why}."
                for one, why in passed_over
                if why.verdict == "defect"
            ]
            reason = (
                f"{device.label} ({device.name}) is the best usable GPU{kind}; it {eligibility.speed(rules, job).why}."
            )
            return Choice(device, reason, warnings)
    causes = _listed(passed_over) or "none was found"
    raise BackendUnavailable(printable(f"no GPU is usable: {causes}. `torchvet devices` says more."))


def _named(request: str) -> Choice:
    from torchvet.backend.registry import parse_spec

    spec = parse_spec(request)
    source = str(Path(spec.source).resolve()) if spec.is_file else spec.source
    devices = [CPU] if source == "cpu" else inventory.find([source])
    device = next(
        (one for one in devices if (one.is_default if spec.index is None else one.device_index == spec.index)), None
    )
    if device is None and any(not one.problem for one in devices):
        names = ", ".join(f"{one.backend}:{one.device_index} ({one.name or 'the CPU'})" for one in devices)
        raise TorchvetError(f"there is no {spec.label(devices[0].backend)}; this machine has {names}")
    if device is None or device.problem:
        raise BackendUnavailable(f"{spec} is unavailable: {(device or devices[0]).problem}")
    device = device._replace(is_default=spec.index is None)
    return Choice(device, f"{device.label} was asked for by name{' (simulated)' if device.simulated else ''}.")
