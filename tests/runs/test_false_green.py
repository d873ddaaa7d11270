"""A device that is not what it claims to be gets no pass, and what a worker can make us store is bounded."""

import json
import re
import sys
import time
from contextlib import suppress

import psutil
import pytest
from support import CORE_CHECK, FREEZE, report_of

FALLS_BACK = """
import torch, torchvet

class Acme(torchvet.Backend):
    name = "acme"

    def device(self, index=None):
        return torch.device("acme", 0) if hasattr(torch, "acme") else torch.device("cpu")
"""


@pytest.mark.parametrize(
    "claim", ["def device_name(self, index): return 'Acme GPU 9000'", "def device_kind(self, index): return 'discrete'"]
)
def test_the_cpu_does_not_pass_for_a_card(project, claim):
    run = project.vet(project.write("acme.py", f"{FALLS_BACK}    {claim}"), CORE_CHECK)
    assert (run.status, run.records("check"), run.records("backend")[0]["problem"]) == (1, [], "absent")
    assert "its tensors are on the CPU" in run.output


def test_the_cpu_under_another_name_is_labelled_and_earns_no_tier(project):
    areas = [f"--vet-area={area}" for area in ("device", "tensors", "training")]
    run = project.vet(project.write("acme.py", FALLS_BACK), "--vet-level=quick", "--vet-require-tier=inference", *areas)
    assert [name for name, result in run.junit.items() if result == "failure"] == ["tier_inference_is_earned[acme]"]
    assert "acme (on the CPU)" in run.output and re.search(
        r"inference: not established .*tensors are on the CPU", run.output
    )
    assert "no device was checked" in report_of(project)


def test_a_crash_while_a_failure_is_explained_is_not_lost(project):
    checks = """
    import os, torch

    def test_damages_the_process_once():
        if not os.path.exists("once"):
            open("once", "w").close()
            torch.Tensor.transpose = lambda *_: segfault()
            assert 1 == 2
    """
    assert project.vet("cpu", project.write("test_once.py", FREEZE, checks)).outcomes == {
        "test_damages_the_process_once": "crash"
    }


def test_a_wrong_answer_in_a_new_worker_fails_the_run(project):
    adapter = project.adapter(
        """
        def load(self):
            import os, torch
            if os.path.exists("loaded"):
                torch.Tensor.__add__ = lambda left, right: left * right
            open("loaded", "w").close()
        """
    )
    run = project.vet(adapter, project.write("test_two.py", "def test_a(): pass", "def test_b(): pass"), "--vet-jobs=2")
    assert (run.status, sorted(run.outcomes.values())) == (1, ["fail", "pass"])
    assert "a tiny computation gave" in run.output


FLOODS = """
import os, pytest

def test_floods():
    while True:
        os.write(2, b"driver: retrying\\n" * 4096)

def test_floods_a_watch():
    from torchvet.capabilities import watch_stderr

    with watch_stderr("falls back")():
        test_floods()

def test_long_reason():
    pytest.skip("x" * 2**25)

def test_many_figures(measured):
    measured["figures"] = "x" * 2**25
"""


def test_what_a_worker_makes_us_store_is_bounded(project):
    (temporary := project.folder / "tmp").mkdir()
    options = ["--backend=cpu", "--timeout=2", "--startup-timeout=120", "--out=out.jsonl"]
    checks, on_disk, in_memory = project.write("test_floods.py", FLOODS), 0, 0
    with (project.folder / "log").open("w") as log:
        command = project.start("-m", "torchvet", "check", *options, checks, env={"TMPDIR": str(temporary)}, stdout=log)
        while command.poll() is None:
            with suppress(OSError, psutil.Error):
                in_memory = max(in_memory, psutil.Process(command.pid).memory_info().rss)
                on_disk = max(on_disk, sum(path.stat().st_size for path in temporary.rglob("*")))
            time.sleep(0.1)
    assert on_disk < 2**20 and in_memory < 300 * 2**20
    lines = (project.folder / "out.jsonl").read_text(encoding="utf-8").splitlines()
    records = [one for one in map(json.loads, lines) if one["type"] == "check"]
    assert [one["outcome"] for one in records] == ["timeout", "timeout", "skip", "pass"]
    assert "driver: retrying" in records[0]["message"] and sum(map(len, lines)) < 2**18


@pytest.mark.skipif(sys.platform == "win32", reason="a limit on the size of files stands in for a full disk")
def test_on_a_full_disk_the_run_says_so_fails_and_keeps_what_was_written(project):
    import resource

    checks = project.write("test_many.py", *(f"def test_{number}(): pass" for number in range(200)))
    command = ("check", "--backend=cpu", "--out=out.jsonl", checks)
    limit = {
        "env": {"PYTHONDONTWRITEBYTECODE": "1"},
        "preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000,) * 2),
    }
    run = project.torchvet(*command, **limit)
    assert run.status == 4 and "cannot write out.jsonl" in run.output and "Traceback" not in run.output
    resumed = project.torchvet(*command, "--resume")
    assert (resumed.status, len(resumed.records("check"))) == (0, 200) and "Resumed: " in resumed.output


JOB = """
import torch, torchvet

def loss(model, batch):
    global steps
    steps += 1
    if steps == 30 and batch.device.type == "lazy":
        open("gone", "w").close()
        segfault()
    return model(batch).erfinv().square().mean()

def build():
    global steps
    steps = 0
    return torchvet.Workload(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Softsign()), [torch.randn(2, 4)], loss)
"""
LOSES_ITS_CARD = """
import os, torch._lazy.ts_backend, torchvet

class Acme(torchvet.Backend):
    name, device_type, module = "acme", "lazy", None

    def load(self):
        torch._lazy.ts_backend.init()

    def synchronize(self, *outputs):
        torch._lazy.mark_step(wait=True)
"""


@pytest.mark.parametrize(
    "member",
    [
        "def device_count(self): return 0 if os.path.exists('gone') else 1",
        "def device_name(self, index): return 'B' if os.path.exists('gone') else 'A'",
    ],
    ids=["gone", "swapped"],
)
def test_the_doctor_keeps_its_findings_when_the_device_is_lost(project, member):
    adapter = project.write("acme.py", f"{LOSES_ITS_CARD}    {member}")
    project.write("job.py", FREEZE, JOB)
    run = project.torchvet("doctor", "job.py:build", f"--backend={adapter}", "--slow=100", "--out=out.jsonl")
    assert (run.status, [one["kind"] for one in run.records("finding")]) == (1, ["crash", "fallback"]), run.output
    assert "no new process could use the device" in run.output
    assert (run.records("backend")[0]["available"], run.records("diagnosis")[0]["complete"]) == (True, False)
