"""What `predict` says about one backend: the verdict on a job, and its speed."""

from __future__ import annotations

from typing import Any

from torchvet.analysis.columns import Column
from torchvet.analysis.costs import CostModel
from torchvet.analysis.prediction import Prediction
from torchvet.report.estimates import in_words, time_shares
from torchvet.results.units import with_prefix
from torchvet.results.vocabulary import Work

_MOST_UNCOVERED = 10
_PRECISION = "float32"


class Forecast:
    """A wrong answer is never fast. So calls that meet a defect count as moved to the CPU."""

    def __init__(self, column: Column, prediction: Prediction, costs: CostModel | None, work: Work | str) -> None:
        self.column, self._prediction = column, prediction
        self._on_cpu = sorted({hit.call.split()[0].rpartition(".")[2].strip("_") for hit in prediction.hits})
        self._estimate = self._batch = None
        self._no_speed = "the results have no timed calls, which `torchvet bench` makes"
        if column.backend.emulation:
            self._no_speed = f"it ran {column.backend.emulation}, and such timings say nothing about hardware"
        if not costs:
            return
        if isinstance(work, str):
            self._no_speed = work
        elif set(self._on_cpu) - {one.operator for one in work.calls}:
            self._no_speed = "it meets a defect whose workaround has no known cost"
        else:
            self._no_speed = "too few calls were timed"
            self._estimate = costs.estimate(work, _PRECISION, self._on_cpu)
            self._batch = costs.winning_batch(work, _PRECISION, self._on_cpu)

    def fields(self) -> dict[str, Any]:
        prediction, estimate = self._prediction, self._estimate
        return {
            "verdict": prediction.verdict,
            "defects": [hit._asdict() for hit in prediction.hits],
            "uncovered": [{"call": call, "layer": layer} for call, layer in prediction.uncovered.items()],
            "speedup": estimate and estimate.speedup,
            "speedup_low": estimate and estimate.low,
            "speedup_high": estimate and estimate.high,
            "step_seconds": estimate and estimate.device_seconds,
            "cpu_step_seconds": estimate and estimate.cpu_seconds,
            "wins_from_batch": self._batch,
            "payback_steps": estimate and estimate.payback_steps,
            "on_cpu": self._on_cpu if estimate else [],
            "unmeasured": estimate.unmeasured if estimate else [],
        }

    def lines(self) -> list[str]:
        prediction = self._prediction
        lines = ["", f"{self.column.title}: {prediction.verdict.replace('-', ' ')}"]
        if not self.column.backend.available:
            return [*lines, "  It was unavailable in these results."]
        lines += [f"  [{hit.kind}] {hit.title} (in {hit.layer})" for hit in prediction.hits]
        if uncovered := list(prediction.uncovered.items()):
            lines.append(f"  Nothing in the results covers {len(uncovered):,} of its kinds of call:")
            lines += [f"    {call} (in {layer})" for call, layer in uncovered[:_MOST_UNCOVERED]]
            lines += ["    --json lists them all."] * (len(uncovered) > _MOST_UNCOVERED)
        return lines + [f"  {line}" for line in self._speed()]

    def _speed(self) -> list[str]:
        if not (estimate := self._estimate):
            return [f"Its speed is not known: {self._no_speed}."]
        subject = f"With {', '.join(self._on_cpu)} on the CPU, a step" if self._on_cpu else "A step"
        speed, *rest = in_words(estimate, self._batch)
        return [
            f"{subject} takes about {with_prefix(estimate.device_seconds, 's')} on the machine that was measured.",
            f"That is {speed}.",
            *(f"{clause[0].upper()}{clause[1:]}." for clause in rest),
            time_shares(estimate),
        ]
