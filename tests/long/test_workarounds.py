"""A call that meets a defect takes the cheapest route that is right, and all others stay on the device."""

import re
from pathlib import Path

import pytest
from support import needs_sim

pytestmark = needs_sim
BY_HAND = ["nn.ELU", "torch.tanh", "aten::sigmoid", "Tensor.cumsum", "sin_", "aten.mm.default", "BatchNorm1d"]
FAULT = {"TORCHVET_SIM_FAULT": "gradient-is-one-percent-off"}
SOFTPLUS = """
import torch
x = torch.zeros(1, device="cuda", requires_grad=True)
torch.nn.functional.softplus(x).backward()
print("gradient", x.grad.item(), x.grad.device.type)
"""


@pytest.fixture(scope="module")
def output(shared_project):
    run = shared_project.python(Path(__file__).with_name("rerouted.py"), *BY_HAND)
    assert run.status == 0, run.output
    return run.output


def test_gradients_statistics_views_and_random_numbers_are_the_cpus(output):
    assert re.findall(r"(.*) agrees: (\w+)", output) == [("plain", "False"), ("rerouted", "True"), ("by hand", "True")]


def test_each_takes_the_cheapest_route_that_is_right(output):
    assert dict(re.findall(r"of (\w+) ran (.*?), in .* is wrong", output)) == {
        "tanh": "on contiguous copies",
        "sigmoid": "in float32",
        **dict.fromkeys(("elu", "lstm", "gru", "linear"), "as simpler operators"),
        **dict.fromkeys(("batch_norm", "cumsum", "mul", "sin"), "on the CPU"),
    }


def test_only_the_calls_that_meet_the_condition_are_rerouted(output):
    assert "1 call of linear ran" in output and "1 call of tanh ran" in output and "1 call of mul ran" in output


def test_the_defects_come_from_results_and_from_the_saved_rules(project):
    script, execute = project.write("train.py", SOFTPLUS), ["exec", "--backend", "sim"]
    assert "gradient 0.5 sim" not in project.torchvet(*execute, script, env=FAULT).output
    project.vet("sim", "-k", "test_backward and softplus", env=FAULT)
    run = project.torchvet(*execute, "--results", "out.jsonl", script, env=FAULT)
    assert "gradient 0.5 sim" in run.output and "1 call of softplus ran on the CPU" in run.output
    assert project.torchvet("rules", "out.jsonl").status == 0
    assert "gradient 0.5 sim" in project.torchvet(*execute, script, env=FAULT).output
