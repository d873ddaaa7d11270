"""Recorded and generated calls from end to end: a defect that needs several conditions, and its script."""

import pytest
from support import needs_sim

pytestmark = needs_sim

PACKAGE = """
import os
from torchvet import sim

sim.load()
from torchvet.sim import faults

if not os.environ.get("ACME_IS_MENDED"):
    for name in ("half-grouped-convolution-is-wrong", "rotary-halves-lose-their-offset",
                 "long-input-trains-the-padding-row"):
        faults.find(name).plant()
"""
ADAPTER = """
import torchvet

class Acme(torchvet.Backend):
    name = "acme"
    device_type = "sim"

    def load(self):
        import torch_acme
"""
WITHOUT_INT64 = """
    def absent_dtypes(self):
        return {"int64"}
"""
# A view with an offset; a call under autocast; and a gradient.
WRONG = (
    "models::test_calls[llama-decoding-float16]",
    "models::test_calls[mobilenet-training-autocast_float16]",
    "operators::test_pairs[embedding]",
)
RIGHT = "models::test_calls[llama-decoding-float32]"


@pytest.fixture(scope="module")
def run(shared_project):
    shared_project.write("torch_acme.py", PACKAGE)
    shared_project.write("acme.py", ADAPTER)
    return shared_project.vet("acme.py", *WRONG, RIGHT, env={"PYTHONPATH": "."})


def test_only_the_checks_that_meet_the_conditions_fail(run):
    assert {record["id"]: record["outcome"] for record in run.records("check")} == {
        **dict.fromkeys(WRONG, "fail"),
        RIGHT: "pass",
    }


@pytest.mark.parametrize("name", WRONG)
def test_the_script_fails_until_the_defect_is_mended(run, shared_project, name):
    [script] = [record["reproducer"] for record in run.records("check") if record["id"] == name]
    assert len(script) < 6000
    shared_project.write("bug.py", script)
    assert "not close" in shared_project.python("bug.py").output
    assert "did not show" in shared_project.python("bug.py", env={"ACME_IS_MENDED": "1"}).output


def test_a_model_does_not_pass_on_the_calls_that_a_missing_dtype_leaves(project):
    project.write("torch_acme.py", PACKAGE)
    project.write("acme.py", ADAPTER + WITHOUT_INT64)
    [record] = project.vet("acme.py", RIGHT, env={"PYTHONPATH": "."}).records("check")
    assert (record["outcome"], record["message"]) == ("unsupported", "the backend has no int64")
