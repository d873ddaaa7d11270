"""`torchvet.workarounds`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from torchvet.backend.contract import Backend
from torchvet.backend.loader import get_backend
from torchvet.backend.patches import Patches
from torchvet.routes.costs import Costs
from torchvet.routes.known import Known, known_defects
from torchvet.routes.router import KernelRouter, Router

PathLike = str | os.PathLike[str]


@contextmanager
def workarounds(
    backend: str | Backend, results: PathLike | Iterable[PathLike] | None = None, on_cpu: str | Iterable[str] = ()
) -> Iterator[None]:
    """Inside, a call that meets a known defect of the backend takes another route. docs/scripts.md has the details.

    `results` are files or folders; by default, those that `torchvet run` saved. `on_cpu` names more operators, which
    then always run on the CPU. At the end, what was rerouted is listed on standard error.
    """
    adapter = backend if isinstance(backend, Backend) else get_backend(backend)
    given = [results] if isinstance(results, str | os.PathLike) else results
    paths = None if given is None else [Path(one).expanduser() for one in given]
    known = known_defects(adapter, paths, [on_cpu] if isinstance(on_cpu, str) else list(on_cpu), say)
    if not (known.source or on_cpu):
        say(f"No defects of {adapter.name} are known here. `torchvet run --backend {adapter.name}` finds them.")
    with Patches() as patches:
        costs = install(patches, adapter, known)
        try:
            yield
        finally:
            say(*costs.lines())


def install(patches: Patches, backend: Backend, known: Known) -> Costs:
    """A device with no known defects costs nothing."""
    costs = Costs()
    if known.kernels:
        patches.enter_everywhere(KernelRouter(backend.device(), known.kernels, costs))
    if known.functions or known.evidence.triggers:
        patches.enter_everywhere(Router(backend, known, costs, say))
    return costs


def say(*lines: str) -> None:
    """On standard error, since standard output is the program's own."""
    if lines and sys.stderr:
        print("torchvet: " + "\n".join(lines), file=sys.stderr, flush=True)
