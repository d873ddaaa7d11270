"""Each way in which a backend can die costs one check, and the run goes on."""

import signal
import sys

import psutil
import pytest
from support import CORE_CHECK, FREEZE, eventually, survivors

from torchvet.runner.check_runner import MOST_DEATHS

DEADLY_CHECKS = """
import os, time
import pytest, torch
from torchvet.checks import tick

class Stuck(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        with open("loader.pid", "w") as file:
            file.write(str(os.getpid()))
        freeze()

@pytest.fixture
def frozen_setup():
    freeze()

@pytest.fixture
def crashing_teardown():
    yield
    segfault()

def test_first(): pass

def test_deadlock():
    "It promises to return."
    freeze()

def test_stuck_loader():
    list(torch.utils.data.DataLoader(Stuck(), num_workers=1))

def test_segfault():
    print("last words")
    segfault()

def test_exit():
    os._exit(0)

def test_blow_up():
    hoard = []
    for _ in range(200):
        hoard.append(torch.ones(2**22))
        tick()
    time.sleep(60)

def test_setup(frozen_setup): pass

def test_teardown(crashing_teardown): pass

def test_slow():
    for _ in range(40):
        time.sleep(0.1)
        tick()

def test_last(): pass
"""
DEATHS = {
    "test_deadlock": ("timeout", "in freeze"),
    "test_stuck_loader": ("timeout", "in test_stuck_loader"),
    "test_segfault": ("crash", "in test_segfault"),
    "test_exit": ("crash", "in test_exit"),
    "test_blow_up": ("crash", "in test_blow_up"),
    "test_setup": ("timeout", "in frozen_setup"),
    "test_teardown": ("crash", "in crashing_teardown"),
}
SURVIVORS = ["test_first", "test_slow", "test_last"]


@pytest.fixture(scope="module")
def deadly_run(shared_project):
    checks = shared_project.write("test_deadly.py", FREEZE, DEADLY_CHECKS)
    return shared_project.vet("cpu", checks, "--vet-timeout=3", "--vet-startup-timeout=120", "--vet-max-memory=1.5GB")


@pytest.mark.parametrize("name", DEATHS)
def test_a_death_gets_its_outcome_and_stack(deadly_run, name):
    outcome, frame = DEATHS[name]
    assert deadly_run.outcomes[name] == outcome
    assert frame in deadly_run.checks[name]["message"]


def test_the_run_goes_on_and_junit_and_the_status_agree(deadly_run):
    assert [name for name, outcome in deadly_run.outcomes.items() if outcome == "pass"] == SURVIVORS
    assert deadly_run.junit == dict.fromkeys(SURVIVORS, "passed") | dict.fromkeys(DEATHS, "failure")
    assert deadly_run.status == deadly_run.records("end")[0]["exit_status"] == 1


@pytest.mark.skipif(sys.platform != "linux", reason="a spawned loader may not have started within the timeout")
def test_a_stuck_loader_worker_shows_its_stack_and_is_gone(deadly_run):
    assert "in __getitem__" in deadly_run.checks["test_stuck_loader"]["message"]
    assert not psutil.pid_exists(int((deadly_run.folder / "loader.pid").read_text()))


def test_a_failure_shows_promise_events_and_rerun_command(deadly_run):
    assert "Promised: It promises to return." in deadly_run.output
    assert "last words" in deadly_run.checks["test_segfault"]["message"]
    assert "over the cap of 1.5 GB" in deadly_run.output
    rerun = (
        "torchvet check --backend cpu --timeout 3 --startup-timeout 120 --max-memory 1.5GB test_deadly.py::test_exit"
    )
    assert f"Rerun:    {rerun}\n" in deadly_run.output


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("freeze()", "timeout while loading"),
        ("def load(self): segfault()", "crash while loading"),
        ("def device_count(self): freeze()", "timeout while loading"),
        ("def load(self): self.hoard = b'x' * 2**29; freeze()", "over the cap of 300 MB"),
    ],
    ids=["import", "load", "discovery", "memory"],
)
def test_a_death_while_loading_makes_the_backend_unavailable(project, source, cause):
    run = project.vet(project.adapter(source), "--vet-startup-timeout=3", "--vet-max-memory=300MB")
    [backend] = run.records("backend")
    assert not backend["available"]
    assert cause in backend["reason"]
    assert 'acme.py", line' in backend["reason"]
    assert (run.status, run.junit) == (1, {"backend_is_available[acme]": "failure"})


@pytest.mark.parametrize(
    ("source", "words"),
    [("segfault()", "crash while collecting"), ("import no_such_module", "No module named 'no_such_module'")],
)
def test_a_failed_collection_fails_the_run(project, source, words):
    run = project.vet("cpu", project.write("test_broken.py", FREEZE, source))
    assert (run.status, run.junit) == (1, {"checks_are_collected[cpu]": "failure"})
    assert words in run.output


def test_a_poisoned_device_gets_a_fresh_worker(project):
    checks = project.write(
        "test_poison.py",
        """
        import os, torch

        def lose(name):
            def lost(*_):
                raise RuntimeError("device lost")
            setattr(torch.Tensor, name, lost)

        def test_plain_failure(measured):
            measured["pid"] = os.getpid()
            assert 1 == 2

        def test_breaks_backward_only(measured):
            measured["pid"] = os.getpid()
            lose("backward")
            raise RuntimeError("illegal address")

        def test_backward():
            torch.ones(1, requires_grad=True).sum().backward()

        def test_poisons_silently():
            lose("cpu")

        def test_copy():
            torch.ones(1).cpu()
        """,
    )
    run = project.vet("cpu", checks)
    assert list(run.outcomes.values()) == ["fail", "fail", "pass", "fail", "pass"]
    assert "the device stopped working" in run.checks["test_poisons_silently"]["message"]
    # A failure that harms nothing costs no restart.
    assert run.checks["test_plain_failure"]["measured"] == run.checks["test_breaks_backward_only"]["measured"]


def test_a_backend_that_dies_on_every_check_ends_the_run_early(project):
    checks = project.write("test_many.py", *(f"def test_{number}(): pass" for number in range(MOST_DEATHS + 3)))
    run = project.vet(project.adapter("def manual_seed(self, seed): segfault()"), checks)
    assert list(run.outcomes.values()) == ["crash"] * MOST_DEATHS + ["notrun"] * 3
    assert run.junit["all_checks_are_run[acme]"] == "failure"
    assert run.status == 1


@pytest.mark.parametrize(
    ("index", "reason"), [(0, "A is gone, and B has taken its place"), (1, "there is no acme:1")], ids=["first", "last"]
)
def test_a_lost_gpu_leaves_the_rest_notrun(project, index, reason):
    adapter = project.adapter(
        """
        names = "B" if __import__("os").path.exists("gone") else "AB"
        def device_count(self): return len(self.names)
        def device_name(self, index): return self.names[index]
        """
    )
    checks = project.write("test_two.py", FREEZE, "def test_a(): open('gone', 'w'); segfault()", "def test_b(): pass")
    run = project.vet(f"{adapter}:{index}", checks)
    assert (run.status, run.outcomes) == (1, {"test_a": "crash", "test_b": "notrun"})
    assert reason in run.checks["test_b"]["message"]


INTERRUPTED_CHECKS = """
import os, subprocess, sys

def test_passes():
    with open("passes.log", "a") as file:
        file.write("ran ")

def test_fails():
    assert 1 == 2

def test_hangs_once():
    if not os.path.exists("frozen"):
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
        open("frozen", "w").close()
        freeze()

def test_after(): pass

def test_unselected(): pass
"""


@pytest.mark.parametrize("how", ["kill", "interrupt"])
def test_a_stopped_run_leaves_no_process_and_can_be_resumed(project, how):
    if how == "interrupt" and sys.platform == "win32":
        pytest.skip("Ctrl-C cannot be sent to one process")
    checks = project.write("test_long.py", FREEZE, INTERRUPTED_CHECKS)
    command = ["-m", "torchvet", "check", "--backend=cpu", "--out=out.jsonl", "-k", "not unselected", checks]
    # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
    heed_interrupts = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)} if how == "interrupt" else {}
    with project.start(*command, **heed_interrupts) as parent:
        assert eventually((project.folder / "frozen").exists)
        family = psutil.Process(parent.pid).children(recursive=True)
        if how == "kill":
            parent.kill()
        else:
            parent.send_signal(signal.SIGINT)
        parent.communicate(timeout=30)
    assert parent.returncode != 0
    assert len(family) >= 2
    assert survivors(family) == []

    report = project.torchvet("report", "out.jsonl", "--out=.")
    assert report.outcomes == {"test_passes": "pass", "test_fails": "fail"}
    assert report.records("end") == []
    assert "**1 pass, 1 fail, 2 notrun**" in (project.folder / "matrix.md").read_text()
    assert "cut short" in (project.folder / "matrix.md").read_text()

    with (project.folder / "out.jsonl").open("a") as file:
        file.write('{"type":"check","ru')
    resumed = project.torchvet("check", "--resume", "--out=out.jsonl", "--junitxml=junit.xml")
    assert [record["outcome"] for record in resumed.records("check")] == ["pass", "fail", "pass", "pass"]
    assert (project.folder / "passes.log").read_text() == "ran "
    assert (resumed.status, resumed.junit["test_fails"], len(resumed.junit)) == (1, "failure", 4)
    project.torchvet("report", "out.jsonl", "--out=.")
    assert "| Run | finished |" in (project.folder / "matrix.md").read_text()


def test_the_parent_imports_no_torch(project):
    project.write(
        "conftest.py",
        """
        import sys

        def pytest_unconfigure():
            print("torch in the parent:", "torch" in sys.modules)
        """,
    )
    run = project.vet("lazy", CORE_CHECK)
    assert run.status == 0
    assert "torch in the parent: False" in run.output
