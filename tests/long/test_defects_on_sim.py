"""Faults that are planted together, from the worker's symptoms to defects, scripts, baselines and predictions."""

import json

import pytest
from support import Project, needs_sim

pytestmark = needs_sim
FAULTS = (
    "pooling-gradient-is-halved",
    "sort-indices-are-ranks",
    "group-norm-keeps-its-input-on-the-host",
    "legacy-new-raises",
    "bad-shapes-are-accepted",
)
RESNET = "models::test_calls[resnet-training-float32]"
CHECKS = (
    RESNET,
    "operators::test_pairs[max_pool2d]",
    "operators::test_backward[nn.functional.max_pool2d-float32]",
    "training::test_layer_is_right_in_both_passes[pooling]",
    "operators::test_pairs[sort]",
    "operators::test_forward[sort-float32]",
    "operators::test_errors[dot]",
    "leaks::test_no_layer_leaks[normalization-host]",
    "conformance/api/test_constructors.py",
)
JOBS = """
import torch, torchvet
from torch import nn

def job(*layers):
    model = nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), *layers)
    return torchvet.Workload(model, [torch.randn(2, 3, 8, 8)], lambda model, batch: model(batch).mean())

def pooling():
    return job(nn.MaxPool2d(3, 2, 1))
"""


def planted(*faults):
    return {"TORCHVET_SIM_FAULT": ",".join(faults)}


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("defects"))
    assert project.torchvet("check", "--backend=sim", "--out=out.jsonl", *CHECKS, env=planted(*FAULTS)).status == 1
    return project, json.loads(project.torchvet("defects", "out.jsonl", "--json").output)


def test_five_faults_are_five_defects_with_the_silent_wrong_answers_first(checked):
    _, defects = checked
    assert [one["kind"] for one in defects] == ["wrong", "wrong", "leak", "raises", "lenient"]
    assert (defects[0]["title"], defects[0]["models"]) == ("The gradient of max_pool2d is silently wrong", ["resnet"])
    assert defects[0]["checks"] == sorted(CHECKS[:4])


@pytest.mark.parametrize("number", [0, 3])
def test_a_defects_script_fails_only_while_the_defect_stands(checked, number):
    project, defects = checked
    script = project.write("bug.py", defects[number]["script"])
    assert [project.python(script, env=planted(*faults)).status for faults in (FAULTS, ())] == [1, 0]


def test_predict_names_the_defect_and_the_layer(checked):
    project, _ = checked
    project.write("jobs.py", JOBS)
    [training], [inference] = (
        json.loads(project.torchvet("predict", "jobs.py:pooling", "out.jsonl", "--json", f"--mode={mode}").output)
        for mode in ("training", "inference")
    )
    assert (training["verdict"], training["defects"][0]["layer"]) == ("wrong", "1, a MaxPool2d")
    assert (inference["verdict"], inference["defects"]) == ("unknown", [])
    assert "max_pool2d" in project.torchvet("predict", "resnet", "out.jsonl").output
    assert project.torchvet("predict", "jobs.py:absent", "out.jsonl").status == 4


def test_a_second_defect_inside_a_failing_check_fails_the_run(project):
    command = ("check", "--backend=sim", "--baseline=base.json", "training::test_every_layer_is_right[activation]")
    first, second = "gradient-is-one-percent-off", "rarer-kernels-are-one-percent-off"
    assert project.torchvet(*command, "--update-baseline", env=planted(first)).status == 0
    assert project.torchvet(*command, env=planted(first)).status == 0
    run = project.torchvet(*command, env=planted(first, second))
    assert run.status == 1 and "Baseline: new defect" in run.output
