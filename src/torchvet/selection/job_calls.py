"""The calls of a job that is given by its name. The job is built and run in a worker on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torchvet.analysis.prediction import UPDATE
from torchvet.bench.dry_run import dry_run
from torchvet.bench.plan import checked_job
from torchvet.errors import TorchvetError
from torchvet.results.cases import recorded_cases
from torchvet.results.facts import HALVES
from torchvet.results.records import WorkFields
from torchvet.results.vocabulary import Work
from torchvet.worker.limits import Limits

if TYPE_CHECKING:
    from torchvet.workloads.workload import Workload

# Batches that are looked at for their shapes.
_MOST_BATCHES = 64


def calls_of_job(job: str, size: int | None, mode: str, limits: Limits) -> dict[str, str]:
    """For each call's line, its first layer."""
    return calls_and_work(job, size, mode, limits, counts=False)[0]


def calls_and_work(
    job: str, size: int | None, mode: str, limits: Limits, *, counts: bool
) -> tuple[dict[str, str], Work | str]:
    """With `counts` also the work of a step, or the reason why that is not known."""
    calls, work = dry_run(f"{__name__}:record", limits, checked_job(job), size, mode, counts)
    return calls, work if isinstance(work, str) else WorkFields(**work).as_work()


def for_precision(calls: dict[str, str], precision: str) -> dict[str, str]:
    """Which calls autocast lowers is each backend's choice, so a call of a layer may come in any of these dtypes."""
    forms = [f"dtype={prefix}{half}" for half in HALVES for prefix in ("", "autocast_")] * (precision == "autocast")
    of_layers = {line: layer for line, layer in calls.items() if layer != UPDATE}
    return calls | {line.replace("dtype=float32", form): layer for line, layer in of_layers.items() for form in forms}


def _recorded_case(name: str, mode: str) -> str:
    """Empty unless it is a built-in architecture. The bench's own `lstm` keeps that name."""
    case = f"{name.lower()}-{mode}-float32"
    return case if case in recorded_cases() and name.lower() != "lstm" else ""


def record(name: str, size: int | None, mode: str, counts: bool) -> tuple[dict[str, str], dict[str, Any] | str]:
    from torchvet.calls.call import CPU
    from torchvet.selection.step_calls import lines_of, step_calls
    from torchvet.testing.recorded import calls_of, traits_of
    from torchvet.workloads.loader import blaming

    training = mode == "training"
    if not size and (case := _recorded_case(name, mode)):
        calls = lines_of({"the model": calls_of(case)}, training=training) | (traits_of(case) if training else {})
        return calls, _counted(name, lambda: _built(name, size, training), training) if counts else ""
    workload, batches = _built(name, size, training)
    with blaming(name, "a step on the CPU"):
        calls = step_calls(workload, batches, CPU, training=training)
    return calls, _counted(name, lambda: (workload, batches), training) if counts else ""


def _built(name: str, size: int | None, training: bool) -> tuple[Workload, list[Any]]:
    from torchvet.workloads import loader
    from torchvet.workloads.workload import initialise

    workload = loader.build(name, size or (1 if loader.sizing_of(name) == "required" else None))
    with loader.blaming(name, "its data"):
        batches = loader.first_batches(workload, _MOST_BATCHES, training=training)
    with loader.blaming(name, "a step on the CPU"):
        initialise(workload, batches[0])
    return workload, batches


def _counted(name: str, build: Callable[[], tuple[Workload, list[Any]]], training: bool) -> dict[str, Any] | str:
    """The verdict stands without a speed, as for an architecture whose package is not installed."""
    from torchvet.workloads.estimate import estimate
    from torchvet.workloads.loader import blaming

    try:
        workload, batches = build()
        with blaming(name, "counting its work"):
            return estimate([workload], batches[0], training=training)[1]._asdict()
    except TorchvetError as error:
        return str(error)
