"""The calls of a job that is given by its name. The job is built and run in a worker on the CPU."""

from __future__ import annotations

from torchvet.analysis.prediction import UPDATE
from torchvet.bench.dry_run import dry_run
from torchvet.bench.plan import Plan
from torchvet.results.cases import recorded_cases
from torchvet.results.facts import HALVES
from torchvet.worker.limits import Limits

# Batches that are looked at for their shapes.
_MOST_BATCHES = 64


def calls_of_job(job: str, size: int | None, mode: str, limits: Limits) -> dict[str, str]:
    """For each call's line, its first layer."""
    if not _recorded_case(job, mode):
        [job] = Plan.of([job]).workloads
    calls: dict[str, str] = dry_run(f"{__name__}:record", limits, job, size, mode)
    return calls


def for_precision(calls: dict[str, str], precision: str) -> dict[str, str]:
    """Which calls autocast lowers is each backend's choice, so a call of a layer may come in any of these dtypes."""
    forms = [f"dtype={prefix}{half}" for half in HALVES for prefix in ("", "autocast_")] * (precision == "autocast")
    of_layers = {line: layer for line, layer in calls.items() if layer != UPDATE}
    return calls | {line.replace("dtype=float32", form): layer for line, layer in of_layers.items() for form in forms}


def _recorded_case(name: str, mode: str) -> str:
    """Empty unless it is a built-in architecture. The bench's own `lstm` keeps that name."""
    case = f"{name.lower()}-{mode}-float32"
    return case if case in recorded_cases() and name.lower() != "lstm" else ""


def record(name: str, size: int | None, mode: str) -> dict[str, str]:
    from torchvet.calls.call import CPU
    from torchvet.selection.step_calls import lines_of, step_calls
    from torchvet.testing.recorded import calls_of
    from torchvet.workloads import loader
    from torchvet.workloads.workload import initialise

    training = mode == "training"
    if case := _recorded_case(name, mode):
        return lines_of({"the model": calls_of(case)}, training=training)
    workload = loader.build(name, size or (1 if loader.sizing_of(name) == "required" else None))
    with loader.blaming(name, "its data"):
        batches = loader.first_batches(workload, _MOST_BATCHES, training=training)
    with loader.blaming(name, "a step on the CPU"):
        initialise(workload, batches[0])
        return step_calls(workload, batches, CPU, training=training)
