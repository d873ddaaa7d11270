"""What the trials of one check came to."""

from __future__ import annotations

from collections import Counter
from typing import Any

from torchvet.operators.judging import Finding, Refused, Right, Wrong
from torchvet.operators.trials import Trial


class Tally:
    def __init__(self) -> None:
        self.right = 0
        # The failure to report.
        self.worst: tuple[Trial, Wrong] | None = None
        # The first trial that the backend refused, and a dtype that it was not even asked for.
        self.refusal = self.lacking = ""
        self.left_out = Counter[str]()
        self._judged = 0
        self._error = self._cpu_error = 0.0

    def add(self, trial: Trial, finding: Finding) -> None:
        if isinstance(finding, Right):
            self.right += 1
            self._error, self._cpu_error = max(self._error, finding.error), max(self._cpu_error, finding.cpu_error)
        elif isinstance(finding, Wrong):
            self._error = max(self._error, finding.error)
            # An error in a corner must not hide a silent wrong answer.
            if self.worst is None or (self.worst[1].kind == "raises" and finding.kind != "raises"):
                self.worst = trial, finding
        elif isinstance(finding, Refused) and not finding.lacks_dtype:
            blocked, refused = f"{finding.reason} (in {trial})", f"the backend refuses {trial}: {finding.reason}"
            self.refusal = self.refusal or (blocked if finding.is_blocked else refused)
        else:
            self.left_out[finding.reason] += 1
            self.lacking = finding.reason if isinstance(finding, Refused) else self.lacking
            return
        self._judged += 1

    def share(self) -> str:
        return f"It is right in {self.right} of {self._judged} trials."

    def figures(self) -> dict[str, Any]:
        errors = {"error": float(f"{self._error:.2g}"), "cpu_error": float(f"{self._cpu_error:.2g}")}
        left_out = {"left_out": dict(self.left_out)} if self.left_out else {}
        return {"trials": self._judged, **(errors if self._judged else {}), **left_out}
