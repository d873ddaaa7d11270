"""What the rules say of one device, for one job."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from torchvet.results.facts import HALVES
from torchvet.results.units import format_size
from torchvet.results.vocabulary import MARGIN, UNMEASURED_DEFAULTS, Work
from torchvet.selection.inventory import Device
from torchvet.selection.rules import (
    DeviceRules,
    Rule,
    is_excusable,
    tier_for,
    unpacking,
    work_in_words,
)

if TYPE_CHECKING:
    from torchvet.analysis.prediction import Prediction

# The runtime and fragmentation take the rest.
_USABLE_MEMORY = 0.95


class Job(NamedTuple):
    mode: str
    precision: str
    work: Work | None = None
    # Bytes needed. Known from a model alone, where the work is not.
    memory: int = 0
    # Gives the layer for each line of the model's calls; or nothing, if they cannot be recorded.
    calls: Callable[[], Mapping[str, str]] = dict


class Standing(NamedTuple):
    # `defect` and `barred` both keep the device out; the first also warns.
    verdict: Literal["wins", "loses", "unknown", "barred", "defect"]
    # Completes a sentence that begins with the device's name.
    why: str
    speedup: float = 1.0


def is_unmeasured_default(device: Device) -> bool:
    return device.backend in UNMEASURED_DEFAULTS and device.is_default


def objection(device: Device, rules: DeviceRules | None, job: Job, *, needs_tier: bool) -> Standing | None:
    """What keeps the job from the device, however fast that is."""
    prediction = _prediction(rules, job)
    barrier = _defect_or_size(device, rules, job, prediction)
    return barrier or (_lacks_tier(device, rules, job, prediction) if needs_tier else None)


def _defect_or_size(
    device: Device, rules: DeviceRules | None, job: Job, prediction: "Prediction | None"
) -> Standing | None:
    tier = tier_for(job.mode, job.precision)
    ladders = rules.rules if rules else []
    family = job.work.family if job.work else None
    defects = rules.defects_of(tier) if rules else []
    if rules and tier in rules.partial_tiers and prediction and prediction.verdict == "right":
        defects = [one for one in defects if not is_excusable(one)]
    defects += [one.defect for one in ladders if (one.family, one.mode, one.precision) == (family, *job[:2])]
    if defect := next(filter(None, defects), None):
        return Standing("defect", f"has a reproduced defect: {defect}")
    if prediction and prediction.hits:
        hit, trouble = (
            prediction.hits[0],
            "gets this model wrong" if prediction.verdict == "wrong" else "cannot run this model",
        )
        return Standing("defect", f"has a defect by which it {trouble}, in {hit.layer}: {hit.title}")
    if prediction and prediction.doubts:
        hit = prediction.doubts[0]
        return Standing("defect", f"has a defect that this model may meet, in {hit.layer}: {hit.title}")
    if device.total_memory and job.memory > _USABLE_MEMORY * device.total_memory:
        sizes = (format_size(size) for size in (job.memory, device.total_memory))
        return Standing("barred", "is too small: the model needs about {} and will not fit in {}".format(*sizes))
    # With a known total, a ladder that ran out may only have met another program, or the host's cap.
    limits = [one.too_large for one in ladders if one.too_large and not device.total_memory]
    if limits and job.memory >= min(limits):
        return Standing("barred", f"ran out of memory at {format_size(min(limits))}, so the model will not fit")
    return None


def _lacks_tier(
    device: Device, rules: DeviceRules | None, job: Job, prediction: "Prediction | None"
) -> Standing | None:
    tier = tier_for(job.mode, job.precision)
    if is_unmeasured_default(device) or (rules and tier in rules.tiers):
        return None
    if not (rules and tier in rules.partial_tiers):
        return Standing("barred", f"has not earned the tier {tier}")
    if prediction and prediction.verdict == "right":
        return None
    doubt = (
        "needs a model and a batch" if prediction is None else f"has not shown {next(iter(prediction.uncovered), '')}"
    )
    return Standing("barred", f"has earned the tier {tier} only with exceptions, and {doubt}")


def _prediction(rules: DeviceRules | None, job: Job) -> "Prediction | None":
    if job.calls is dict or not (rules and rules.evidence):
        return None
    from torchvet.analysis.prediction import ANY_CALL, Evidence

    with unpacking(rules):
        evidence = Evidence.unpacked(rules.evidence)
    if job.precision == "autocast":  # it takes only a dtype that the device has
        halves = {f"dtype={one}" for one in HALVES}
        evidence.triggers = [
            one for one in evidence.triggers if one.operator != ANY_CALL or not halves & {*one.conditions}
        ]
    # Recording takes time, and where nothing is known against the device it could change nothing.
    calls = job.calls() if evidence.triggers or rules.partial_tiers else {}
    return evidence.predict(calls) if calls else None


def speed(rules: DeviceRules | None, job: Job) -> Standing:
    """Without a model, the job is taken to be large."""
    if by_calls := _speed_by_calls(rules, job):
        return by_calls
    ladders = _relevant(rules.rules if rules else [], job)
    if not ladders:
        return Standing("unknown", "is unmeasured")
    work = job.work.per_operator if job.work else math.inf
    about = f"{job.mode} at {work_in_words(work)}" if job.work else f"{job.mode} of large models"
    if not (decisive := [one for one in ladders if one.wins(work) or one.loses(work)]):
        return Standing("unknown", f"was measured, but the evidence on {about} is inconclusive")
    if job.work and all(one.family == job.work.family for one in decisive):
        rule = min(decisive, key=lambda one: min(abs(math.log(work / (point.work or 1))) for point in one.measured))
    else:
        rule = sorted(decisive, key=lambda one: _speedup_at(one, work))[len(decisive) // 2]
    source = f"going by {rule.workload} {rule.mode}"
    if not rule.wins(work):
        until = f"; it wins from {work_in_words(rule.wins_from)}" if rule.wins_from and work < rule.wins_from else ""
        return Standing("loses", f"is slower than the CPU for {about}, {source}{until}")
    speedup = _speedup_at(rule, work)
    return Standing("wins", f"is faster than the CPU for {about}, about {speedup:.3g}x {source}", speedup)


def _speed_by_calls(rules: DeviceRules | None, job: Job) -> Standing | None:
    """Within what was measured the estimate decides. Outside it, the whole interval must, or the ladders do."""
    if not (rules and rules.costs and job.work):
        return None
    from torchvet.analysis.costs import CostModel
    from torchvet.report.estimates import in_words

    with unpacking(rules):
        costs = CostModel.unpacked(rules.costs)
    if not (estimate := costs.estimate(job.work, job.precision)):
        return None
    low, high = (estimate.low, estimate.high) if estimate.unmeasured else (estimate.speedup,) * 2
    if estimate.unmeasured and low <= MARGIN and high >= 1 / MARGIN:
        return None
    why = f"is estimated to be {'; '.join(in_words(estimate, costs.winning_batch(job.work, job.precision)))}"
    return Standing("wins" if low > MARGIN else "loses" if high < 1 / MARGIN else "unknown", why, estimate.speedup)


def _relevant(rules: Sequence[Rule], job: Job) -> list[Rule]:
    """Those of the job's mode and family. Training stands in for inference, and any family for one not measured."""
    usable = [one for one in rules if one.precision == job.precision]
    ladders = [one for one in usable if one.mode == job.mode] or [one for one in usable if one.mode == "training"]
    akin = [one for one in ladders if job.work and one.family == job.work.family]
    # A family that did not run at all says nothing, and no other may speak for it.
    return [one for one in akin or ladders if one.measured]


def _speedup_at(rule: Rule, work: float) -> float:
    below = [point for point in rule.measured if point.work <= work]
    above = [point for point in rule.measured if point.work > work]
    if not (below and above and below[-1].work and below[-1].speedup):
        return (below[-1] if below else above[0]).speedup
    left, right = below[-1], above[0]
    share = math.log(work / left.work) / math.log(right.work / left.work)
    return float(left.speedup * (right.speedup / left.speedup) ** share)
