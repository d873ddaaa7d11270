"""The calls that real architectures make, with their own strides and offsets. docs/models.md lists the models."""

import pytest

from torchvet.checks import requires, unsupported
from torchvet.results.cases import recorded_cases
from torchvet.testing import recorded


def with_needs(case):
    _, mode, precision = case.split("-")
    needs = [precision.removeprefix("autocast_"), *["autocast"] * precision.startswith("autocast")]
    needs += ["grad_scaler"] * (precision == "autocast_float16" and not mode.endswith("inference"))
    return pytest.param(case, marks=requires(*needs))


@pytest.mark.parametrize("scenario", [with_needs(case) for case in recorded_cases()])
def test_calls(examiner, backend, scenario):
    """Each call that the model makes in this mode and precision gives the CPU's results, and its gradients."""
    calls = recorded.calls_of(scenario)
    if lacking := {call.autocast for call in calls if call.autocast} - set(backend.autocast_dtypes()):
        unsupported(f"the backend has no autocast to {str(lacking.pop()).removeprefix('torch.')}")
    examiner.examine(calls, needs_all=True)
