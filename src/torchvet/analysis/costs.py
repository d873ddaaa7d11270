"""The cost model: from the calls of a step to its time on a device and on the CPU.

Selection imports this, so it needs neither pydantic nor the reader.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from operator import mul
from typing import Any, NamedTuple

from torchvet.analysis.packing import pack, unpack
from torchvet.results.vocabulary import MARGIN, CallWork, Work

# How often an interval is meant to hold the truth.
CONFIDENCE = 0.8
SIDES = ("cpu", "device")
# A call that takes this many times as long as the longest timed one is outside what was measured.
_REACH = 32
# A smaller share of the time is not worth a remark.
_NOTABLE = 0.1
_LOWERED = ("product", "batched_product", "convolution", "depthwise", "attention")
# One timed operator stands for many in these families, and the device may lack some of them.
_MIXED = ("arithmetic", "function", "reduction", "indexing", "copy", "resampling", "other")
# A backward pass makes a call about this many times as dear.
_BOTH_PASSES = 3.0
_BATCH_SIZES = sorted({round(2 ** (power / 2)) for power in range(33)})


@dataclass
class Price:
    """Seconds for one call of a family on one side: for starting it, for a FLOP and for an element."""

    launch: float
    flop: float
    element: float
    # For each timed call: the seconds by that formula, and how many times as long it took.
    corrections: list[list[float]]

    def formula(self, call: CallWork) -> float:
        return self.launch + self.flop * call.flops + self.element * (call.elements + call.weights)

    def seconds(self, call: CallWork) -> float:
        """Caches and threads bend the line, so the timed calls of a like length correct it."""
        if not (plain := self.formula(call)):
            return 0.0
        weights = [1 / (0.5 + math.log(plain / near) ** 2) ** 2 for near, _ in self.corrections]
        logs = sum(weight * math.log(ratio) for weight, (_, ratio) in zip(weights, self.corrections, strict=True))
        return plain * math.exp(logs / (sum(weights) or 1))

    def reaches(self, call: CallWork) -> bool:
        longest = max((near for near, _ in self.corrections), default=0)
        has_no_slope = not (self.flop or self.element)
        return not (call.elements + call.weights > 2**14 and has_no_slope) and self.formula(call) <= _REACH * longest


@dataclass
class Family:
    """One family of calls, in one dtype and pass."""

    cpu: Price
    device: Price
    compile_seconds: float = 0.0
    falls_back: bool = False


class Part(NamedTuple):
    """What like calls add to a step on one side."""

    operator: str
    launch: float
    work: float
    is_fallback: bool = False
    # What was not measured about it.
    doubt: str = ""
    times: int = 1


@dataclass
class Estimate:
    cpu_seconds: float
    device_seconds: float
    # The factor by which the truth may differ from the speed-up.
    speedup_error: float
    cold_start: float
    # Shares of the device's time, the largest first.
    operators: dict[str, float]
    fallback_share: float
    unmeasured: list[str]

    @property
    def speedup(self) -> float:
        return self.cpu_seconds / self.device_seconds

    @property
    def low(self) -> float:
        return self.speedup / self.speedup_error

    @property
    def high(self) -> float:
        return self.speedup * self.speedup_error

    @property
    def payback_steps(self) -> int | None:
        return math.ceil(self.cold_start / (self.cpu_seconds - self.device_seconds)) if self.speedup > MARGIN else None


@dataclass
class CostModel:
    # By `key_of`.
    families: dict[str, Family]
    # Kernels that the checks saw fall back to the CPU.
    fallbacks: list[str] = field(default_factory=list)
    # From the whole models that were timed. For each side: the factors for its `terms`.
    factors: dict[str, list[float]] = field(default_factory=lambda: {side: [1.0, 1.0, 0.0] for side in SIDES})
    speedup_error: float = 2.5
    # The cold start: seconds, and a factor for what the timed calls took to compile.
    cold_start: list[float] = field(default_factory=lambda: [0.0, 1.0])
    # The precisions of those models.
    calibrated: list[str] = field(default_factory=list)

    @property
    def timed_calls(self) -> int:
        return sum(len(one.device.corrections) for one in self.families.values())

    def packed(self) -> str:
        return pack(asdict(self))

    @classmethod
    def unpacked(cls, text: str) -> CostModel:
        """Raises `ValueError` for text that `packed` did not write."""

        def family(cpu: Any, device: Any, **rest: Any) -> Family:
            return Family(Price(**cpu), Price(**device), **rest)

        return unpack(
            text, lambda it: cls(**it | {"families": {key: family(**one) for key, one in it["families"].items()}})
        )

    def estimate(self, work: Work, precision: str, on_cpu: Collection[str] = ()) -> Estimate | None:
        """None if too little was measured. The operators in `on_cpu` are worked round by the CPU."""
        if not (parts := self.parts(work.calls, precision, on_cpu)):
            return None
        seconds = {side: self._calibrated(side, parts[side]) for side in SIDES}
        totals = {side: sum(seconds[side]) for side in SIDES}
        if not all(totals.values()):
            return None
        operators, doubts = Counter[str](), Counter[str]()
        for side in SIDES:
            for part, own in zip(parts[side], seconds[side], strict=True):
                operators.update({part.operator: own / totals[side]} if side == "device" else {})
                doubts.update({part.doubt: own / totals[side] / 2} if part.doubt else {})
        unmeasured = [doubt for doubt, share in doubts.most_common() if share > _NOTABLE / 2]
        unmeasured += [f"any whole model in {precision}"] * (precision not in self.calibrated)
        wider = (1 + 2 * doubts.total()) * (1.5 if self.calibrated and precision not in self.calibrated else 1)
        fallen = sum(own for part, own in zip(parts["device"], seconds["device"], strict=True) if part.is_fallback)
        return Estimate(
            cpu_seconds=totals["cpu"],
            device_seconds=totals["device"],
            speedup_error=self.speedup_error * wider,
            cold_start=self.cold_start[0] + self.cold_start[1] * self.compile_seconds(work.calls),
            operators=dict(operators.most_common()),
            fallback_share=fallen / totals["device"],
            unmeasured=unmeasured,
        )

    def winning_batch(self, work: Work, precision: str, on_cpu: Collection[str] = ()) -> int | None:
        """The least batch size at which the device wins. None if it does not, as far as the timed calls reach."""
        known = self.estimate(work, precision, on_cpu)
        for size in _BATCH_SIZES if known else ():
            scale = size / work.batch_size
            calls = [
                one._replace(flops=int(one.flops * scale), elements=int(one.elements * scale)) for one in work.calls
            ]
            estimate = self.estimate(work._replace(calls=calls), precision, on_cpu)
            if not (known and estimate) or (scale > 1 and {*estimate.unmeasured} - {*known.unmeasured}):
                break
            if estimate.speedup > MARGIN:
                return size
        return None

    def parts(self, calls: Sequence[CallWork], precision: str, on_cpu: Collection[str] = ()) -> dict[str, list[Part]]:
        """For each side, before calibration. Empty if too little was measured."""
        backward = any(one.backward for one in calls)
        parts: dict[str, list[Part]] = {side: [] for side in SIDES}
        for call in (*calls, CallWork("the wait", "step", "step", "float32", backward, 1, 0, 0, 0)):
            if not (found := self._family_of(call, precision)):
                return {}
            family, factor, doubt = found
            for side in SIDES:
                price: Price = getattr(family, side)
                outside = "" if price.reaches(call) else f"{call.operator} at this size"
                whole = factor * call.times * price.seconds(call)
                launch = whole * price.launch / (price.formula(call) or 1)
                falls_back = family.falls_back and side == "device"
                parts[side].append(
                    Part(call.operator, launch, whole - launch, falls_back, doubt or outside, call.times)
                )
            is_absent = call.kind.removeprefix("chained_") in _MIXED and call.kernel in self.fallbacks
            if call.operator in on_cpu or (is_absent and not family.falls_back):
                parts["device"][-1] = self._on_the_cpu(call, parts["cpu"][-1])
        return parts if calls else {}

    def compile_seconds(self, calls: Iterable[CallWork]) -> float:
        found = ((one, self._family_of(one, "float32")) for one in calls)
        return sum(call.times * family[0].compile_seconds for call, family in found if family)

    def _calibrated(self, side: str, parts: Sequence[Part]) -> list[float]:
        return [sum(map(mul, self.factors[side], one)) for one in terms(parts)]

    def _family_of(self, call: CallWork, precision: str) -> tuple[Family, float, str] | None:
        """The family or its stand-in, the factor for a stand-in's time, and what was not measured."""
        dtypes = [call.dtype]
        if precision == "autocast" and call.kind in _LOWERED:
            dtypes = ["float16", "bfloat16"]
        for dtype in dtypes:
            if family := self.families.get(key_of(call.kind, dtype, call.backward)):
                return family, 1.0, ""
        if family := self.families.get(key_of(call.kind, "float32", call.backward)):
            return family, 1.0, f"calls in {' or '.join(dtypes)}"
        for kind in (call.kind, "product" if call.flops else "function"):
            for backward in (call.backward, not call.backward):
                if family := self.families.get(key_of(kind, "float32", backward)):
                    return family, _BOTH_PASSES ** (call.backward - backward), call.operator
        return None

    def _on_the_cpu(self, call: CallWork, cpu: Part) -> Part:
        """The device is waited for, and the tensors go there and back, in each pass."""
        half = call._replace(flops=0, elements=(call.elements + call.weights) // 2, weights=0)
        found = (self.families.get(key_of(kind, "float32", False)) for kind in ("step", "download", "upload"))
        trips, prices = call.times * (1 + call.backward), [one.device for one in found if one]
        launch = trips * sum(one.launch for one in prices)
        work = trips * sum(one.formula(half) - one.launch for one in prices)
        return cpu._replace(launch=cpu.launch + launch, work=cpu.work + work, is_fallback=True)


def terms(parts: Sequence[Part]) -> list[tuple[float, float, float]]:
    """For each part: its launches, its work, and the work before it that it may cause to be done again.

    A device that builds graphs computes all that a fallback needs, and keeps none of the steps between.
    """
    pending = sum(one.launch + one.work for one in parts if not one.is_fallback)
    return [(one.launch, one.work, one.times * pending * one.is_fallback) for one in parts]


def key_of(kind: str, dtype: str, backward: bool) -> str:
    return f"{kind} {dtype} {'backward' if backward else 'forward'}"
