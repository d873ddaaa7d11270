"""Which operators run on the CPU: as the backend announces them, and as the profiler shows them.

Some vendors announce an operator only once in a process, so a later use of it looks clean. Announcements are
therefore gathered in a new process, which is replaced once it has made one that it will not repeat.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from torchvet.backend.contract import Backend
from torchvet.checks import unsupported
from torchvet.errors import one_line
from torchvet.testing.blockers import is_own_fault, refusal_of
from torchvet.testing.fallback_workloads import WORKLOADS
from torchvet.testing.processes import FreshProcess
from torchvet.worker.link import tick
from torchvet.worker.supervisor import Died

# Their results are needed on the host, so going there is no detour.
_READS_BACK = ("aten::_local_scalar_dense", "aten::item", "aten::nonzero")


class Survey:
    """One process serves as many workloads as it can be trusted with, and their findings are kept for later checks."""

    def __init__(self) -> None:
        self._findings: dict[str, dict[str, Any]] = {}
        self._one_at_a_time = False

    def announced(self, fresh_process: FreshProcess, workload: str) -> list[str]:
        """The operators of a workload that the backend says it runs on the CPU."""
        if workload not in self._findings and not self._one_at_a_time:
            others = [name for name in WORKLOADS if name != workload and name not in self._findings]
            try:
                self._findings |= fresh_process(_watch_while_trustworthy, [workload, *others])
            except Died:
                self._one_at_a_time = True  # it may have been another workload that killed it
        if workload not in self._findings:
            self._findings |= fresh_process(_watch_while_trustworthy, [workload])
        finding = self._findings[workload]
        if finding.get("refusal"):
            unsupported(finding["refusal"])
        if "error" in finding:
            raise AssertionError(f"{workload} does not run: {finding['error']}")
        return list(finding["operators"])


survey = Survey()


def _watch(backend: Backend, name: str) -> dict[str, Any]:
    watch = backend.fallback_watch()
    assert watch is not None
    try:
        with watch() as operators:
            backend.synchronize(*WORKLOADS[name](backend))
    except Exception as error:
        if is_own_fault(error):
            raise
        return {"error": one_line(error), "refusal": refusal_of(error)}
    return {"operators": sorted(operators)}


def _watch_while_trustworthy(backend: Backend, names: list[str]) -> dict[str, dict[str, Any]]:
    findings = {}
    for name in names:
        finding = findings[name] = _watch(backend, name)
        tick()
        # An error loses what was announced before it, and may have harmed the device.
        if "error" in finding or (finding["operators"] and _watch(backend, name) != finding):
            break
    return findings


def seen_by_profiler(work: Callable[[], object]) -> list[str]:
    """The operators that hand their inputs to `_to_cpu`, as torch's ready-made fallback and its copies do."""
    with torch.autograd.profiler.profile() as profile:
        work()
    tick()
    callers = {
        event.cpu_parent.name for event in profile.function_events if event.name == "aten::_to_cpu" and event.cpu_parent
    }
    return sorted(name for name in callers if name.startswith("aten::") and name not in _READS_BACK)
