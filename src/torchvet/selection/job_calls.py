"""The calls of a job that is given by its name. The job is built and run in a worker on the CPU."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchvet.analysis.prediction import UPDATE
from torchvet.backend.registry import Spec
from torchvet.bench.plan import Plan
from torchvet.errors import TorchvetError, one_line
from torchvet.results.cases import recorded_cases
from torchvet.results.facts import HALVES
from torchvet.results.text import printable
from torchvet.worker.limits import Limits
from torchvet.worker.supervisor import Died
from torchvet.worker.worker import Worker, explain

if TYPE_CHECKING:
    from torchvet.backend.contract import Backend
    from torchvet.worker.link import Link, Message

HUGGING_FACE = "hf:"
# Batches that are looked at for their shapes.
_MOST_BATCHES = 64


def calls_of_job(job: str, size: int | None, mode: str, limits: Limits) -> dict[str, str]:
    """For each call's line, its first layer."""
    if not (job.startswith(HUGGING_FACE) or _recorded_case(job, mode)):
        [job] = Plan.of([job]).workloads
    worker = Worker(Spec("cpu"), limits, f"{__name__}:serve", name=job, size=size, mode=mode)
    try:
        with worker.start() as child:
            child.send({}, cold=True)
            answer = child.receive()
    except Died as death:
        raise TorchvetError(printable(f"workload {job}: {death.outcome} on the CPU: {explain(death)}")) from death
    if "bad_input" in answer:
        raise TorchvetError(printable(answer["bad_input"]))
    calls: dict[str, str] = answer["calls"]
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


def serve(link: Link, _: Backend, request: Message) -> None:
    link.receive()
    try:
        link.send({"calls": _record(request["name"], request["size"], request["mode"])})
    except TorchvetError as error:
        link.send({"bad_input": str(error)})
    except (MemoryError, RuntimeError) as error:  # all that `blaming` lets through
        link.send({"bad_input": f"workload {request['name']} ran out of memory on the CPU: {one_line(error)}"})


def _record(name: str, size: int | None, mode: str) -> dict[str, str]:
    from torchvet.calls.call import CPU
    from torchvet.selection.step_calls import lines_of, step_calls
    from torchvet.testing.recorded import calls_of
    from torchvet.workloads import hugging_face, loader
    from torchvet.workloads.workload import initialise

    training = mode == "training"
    if case := _recorded_case(name, mode):
        return lines_of({"the model": calls_of(case)}, training=training)
    if name.startswith(HUGGING_FACE):
        with loader.blaming(name, "loading the model"):
            workload = hugging_face.load(name.removeprefix(HUGGING_FACE), size or 1)
    else:
        workload = loader.build(name, size or (1 if loader.sizing_of(name) == "required" else None))
    with loader.blaming(name, "its data"):
        batches = loader.first_batches(workload, _MOST_BATCHES, training=training)
    with loader.blaming(name, "a step on the CPU"):
        initialise(workload, batches[0])
        return step_calls(workload, batches, CPU, training=training)
