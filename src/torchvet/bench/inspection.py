"""In the parent: a look at the user's workload, on the CPU, in a child process."""

from __future__ import annotations

from torchvet.bench.plan import Ladder, Plan
from torchvet.contract.registry import Spec
from torchvet.errors import TorchvetError
from torchvet.hosting.host import Host, explain
from torchvet.results.text import printable
from torchvet.results.work import Work
from torchvet.supervisor.child import Died
from torchvet.supervisor.limits import Limits


def inspect(name: str, size: int | None, mode: str, limits: Limits, *, step: bool) -> tuple[str, Work]:
    """Whether the workload's function takes a size, and its work. With `step`, a real step must succeed too."""
    request = {"workload": name, "size": size, "mode": mode, "step": step}
    try:
        with Host(Spec("cpu"), limits).start("torchvet.bench.rehearsal:serve", **request) as child:
            child.send({})
            answer = child.receive()
    except Died as death:
        raise TorchvetError(printable(f"workload {name}: {death.outcome} on the CPU: {explain(death)}")) from death
    if "bad_input" in answer:
        raise TorchvetError(printable(answer["bad_input"]))
    return answer["sizing"], Work(*answer["work"])


def checked_ladders(plan: Plan, limits: Limits) -> list[Ladder]:
    """Raises `TorchvetError` for a workload that cannot take a step at its smallest size."""
    size = min(plan.sizes, default=None)
    return plan.ladders({name: inspect(name, size, plan.modes[0], limits, step=True)[0] for name in plan.own_workloads})
