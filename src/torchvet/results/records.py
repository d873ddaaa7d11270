"""The lines of a results file. docs/formats.md describes them."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter

from torchvet.results.vocabulary import (
    CallWork,
    Cause,
    DefectKind,
    Failure,
    Family,
    FindingKind,
    Outcome,
    Problem,
    Standing,
    Stop,
    Work,
)

FORMAT = 1

# What a table's column can hold, and a chart can draw.
Count = Annotated[int, Field(ge=0, lt=2**53)]
Seconds = Annotated[float, Field(ge=0, lt=1e12)]
Positive = Annotated[float, Field(gt=1e-30, lt=1e30)]


class _Record(BaseModel):
    # Fields that a later release adds are kept. Validators are built on first use, to start faster.
    model_config = ConfigDict(extra="allow", defer_build=True)

    type: str
    # Filled in by the writer.
    run: str = ""
    machine: str = ""
    device: str | None = None


class RunRecord(_Record):
    type: Literal["run"] = "run"
    format: int
    command: str
    started: str
    versions: dict[str, str]
    os: str
    options: dict[str, Any]
    resumes: str | None = None


class BackendRecord(_Record):
    type: Literal["backend"] = "backend"
    backend: str
    available: bool
    problem: Problem | None = None
    reason: str = ""
    install: str = ""
    # The adapter's file, if it was named by one.
    adapter_file: str | None = None
    simulated: bool = False
    # `torchvet run` checked it only to show what a verdict looks like.
    demonstration: bool = False
    # What stood in for the real system, such as "under Wine, in software". Such timings make no rules.
    emulation: str = ""
    # Of a fleet's node. Otherwise it is the run's.
    os: str | None = None
    device_index: int | None = None
    device_name: str | None = None
    device_names: list[str] = []
    device_type: str | None = None
    device_kind: str | None = None
    total_memory: int | None = None
    versions: dict[str, str] = {}
    capabilities: list[str] = []
    absent_dtypes: list[str] = []
    float32_precision: dict[str, str] | None = None
    # The number of checks selected in each area, by which a run that was cut short shows its gaps.
    planned: dict[str, Count] = {}
    # Lines of Python that load the backend and set DEVICE, for the scripts of defects.
    loading: str = ""

    @property
    def adapter(self) -> str:
        return self.backend.partition(":")[0]

    @property
    def state(self) -> Literal["available"] | Problem:
        if self.available or self.problem:
            return self.problem or "available"
        # Earlier releases stored only the reason.
        is_broken = self.device_names or "while loading" in self.reason
        return "wrong" if "a tiny computation gave" in self.reason else "broken" if is_broken else "absent"

    @property
    def is_cpu_alias(self) -> bool:
        """Whether its tensors are on the CPU under another name. That shows nothing about any device."""
        return self.device_type == "cpu" and self.adapter != "cpu"

    @property
    def caveat(self) -> str:
        """What must stand beside the backend's name wherever its results are shown."""
        flags = {"simulated": self.simulated, "on the CPU": self.is_cpu_alias, "a demonstration": self.demonstration}
        return ", ".join(filter(None, [*(words for words, holds in flags.items() if holds), self.emulation]))


class Symptom(BaseModel):
    """One way in which a check went wrong. Symptoms of one cause, from any checks, make a defect."""

    model_config = ConfigDict(extra="allow", defer_build=True)

    kind: DefectKind
    # The error that was raised, or what is wrong.
    message: str
    subcase: str = ""
    # The function to blame, if a single call shows the symptom; and the kernel below it, if that was found.
    operator: str = ""
    kernel: str = ""
    # What is wrong with the call's answer, such as its `values` or its `form`.
    effect: str = ""
    # The facts without which the call is right. Unless they were `narrowed` by trying, they are a guess.
    conditions: list[str] = []
    narrowed: bool = False
    # The facts of each call that went wrong in this way, and a script for the smallest.
    calls: list[str] = []
    reproducer: str = ""


class CheckRecord(_Record):
    type: Literal["check"] = "check"
    backend: str
    id: str
    area: str
    outcome: Outcome
    message: str = ""
    promise: str = ""
    duration: Seconds = 0.0
    seed: Count = 0
    attempt: Count = 1
    # If it was rerun: the outcome of each attempt in this run. Each has a record of its own.
    attempts: tuple[Outcome, ...] = ()
    # Figures that the check measured, such as bytes per step.
    measured: dict[str, Any] = {}
    baseline: Standing | None = None
    # Whether it went wrong again in a fresh worker, or left the device unable to start one. None if that was not tried.
    reproduced: bool | None = None
    # A standalone script that shows an operator's failure.
    reproducer: str = ""
    symptoms: tuple[Symptom, ...] = ()
    # A name for each thing that went wrong, which stays the same from run to run.
    fingerprints: tuple[str, ...] = ()
    # The facts of the calls that were right, except those that the same worker has reported before.
    right_calls: tuple[str, ...] = ()


def _countable(call: CallWork) -> CallWork:
    if not all(0 <= one < 2**63 for one in (call.times, call.flops, call.elements, call.weights)):
        raise ValueError("its counts must not be negative or huge")
    return call


CountedCall = Annotated[CallWork, AfterValidator(_countable)]


class WorkFields(BaseModel):
    model_config = ConfigDict(defer_build=True)

    flops: int = Field(ge=0)
    traffic: int = Field(ge=0)
    operators: int = Field(gt=0)
    memory: int = Field(ge=0)
    family: Family
    calls: list[CountedCall] = []
    batch_size: int = Field(default=1, gt=0)

    def as_work(self) -> Work:
        return Work(**dict(self))


class TimedCall(BaseModel):
    """One run of `times` like calls, with its wait. A side that had become too slow has no time."""

    model_config = ConfigDict(defer_build=True)

    work: CountedCall
    device_seconds: Positive | None = None
    cpu_seconds: Positive | None = None
    # What the device's first runs took beyond that.
    compile_seconds: Seconds = 0.0
    falls_back: bool = False


class BenchRecord(_Record):
    type: Literal["bench"] = "bench"
    backend: str
    workload: str
    size: Count
    mode: str
    precision: str
    verdict: Literal["faster", "slower", "inconclusive", "wrong", "failed"]
    message: str = ""
    failure: Failure | None = None
    reproduced: bool | None = None
    # On the last rung of a ladder: why it is the last.
    stopped: Stop | None = None
    # Seconds a step, one figure for each round, process after process.
    cpu_times: list[Positive] = []
    device_times: list[Positive] = []
    cpu_threads: int | None = None
    cpu_dtype: str | None = None
    device_dtype: str | None = None
    speedup: Positive | None = None
    speedup_low: Positive | None = None
    speedup_high: Positive | None = None
    # On the device: `unit` a second.
    rate: float | None = None
    unit: str = "steps"
    cold_start: Seconds | None = None
    payback_steps: Count | None = None
    peak_memory: Count | None = None
    # None if the backend gives no signal.
    fallbacks: list[str] | None = None
    work: WorkFields | None = None
    # Of a real model: the batch behind `rate`, with the tokens of a row or the longest side of a sample.
    batch_size: Count | None = None
    length: Count | None = None
    first_token_seconds: Positive | None = None
    # Of a wrong step: the operators that were wrong, if all are known.
    wrong_operators: list[str] = []
    # Only the workload `calls` has these, and it has no other figures.
    timed_calls: list[TimedCall] = []

    @property
    def is_recurrent(self) -> bool:
        """Trouble with recurrent layers does not touch other models."""
        return bool(self.work and self.work.family == "recurrent")


class FindingRecord(_Record):
    type: Literal["finding"] = "finding"
    backend: str
    job: str
    kind: FindingKind
    where: str
    cause: Cause
    # Whether the job cannot be run, or trusted, like this.
    blocking: bool = False
    message: str
    evidence: str = ""
    remedy: str = ""
    reproducer: str = ""
    measured: dict[str, Any] = {}


class DiagnosisRecord(_Record):
    """It follows the job's findings."""

    type: Literal["diagnosis"] = "diagnosis"
    backend: str
    job: str
    complete: bool
    # What could not be examined.
    notes: list[str] = []
    start: dict[str, Seconds] = {}
    # Of a training step.
    device_seconds: Positive | None = None
    cpu_seconds: Positive | None = None
    speedup: Positive | None = None
    speedup_low: Positive | None = None
    speedup_high: Positive | None = None
    use: str | None = None
    advice: str = ""


class EndRecord(_Record):
    type: Literal["end"] = "end"
    exit_status: int
    duration: float


DeviceRecord = BackendRecord | CheckRecord | BenchRecord | FindingRecord | DiagnosisRecord
Record = Annotated[RunRecord | DeviceRecord | EndRecord, Field(discriminator="type")]


def results_schema() -> dict[str, Any]:
    schema = TypeAdapter(Record).json_schema()
    del schema["discriminator"]  # OpenAPI's word, which strict validators refuse
    for name, definition in schema["$defs"].items():
        fields = definition.get("properties", {})
        for field in fields.values():
            field.pop("title", None)
        if name.endswith("Record"):
            # These have defaults only because the writer fills them in.
            ids = ["type", "run", "machine", *(["device"] if "backend" in fields else [])]
            definition["required"] = [*ids, *definition["required"]]
            for one in ids:
                fields[one] = {"const": fields[one]["const"]} if one == "type" else {"type": "string"}
    schema["$defs"]["RunRecord"]["properties"]["format"] = {"const": FORMAT}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"torchvet results, format {FORMAT}",
        "description": "One line of a results file. The first line is a run record. Other fields may be added.",
        **schema,
    }
