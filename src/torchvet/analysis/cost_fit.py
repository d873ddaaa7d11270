"""Fitting the cost model to timed calls, and calibrating it against the whole models that were timed."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import product
from statistics import fmean, geometric_mean, median
from typing import NamedTuple

import numpy

from torchvet.analysis.costs import CONFIDENCE, SIDES, CostModel, Family, Price, key_of, terms
from torchvet.results.cases import case_of
from torchvet.results.reader import DeviceResults
from torchvet.results.records import BenchRecord, TimedCall

# With fewer workloads than this, their errors say too little about another model's.
_LEAST_WORKLOADS = 3
# The models of the bench are more alike than users' models are, so their errors are no smaller than this.
_LEAST_ERROR = 1.4
# How strongly the factors are held to the plain sum, against the error of one workload.
_PRIOR = 0.5
# Those that are tried, for the launches, the work, and the work that is done again.
_FACTORS = numpy.array(list(product(*[numpy.geomspace(0.1, 10, 41)] * 2, [0, *numpy.geomspace(0.02, 1, 12)])))


class _Whole(NamedTuple):
    """A timed model. For each side: the sums of its `terms`, and then its real seconds."""

    workload: str
    sides: dict[str, list[float]]


def costs_of(device: DeviceResults) -> CostModel | None:
    """Timings under emulation say nothing about hardware."""
    if device.backend.emulation or not device.timed_calls:
        return None
    fallbacks = {
        name.removeprefix("aten::").partition(".")[0]
        for check in device.checks.values()
        if (names := check.measured.get("fallbacks")) and isinstance(names, list) and check.id.endswith("-float32]")
        for name in map(str, names)
        if name.startswith("aten::") and case_of(check.id)
    }
    timed = [one for calls in device.timed_calls.values() for one in calls]
    return fit_costs(timed, device.benches.values(), fallbacks)


def fit_costs(timed: Sequence[TimedCall], benches: Iterable[BenchRecord], fallbacks: Iterable[str] = ()) -> CostModel:
    groups: dict[str, list[TimedCall]] = {}
    for one in timed:
        groups.setdefault(key_of(one.work.kind, one.work.dtype, one.work.backward), []).append(one)
    families = {}
    for key, calls in groups.items():
        work = calls[0].work
        waits = [] if work.kind == "step" else groups.get(key_of("step", work.dtype, work.backward), [])
        cpu, device = (_price(calls, waits, side) for side in SIDES)
        if cpu and device:
            compiling = median(one.compile_seconds / (one.work.times or 1) for one in calls if one.device_seconds)
            families[key] = Family(cpu, device, _short(compiling), any(one.falls_back for one in calls))
    on_device = {one.work.kernel for one in timed if not one.falls_back}
    model = CostModel(families, sorted({*fallbacks} - on_device))
    # The times of `dataloader` include its loader.
    _calibrate(model, [one for one in benches if one.cpu_times and one.device_times and one.workload != "dataloader"])
    return model


def _price(calls: Sequence[TimedCall], waits: Sequence[TimedCall], side: str) -> Price | None:
    """Errors count relative to the time, so that small calls weigh as much as large ones."""
    wait = min((getattr(one, f"{side}_seconds") or 0.0 for one in waits), default=0.0)
    known = [
        (one.work, seconds) for one in calls if (seconds := getattr(one, f"{side}_seconds")) and one.work.times > 0
    ]
    if not known:
        return None
    # A wait includes one tiny call, so some of a run's time is always its calls' own.
    each = [max(seconds - wait, seconds / 4) / work.times for work, seconds in known]
    has_sizes = len(known) > 1
    rows = [[1, work.flops * has_sizes, (work.elements + work.weights) * has_sizes] for work, _ in known]
    launch, flop, element = _non_negative_fit(rows, each)
    price = Price(launch, flop, element, [])
    price.corrections = [
        [_short(plain), _short(seconds / plain)]
        for (work, _), seconds in zip(known, each, strict=True)
        if (plain := price.formula(work)) > 0
    ]
    return price


def _non_negative_fit(rows: Sequence[Sequence[float]], targets: Sequence[float]) -> list[float]:
    from scipy.optimize import nnls

    matrix = numpy.array(rows, dtype=float) / numpy.array(targets)[:, None]
    scales = numpy.abs(matrix).max(axis=0).clip(min=1e-300)
    return [_short(one) for one in nnls(matrix / scales, numpy.ones(len(rows)))[0] / scales]


def _calibrate(model: CostModel, records: Sequence[BenchRecord]) -> None:
    """A device that fuses or queues work is not the sum of its calls."""
    wholes, cold_rows, cold_starts = [], [], []
    for record in records:
        if record.work and (parts := model.parts(record.work.calls, record.precision)):
            sides = {
                side: [
                    *map(sum, zip(*terms(parts[side]), strict=True)),
                    geometric_mean(getattr(record, f"{side}_times")),
                ]
                for side in SIDES
            }
            wholes.append(_Whole(record.workload, sides))
            model.calibrated = sorted({*model.calibrated, record.precision})
            if record.cold_start:
                cold_rows.append([1, model.compile_seconds(record.work.calls)])
                cold_starts.append(record.cold_start)
    if cold_starts:
        model.cold_start = _non_negative_fit(cold_rows, cold_starts)
    if wholes:
        model.factors = {side: _factors(wholes, side) for side in SIDES}
    if len(names := sorted({one.workload for one in wholes})) >= _LEAST_WORKLOADS:
        model.speedup_error = _error([_errors_without(name, wholes) for name in names])


def _factors(wholes: Sequence[_Whole], side: str) -> list[float]:
    """Each workload counts once, however many sizes it has."""
    counts = Counter(one.workload for one in wholes)
    figures = numpy.array([one.sides[side] for one in wholes])
    errors = numpy.log(_FACTORS @ figures[:, :-1].T / figures[:, -1])
    priors = (numpy.log(_FACTORS[:, :2]) ** 2).sum(axis=1) + (_FACTORS[:, 2] > 0)
    loss = errors**2 @ [1 / counts[one.workload] for one in wholes] + _PRIOR * priors
    return [_short(one) for one in _FACTORS[loss.argmin()]]


def _errors_without(workload: str, wholes: Sequence[_Whole]) -> list[float]:
    """For each size of a workload, the speed-up's error in logarithms, had the calibration not seen that workload."""
    factors = {side: _factors([one for one in wholes if one.workload != workload], side) for side in SIDES}

    def error(whole: _Whole, side: str) -> float:
        *sums, real = whole.sides[side]
        return math.log(numpy.dot(factors[side], sums) / real)

    return [error(one, "cpu") - error(one, "device") for one in wholes if one.workload == workload]


def _error(by_workload: Sequence[Sequence[float]]) -> float:
    from scipy.special import stdtrit

    spread = math.sqrt(fmean(fmean(one**2 for one in errors) for errors in by_workload))
    return _short(max(_LEAST_ERROR, math.exp(stdtrit(len(by_workload) - 1, (1 + CONFIDENCE) / 2) * spread)))


def _short(value: float) -> float:
    return float(f"{value:.3g}")
