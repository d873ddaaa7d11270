"""In the worker: trying a workload on the CPU, so that a fault in it ends a run before any work."""

from __future__ import annotations

from torchvet.backend.contract import Backend
from torchvet.errors import TorchvetError, one_line
from torchvet.worker.link import Link, Message
from torchvet.workloads.estimate import estimate
from torchvet.workloads.loader import blaming, build, first_batches, sizing_of
from torchvet.workloads.reference import StepReference
from torchvet.workloads.workload import initialise


def serve(link: Link, _: Backend, request: Message) -> None:
    link.receive()
    name, training = request["workload"], request["mode"] == "training"
    try:
        sizing = sizing_of(name)
        workload = build(name, request["size"] or (1 if sizing == "required" else None))
        with blaming(name, "its data"):
            [batch] = first_batches(workload, 1, training=training)
        with blaming(name, "a step on the CPU"):
            initialise(workload, batch)
            if request["step"]:
                StepReference(workload, batch, training=training)
            work = estimate([workload], batch, training=training)[1]
        link.send({"sizing": sizing, "work": work})
    except TorchvetError as error:
        link.send({"bad_input": str(error)})
    except (MemoryError, RuntimeError) as error:  # all that `blaming` lets through
        link.send({"bad_input": f"workload {name} ran out of memory on the CPU: {one_line(error)}"})
