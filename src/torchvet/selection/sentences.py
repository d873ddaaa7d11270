"""Rules in words."""

from collections.abc import Iterator

from torchvet.results.text import printable, with_prefix
from torchvet.results.vocabulary import UNMEASURED_DEFAULTS
from torchvet.selection.rules import DeviceRules, Rule, tier_for


def work_in_words(work: float) -> str:
    return f"{with_prefix(work, 'FLOP')} an operator"


def describe(device: DeviceRules) -> str:
    caveat = "simulated" if device.simulated else device.emulation
    label = f" ({caveat})" if caveat else ""
    earned = f"earned the tiers {', '.join(device.tiers)}" if device.tiers else "earned no tier in these results"
    lines = [f"{device.backend}:{device.device_index}{label}, {device.name}, {earned}."]
    lines += [f"  {sentence}" for sentence in _details(device)]
    return "\n".join(printable(line).replace("\n", " ") for line in lines)


def _details(device: DeviceRules) -> Iterator[str]:
    for defect in dict.fromkeys(device.defects.values()):
        blocked = ", ".join(tier for tier, cause in device.defects.items() if cause == defect)
        yield f'A reproduced defect keeps "auto" from it for {blocked}: {defect}.'
    for rule in device.rules:
        yield f"{rule.workload} {rule.mode}, {rule.precision}: {_speed(rule)}."
    if device.emulation:
        yield f"It ran {device.emulation}, so its timings make no rules."
    elif not device.rules:
        yield "Its speed was not measured."
    needed = {tier_for(rule.mode, rule.precision) for rule in device.rules if rule.wins_from}
    lacking = sorted(needed - set(device.tiers) - set(device.defects))
    if device.simulated:
        yield '"auto" never takes a simulated device.'
    elif lacking and device.backend not in UNMEASURED_DEFAULTS:
        yield f'"auto" takes it only with the tier {" or ".join(lacking)}: add the results of `torchvet check`.'


def _speed(rule: Rule) -> str:
    if rule.defect:
        return f"reproduced {rule.defect}"
    if not rule.measured:
        return "it did not run"
    if rule.wins_from is not None:
        winners = [point for point in rule.measured if rule.wins(point.work)] or rule.measured[-1:]
        until = f", up to size {winners[-1].size}" if rule.wins_up_to else ""
        return (
            f"faster than the CPU from size {winners[0].size} on{until} (from {work_in_words(rule.wins_from)}); "
            f"{winners[-1].speedup:g}x at size {winners[-1].size}"
        )
    last = rule.measured[-1]
    if rule.loses_from is not None:
        return f"slower than the CPU, and it will not catch up; {last.speedup:g}x at size {last.size}"
    if losers := [point for point in rule.measured if rule.loses(point.work)]:
        return f"slower than the CPU up to size {losers[-1].size}, and not known to be faster at any size"
    return f"inconclusive up to size {last.size}"
