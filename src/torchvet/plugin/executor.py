"""Running one check in this process: its fixtures and requirements, and the verdict on what happened."""

from __future__ import annotations

import json
import re
import time
import traceback
import unittest
from collections.abc import Generator
from functools import partial
from typing import Any

import pytest
import torch
from _pytest.runner import runtestprotocol

from torchvet.backend.contract import CAPABILITIES, Backend
from torchvet.backend.loader import prove_available
from torchvet.backend.modes import cpu_bypass
from torchvet.backend.registry import Spec
from torchvet.bundled import CONFORMANCE
from torchvet.calls.call import dtype_name
from torchvet.checks import Unsupported, unsupported
from torchvet.errors import BackendUnavailable, OwnFault, clipped, one_line
from torchvet.oracle.assertions import Oracle
from torchvet.plugin.collection import describe
from torchvet.plugin.explanation import Explainer
from torchvet.results.cases import AREA, Case, case_of
from torchvet.results.text import MOST_MESSAGE
from torchvet.results.units import format_size
from torchvet.results.vocabulary import WENT_WRONG
from torchvet.runner.messages import Explanation, Verdict
from torchvet.testing import blockers
from torchvet.testing.operators.examiner import Examiner, OperatorFailure, Order
from torchvet.testing.processes import FreshProcess, Ranks
from torchvet.worker.cpu_reference import on_cpu
from torchvet.worker.limits import Limits
from torchvet.worker.link import tick
from torchvet.worker.supervisor import Died
from torchvet.worker.worker import explain

MEASURED = pytest.StashKey[dict[str, Any]]()
ORDER = pytest.StashKey[Order]()
_HARNESS = re.compile(r"[\\/](_pytest|pluggy|hypothesis)[\\/]|torchvet[\\/]plugin[\\/]|(contextlib|assertions)\.py$")
_MOST_FRAMES = 12
_MOST_LINES = 6
_MOST_CHARACTERS = 8000
# Characters. Together they stay below the longest line that a results file may have.
_MOST_FIGURES, _MOST_SCRIPT = 2**20, 2**23


class Fixtures:
    def __init__(self, backend: Backend, spec: Spec, limits: Limits) -> None:
        self._backend = backend
        self._limits = limits
        self._oracle = Oracle(backend)
        self.own_examiner = Examiner(backend, spec, lambda: self._oracle.precision)
        self._fresh_process = FreshProcess(spec.at(backend.index), limits)
        self._ranks = Ranks(backend, spec, limits)

    def pytest_make_parametrize_id(self, val: object) -> str | None:
        return dtype_name(val) if isinstance(val, torch.dtype) else None

    def require(self, item: pytest.Item) -> None:
        """A dtype among the parameters is a requirement too: one that is fatal must never be tried."""
        needs = [need for mark in item.iter_markers("requires") for need in mark.args]
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        needs += [dtype_name(value) for value in parameters if isinstance(value, torch.dtype)]
        for need in needs:
            if need in CAPABILITIES:
                present = bool(CAPABILITIES[need](self._backend))
            elif isinstance(getattr(torch, need, None), torch.dtype):
                present = need not in self._backend.absent_dtypes()
            else:
                raise OwnFault(f"the check requires {need!r}, which is neither a capability nor a dtype")
            if not present:
                unsupported(f"the backend has no {need}")

    @pytest.fixture
    def backend(self) -> Backend:
        """The loaded adapter."""
        return self._backend

    @pytest.fixture
    def device(self) -> torch.device:
        """The device under test."""
        return self._backend.device(self._backend.index)

    @pytest.fixture
    def other_device(self) -> torch.device:
        """A second device of the same backend."""
        count = self._backend.device_count()
        if count < 2:
            pytest.skip("this machine has only one such device")
        return self._backend.device((self._backend.index + 1) % count)

    @pytest.fixture(params=[torch.float16, torch.bfloat16])
    def autocast_dtype(self, request: pytest.FixtureRequest) -> torch.dtype:
        """Each reduced dtype in turn."""
        dtype: torch.dtype = request.param
        if dtype not in self._backend.autocast_dtypes():
            unsupported(f"the backend has no autocast to {dtype_name(dtype)}")
        return dtype

    @pytest.fixture
    def oracle(self) -> Oracle:
        """Compares the device with the CPU."""
        return self._oracle

    @pytest.fixture
    def fresh_process(self) -> FreshProcess:
        """Runs a function in a new, supervised process with the same backend."""
        return self._fresh_process

    @pytest.fixture
    def ranks(self) -> Ranks:
        """Runs a function in two new, supervised processes that can form a process group."""
        return self._ranks

    @pytest.fixture
    def allowance(self) -> float:
        """The seconds allowed between two ticks. Time budgets are shares of it, so that `--timeout` scales them."""
        return self._limits.timeout

    @pytest.fixture
    def max_memory(self) -> int:
        """The bytes of host memory that this worker may take. For the suite's own use."""
        return self._limits.max_memory

    @pytest.fixture
    def measured(self, request: pytest.FixtureRequest) -> dict[str, Any]:
        """Figures put here go into the check's record."""
        figures: dict[str, Any] = request.node.stash.setdefault(MEASURED, {})
        return figures

    @pytest.fixture
    def examiner(self, request: pytest.FixtureRequest, measured: dict[str, Any]) -> Examiner:
        """Judges calls of single operators. For the suite's own use."""
        self.own_examiner.begin(request.node.stash[ORDER], measured)
        return self.own_examiner

    @pytest.fixture
    def case(self, request: pytest.FixtureRequest) -> Case | None:
        """The OpInfo entry, form and dtype that a template is run for. For the suite's own use."""
        return case_of(f"{AREA}::{request.node.name}")


class Executor:
    """A plugin of the pytest session that holds the real checks."""

    def __init__(self, config: pytest.Config, backend: Backend, spec: Spec, limits: Limits) -> None:
        self._backend = backend
        self._fixtures = Fixtures(backend, spec, limits)
        self._explainer = Explainer(backend, self._fixtures.own_examiner)
        self._last: pytest.Item | None = None
        on_cpu(int)  # if this needs a clean process, its memory counts as the worker's own from the start
        self._seed = 0
        self._verdict = Verdict("error")
        self._raised = False
        config.pluginmanager.register(self._fixtures)
        config.pluginmanager.register(self)

    def run(self, item: pytest.Item, order: Order) -> Verdict:
        self._seed, self._last = order.seed, item
        item.stash[ORDER] = order
        began, check_id = time.perf_counter(), describe(item).id
        blockers.begin(self._backend.device(self._backend.index), check_id)
        self._explainer.begin()
        self._execute(item)
        verdict = self._verdict
        verdict.duration = time.perf_counter() - began
        if MEASURED in item.stash:
            figures = json.dumps(item.stash[MEASURED], default=str)
            too_large = {"dropped": f"the figures took {format_size(len(figures))}"}
            verdict.measured = json.loads(figures, parse_constant=str) if len(figures) <= _MOST_FIGURES else too_large
        verdict.message = clipped(verdict.message, MOST_MESSAGE)
        verdict.reproducer = verdict.reproducer if len(verdict.reproducer) <= _MOST_SCRIPT else ""
        try:
            # Errors of queued work surface late, and would be blamed on the next check.
            prove_available(self._backend)
        except BackendUnavailable as error:
            verdict.poisoned = True
            if verdict.outcome not in WENT_WRONG:
                verdict.outcome, verdict.message = "fail", f"the device stopped working: afterwards, {error}"
        self._explainer.complete(check_id, verdict, is_ours=item.path.is_relative_to(CONFORMANCE))
        return verdict

    def explain(self) -> Explanation:
        if self._last is None:
            return Explanation([])
        with cpu_bypass():
            return self._explainer.explain(partial(self._execute, self._last))

    def _execute(self, item: pytest.Item) -> None:
        self._verdict, self._raised = Verdict("error", "the check's body was never called"), False
        with cpu_bypass():
            # With no next item every fixture is torn down, so no check depends on another.
            runtestprotocol(item, log=False, nextitem=None)

    def is_sound(self) -> bool:
        """A closer look for damage that a failed check may have left."""
        backend = self._backend
        try:
            weight = torch.eye(2).to(backend.device(backend.index)).requires_grad_()
            product = weight @ weight
            product.sum().backward()
            backend.synchronize(product)
            current = backend.current_device()
            return (
                product.dtype == torch.float32
                and weight.grad is not None
                and weight.grad.cpu().tolist() == [[2.0, 2.0], [2.0, 2.0]]
                and (current is None or current.get() == backend.index)
            )
        except Exception:
            return False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._fixtures.require(item)
        self._backend.manual_seed(self._seed)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        tick()
        report = yield  # only now does `call` hold a unittest case's error
        if call.excinfo is not None:
            verdict = _judge(call.excinfo.value)
            # The first thing that went wrong stands; a broken teardown spoils anything else.
            if not self._raised or self._verdict.outcome not in WENT_WRONG:
                self._verdict, self._raised = verdict, True
        elif call.when == "call" and not self._raised:
            self._verdict = Verdict("pass")
        return report


def _judge(error: BaseException) -> Verdict:
    if isinstance(error, Unsupported):
        return Verdict("unsupported", str(error))
    if isinstance(error, pytest.skip.Exception | unittest.SkipTest):
        return Verdict("skip", str(error))
    if isinstance(error, OperatorFailure):
        return Verdict("fail", str(error), reproducer=error.reproducer)
    if isinstance(error, Died):  # of a process that the check started
        return Verdict(error.outcome, f"in a fresh process: {explain(error)}")
    if blockers.is_own_fault(error):
        return Verdict("error", _account(error))
    if reason := blockers.obstacle(error):
        return Verdict("unsupported", reason)
    return Verdict("fail", _account(error))


def _account(error: BaseException) -> str:
    """The error first, since its first line stands for the failure in summaries; then where it arose."""
    if isinstance(error, pytest.FixtureLookupError):
        return f"there is no fixture named {error.argname!r}"
    lines = str(error).strip().splitlines()
    if not (lines and isinstance(error, AssertionError | pytest.fail.Exception)):
        lines = [one_line(error), *map(clipped, lines[1:_MOST_LINES])]  # torch lists every dispatch key
    text = "\n".join([clipped("\n".join(lines), _MOST_CHARACTERS), *getattr(error, "__notes__", ())])
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not _HARNESS.search(frame.filename)]
    if len(frames) > _MOST_FRAMES:
        frames[_MOST_FRAMES // 2 : -_MOST_FRAMES // 2] = []
    places = [f"  {frame.filename}:{frame.lineno} in {frame.name}\n    {frame.line}" for frame in frames]
    return "\n".join([text, "", *places])
