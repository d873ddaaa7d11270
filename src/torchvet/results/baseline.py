"""Baselines: the outcome that each check is expected to have on a backend, and why."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from torchvet.errors import TorchvetError
from torchvet.results.records import BackendRecord, CheckRecord
from torchvet.results.text import first_problem, read_text
from torchvet.results.vocabulary import WENT_WRONG, Outcome, Standing
from torchvet.results.writing import replace_file

FORMAT = 1


class Expectation(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    # `error` and `notrun` say nothing about a backend, so they cannot be expected of it.
    outcomes: list[Literal["pass", "fail", "unsupported", "crash", "timeout", "skip"]] = Field(min_length=1)
    reason: str = ""


class Baseline(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    format: Literal[1] = 1
    backends: dict[str, dict[str, Expectation]] = {}

    @classmethod
    def read(cls, path: Path) -> Baseline:
        try:
            fields = json.loads(read_text(path, "baseline"), object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError) as error:
            raise TorchvetError(f"baseline {path} is not valid JSON: {error}") from error
        if not isinstance(fields, dict) or not {"format", "backends"} <= fields.keys():
            raise TorchvetError(f"{path} is not a torchvet baseline: it needs 'format' and 'backends'")
        if isinstance(fields["format"], int) and fields["format"] > FORMAT:
            raise TorchvetError(f"baseline {path} has format {fields['format']}; this torchvet reads up to {FORMAT}")
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise TorchvetError(f"baseline {path} is damaged: {first_problem(error)}") from error

    def write(self, path: Path) -> None:
        """One check a line, sorted, so that a change reads well in a diff."""
        sections = []
        for backend, expectations in sorted(self.backends.items()):
            lines = [
                f"      {_json(check)}: {_json(expectation.model_dump(exclude_defaults=True))}"
                for check, expectation in sorted(expectations.items())
            ]
            sections.append(f"    {_json(backend)}: {{\n" + ",\n".join(lines) + "\n    }")
        body = ",\n".join(sections)
        replace_file(path, f'{{\n  "format": {FORMAT},\n  "backends": {{\n{body}\n  }}\n}}\n')

    def section(self, backend: BackendRecord) -> dict[str, Expectation] | None:
        """A section for `dml:1` comes before one for `dml`."""
        names = (f"{backend.adapter}:{backend.device_index}", backend.adapter)
        return next((self.backends[name] for name in names if name in self.backends), None)

    def update(self, backend: BackendRecord, checks: Iterable[CheckRecord], existing: Collection[str] | None) -> None:
        """Expect these outcomes from now on. Checks that are not among the `existing` ones are dropped."""
        expectations = dict(self.section(backend) or {})
        if existing is not None:
            expectations = {check: kept for check, kept in expectations.items() if check in existing}
        for check in checks:
            before = expectations.get(check.id)
            if check.outcome == "error" or check.outcome == "notrun":
                continue
            if before is None or check.outcome not in before.outcomes:
                reason = "" if check.outcome == "pass" else check.message.partition("\n")[0]
                expectations[check.id] = Expectation(outcomes=[check.outcome], reason=reason)
        indexed = f"{backend.adapter}:{backend.device_index}"
        self.backends[indexed if indexed in self.backends else backend.backend] = expectations


def standing(expected: Expectation | None, outcome: Outcome) -> Standing:
    if expected is None:
        return "new"
    if outcome in expected.outcomes:
        return "expected"
    return "improved" if outcome == "pass" else "regressed"


def differs(status: Standing, outcome: Outcome) -> bool:
    """Whether the result fails the run. A check that the baseline does not know is judged as without one."""
    return outcome in WENT_WRONG or outcome == "notrun" if status == "new" else status != "expected"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    fields: dict[str, object] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"{key!r} stands twice")
        fields[key] = value
    return fields
