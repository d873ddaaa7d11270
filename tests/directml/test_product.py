"""The commands on the real torch-directml: on Windows, or by `nox -s wine -- -m pytest tests/directml`."""

import json

import pytest
from support import CORE_CHECK

from torchvet.backend.description import is_wine

torch_directml = pytest.importorskip("torch_directml")

JOB = """
import torch, torchvet

kept = []

def build(leaks=False):
    model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.Tanh(), torch.nn.Linear(32, 4))

    def loss(model, batch):
        outputs = model(batch[0])
        if leaks:
            kept.append(outputs.detach().repeat(8, 512))  # 1 MB on the device
        return torch.nn.functional.cross_entropy(outputs, batch[1])

    batches = [(torch.randn(16, 32), torch.randint(4, (16,))) for _ in range(4)]
    return torchvet.Workload(model, batches, loss, lambda parameters: torch.optim.SGD(parameters, 0.01))

def healthy():
    return build()

def leaky():
    return build(leaks=True)
"""


def doctor(project, job):
    project.write("job.py", JOB)
    # A driver that compiles its shaders in software starts slowly.
    run = project.torchvet("doctor", f"job.py:{job}", "--backend=dml", "--slow=60", "--out=out.jsonl")
    print(run.output)
    return run


def test_the_doctor_finds_nothing_in_a_healthy_job(project):
    run = doctor(project, "healthy")
    assert (run.status, run.records("finding")) == (0, []), run.output


def test_the_doctor_finds_a_leak_of_device_memory_and_names_its_gauge(project):
    [leak] = doctor(project, "leaky").records("finding")
    assert (leak["kind"], leak["cause"], leak["measured"]["place"]) == ("leak", "job", "device")
    assert leak["measured"]["bytes_per_step"] > 2**19
    assert "kept gains" in leak["evidence"]
    assert ("shared pages" if is_wine() else "GPU Process Memory") in leak["evidence"]


def test_autocast_does_not_work_although_the_package_lists_a_dtype():
    import torch

    device = torch_directml.device()
    assert torch.privateuseone.get_amp_supported_dtype() == [torch.float16]
    square = torch.ones(2, 2).to(device)
    with torch.autocast(device.type, torch.float16), pytest.raises(NotImplementedError, match="AutocastPrivateUse1"):
        square @ square


@pytest.mark.skipif(not is_wine(), reason="on Windows the timings do make rules")
def test_timings_under_wine_are_labelled_and_auto_never_acts_on_them(project):
    check = project.torchvet("check", "--backend=dml", CORE_CHECK, "--out=check.jsonl")
    bench = project.torchvet("bench", "--backend=dml", "--workload=mlp", "--sizes=1", "--out=out.jsonl")
    rules = project.torchvet("rules", "check.jsonl", "out.jsonl")
    assert [record["failure"] for record in bench.records("bench")] == [None]
    assert all("under Wine, in software" in run.output for run in (check, bench, rules))
    [saved] = project.home.glob("rules-*.json")
    assert [device["rules"] for device in json.loads(saved.read_text())["devices"]] == [[]]
    script = "import torchvet; print(*(torchvet.select_device(name).device for name in ('auto', 'dml')))"
    assert project.python("-c", script).output.splitlines()[-1] == "cpu privateuseone:0"
