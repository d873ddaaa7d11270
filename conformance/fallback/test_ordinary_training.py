"""Whether the operators of ordinary training stay on the device."""

from functools import partial

import pytest

from torchvet.checks import requires, unsupported
from torchvet.testing.fallback_workloads import WORKLOADS
from torchvet.testing.fallbacks import seen_by_profiler, survey
from torchvet.worker.supervisor import Died

NEEDS = {"mixed_precision": requires("autocast")}


@requires("fallback_watch")
@pytest.mark.parametrize("workload", [pytest.param(name, marks=NEEDS.get(name, ())) for name in WORKLOADS])
def test_no_operator_falls_back(fresh_process, measured, workload):
    """The backend announces no fallback to the CPU in this piece of ordinary training."""
    operators = measured["operators"] = survey.announced(fresh_process, workload)
    assert not operators, f"ran on the CPU: {', '.join(operators)}"


def test_no_fallback_is_silent(backend, device, fresh_process, measured):
    """Where the profiler shows ordinary training taking an operator to the CPU, the backend announces a fallback."""
    if device.type == "cpu":
        pytest.skip("the device is the CPU")
    silent, watched = set(), []
    for workload in WORKLOADS:
        try:
            seen = seen_by_profiler(partial(WORKLOADS[workload], backend))
            announced = survey.announced(fresh_process, workload) if seen and backend.fallback_watch() else []
            silent.update(name for name in seen if not is_covered(name, announced))
            watched.append(workload)
        except Died:
            raise
        except Exception:
            continue  # a workload that cannot run at all is another check's failure
    if not set(watched) - set(NEEDS):
        unsupported("blocked by the operators of ordinary training: no piece of it runs")
    operators = measured["operators"] = sorted(silent)
    assert not operators, f"ran on the CPU without a word: {', '.join(operators)}"


def is_covered(operator, announcements):
    """An announcement may name another form of the operator, such as `aten::add.out` for `aten::add_`, or none."""

    def stem(name):
        return name.partition(".")[0].rstrip("_")

    return any("::" not in one or stem(one) == stem(operator) for one in announcements)
