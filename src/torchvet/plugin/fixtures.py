"""The fixtures of checks, and the requirements that are enforced before one starts."""

from __future__ import annotations

from typing import Any

import pytest
import torch

from torchvet.backend.contract import CAPABILITIES, Backend
from torchvet.backend.registry import Spec
from torchvet.calls.call import dtype_name
from torchvet.checks import unsupported
from torchvet.oracle.assertions import Oracle
from torchvet.oracle.judge import OwnFault
from torchvet.results.cases import AREA, Case, case_of
from torchvet.testing.operators.examiner import Examiner, Order
from torchvet.testing.processes import FreshProcess, Ranks
from torchvet.worker.limits import Limits

MEASURED = pytest.StashKey[dict[str, Any]]()
ORDER = pytest.StashKey[Order]()


class Fixtures:
    def __init__(self, backend: Backend, spec: Spec, limits: Limits) -> None:
        self._backend = backend
        self._limits = limits
        self._oracle = Oracle(backend)
        self._examiner = Examiner(backend, spec, lambda: self._oracle.precision)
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
    def measured(self, request: pytest.FixtureRequest) -> dict[str, Any]:
        """Figures put here go into the check's record."""
        figures: dict[str, Any] = request.node.stash.setdefault(MEASURED, {})
        return figures

    @pytest.fixture
    def examiner(self, request: pytest.FixtureRequest, measured: dict[str, Any]) -> Examiner:
        """Judges calls of single operators. For the suite's own use."""
        self._examiner.begin(request.node.stash[ORDER], measured)
        return self._examiner

    @pytest.fixture
    def case(self, request: pytest.FixtureRequest) -> Case | None:
        """The OpInfo entry, form and dtype that a template is run for. For the suite's own use."""
        return case_of(f"{AREA}::{request.node.name}")
