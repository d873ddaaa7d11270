"""Running a user's workload in a worker on the CPU, so that whatever it does ends in a clear error."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from torchvet.backend.registry import Spec
from torchvet.errors import TorchvetError, one_line
from torchvet.results.text import printable
from torchvet.results.vocabulary import HUGGING_FACE
from torchvet.worker.limits import Limits
from torchvet.worker.supervisor import Died
from torchvet.worker.worker import Worker, explain

if TYPE_CHECKING:
    from torchvet.backend.contract import Backend
    from torchvet.worker.link import Link, Message


def dry_run(function: str, limits: Limits, name: str, *arguments: Any) -> Any:
    """Return what "module:function" gives for the workload's name and the arguments, as JSON carries it."""
    worker = Worker(Spec("cpu"), limits, f"{__name__}:serve", function=function, arguments=[name, *arguments])
    try:
        with worker.start() as child:
            child.send({}, cold=name.startswith(HUGGING_FACE))  # a download shows no progress
            answer = child.receive()
    except Died as death:
        raise TorchvetError(printable(f"workload {name}: {death.outcome} on the CPU: {explain(death)}")) from death
    if "bad_input" in answer:
        raise TorchvetError(printable(answer["bad_input"]))
    return answer["result"]


def serve(link: Link, _: Backend, request: Message) -> None:
    link.receive()
    try:
        link.send({"result": resolve_name(request["function"])(*request["arguments"])})
    except TorchvetError as error:
        link.send({"bad_input": str(error)})
    except (MemoryError, RuntimeError) as error:  # all that `blaming` lets through
        name = request["arguments"][0]
        link.send({"bad_input": f"workload {name} ran out of memory on the CPU: {one_line(error)}"})
