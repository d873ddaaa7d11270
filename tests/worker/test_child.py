"""The supervisor by itself, on real children that need neither torch nor pytest."""

import os
import sys
import time

import psutil
import pytest
from support import FREEZE, eventually, survivors

from torchvet.errors import TorchvetError
from torchvet.worker.limits import Limits, parse_size
from torchvet.worker.supervisor import Child, Died

MB = 2**20

JOBS = """
import multiprocessing, os, subprocess, sys, time
from torchvet.worker.link import tick

def serve(link, request):
    time.sleep(request["cold_start"])
    link.send({"pid": os.getpid()})
    while order := link.receive():
        link.send({"result": globals()[order["job"]](link)})

def echo(link):
    print("to stdout")
    os.write(1, b"\\xff raw bytes\\n")
    return sys.stdin.read()

def exit_quietly(link):
    os._exit(0)

def deadlock(link):
    freeze()

def crash(link):
    segfault()

def spin(link):
    while True:
        pass

def work_slowly(link):
    for _ in range(20):
        time.sleep(0.1)
        tick()
    return "done"

def work_forever(link):
    while True:
        work_slowly(link)

def blow_up(link):
    hoard = [b"x" * 2**22 for _ in range(100)]
    time.sleep(60)

def hoard_in_a_descendant(link):
    subprocess.run([sys.executable, "-c", "import time; hoard = b'x' * 400 * 2**20; time.sleep(60)"])

def share_pages(link):
    hoard = b"x" * 100 * 2**20
    for _ in range(3):
        if os.fork() == 0:
            time.sleep(60)
            os._exit(0)
    work_slowly(link)
    return len(hoard)

def stuck_helper():
    open("helper-started", "w").close()
    freeze()

def wait_for_spawned_helper(link):
    helper = multiprocessing.get_context("spawn").Process(target=stuck_helper)
    helper.start()
    while not os.path.exists("helper-started"):
        time.sleep(0.05)
        tick()
    helper.join()

def leave_an_orphan(link):
    sleeper = "[sys.executable, '-c', 'import time; time.sleep(60)']"
    options = f"start_new_session={sys.platform == 'linux'}, stdout=subprocess.DEVNULL"
    start = f"import subprocess, sys; print(subprocess.Popen({sleeper}, {options}).pid)"
    return int(subprocess.run([sys.executable, "-c", start], stdout=subprocess.PIPE).stdout)

def hang_at_exit(link):
    import atexit
    atexit.register(freeze)
"""


@pytest.fixture
def start(project, monkeypatch):
    project.write("jobs.py", FREEZE, JOBS)
    monkeypatch.syspath_prepend(project.folder)
    monkeypatch.chdir(project.folder)
    children = []

    def start(timeout=30, max_memory=2000 * MB, cold_start=0):
        child = Child("jobs:serve", {"cold_start": cold_start}, Limits(timeout, 60, max_memory), {})
        children.append(child)
        child.process = psutil.Process(child.receive()["pid"])
        return child

    yield start
    for child in children:
        child.kill()


def ask(child, job):
    child.send({"job": job})
    return child.receive()["result"]


def death_of(child, job):
    with pytest.raises(Died) as caught:
        ask(child, job)
    assert survivors([child.process]) == []
    return caught.value


def test_printing_and_reading_do_not_disturb_the_link(start):
    child = start()
    assert ask(child, "echo") == ""
    assert child.take_output().splitlines() == ["to stdout", "\ufffd raw bytes"]
    assert child.take_output() == ""


@pytest.mark.parametrize(
    ("job", "outcome", "cause"),
    [
        ("deadlock", "timeout", "no progress for 1 s"),
        ("spin", "timeout", "no progress for 1 s"),
        ("crash", "crash", "the process"),
        ("exit_quietly", "crash", "exited with status 0"),
    ],
)
def test_a_death_is_named_and_has_a_stack(start, job, outcome, cause):
    death = death_of(start(timeout=1), job)
    assert death.outcome == outcome
    assert cause in death.cause
    assert f"in {job}" in death.stacks


def test_slow_is_not_frozen(start):
    assert ask(start(timeout=1), "work_slowly") == "done"


def test_endless_progress_meets_the_ceiling(start):
    death = death_of(start(timeout=0.5), "work_forever")
    assert (death.outcome, death.cause) == ("timeout", "still making progress, but over the ceiling of 5 s")


def test_a_cold_start_has_its_own_allowance(start):
    assert ask(start(timeout=1, cold_start=2), "echo") == ""


@pytest.mark.parametrize("job", ["blow_up", "hoard_in_a_descendant"])
def test_the_memory_cap_covers_the_whole_tree(start, job):
    death = death_of(start(max_memory=200 * MB), job)
    assert death.outcome == "crash"
    assert "over the cap of 200 MB" in death.cause
    assert f"in {job}" in death.stacks


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork, and a reading of shared pages")
def test_shared_pages_count_once(start):
    assert ask(start(max_memory=200 * MB), "share_pages") == 100 * MB


def test_a_spawned_helper_shows_its_stack_too(start):
    death = death_of(start(timeout=2), "wait_for_spawned_helper")
    assert "in wait_for_spawned_helper" in death.stacks
    if sys.platform != "win32":  # there a helper that holds the GIL cannot answer
        assert "in stuck_helper" in death.stacks


@pytest.mark.parametrize("end", ["close", "crash"])
def test_an_orphaned_descendant_ends_with_the_child(start, end):
    child = start()
    orphan = psutil.Process(ask(child, "leave_an_orphan"))
    if end == "close":
        child.close()
    else:
        death_of(child, "crash")
    assert survivors([orphan]) == []


def test_a_hang_at_exit_is_a_timeout(start):
    child = start(timeout=1)
    ask(child, "hang_at_exit")
    with pytest.raises(Died, match="no progress"):
        child.await_exit()


def test_a_killed_parent_leaves_no_frozen_child(project):
    project.write("jobs.py", FREEZE, JOBS)
    parent = project.write(
        "parent.py",
        """
        from torchvet.worker.supervisor import Child
        from torchvet.worker.limits import Limits

        child = Child("jobs:serve", {"cold_start": 0}, Limits(60, 60, 2**32), {})
        print(child.receive()["pid"], flush=True)
        child.send({"job": "leave_an_orphan"})
        print(child.receive()["result"], flush=True)
        child.send({"job": "deadlock"})
        child.receive()
        """,
    )
    (temporary := project.folder / "tmp").mkdir()
    with project.start(parent, env={"TMPDIR": str(temporary)}) as process:
        family = [psutil.Process(int(process.stdout.readline())) for _ in range(2)]
        time.sleep(0.3)
        family += psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert survivors(family) == []
    if os.name == "posix":
        assert eventually(lambda: not list(temporary.iterdir()), seconds=5)


def test_the_timeout_scales_the_other_allowances():
    limits = Limits.of(timeout=30)
    assert (limits.timeout, limits.startup_timeout, limits.ceiling) == (30, 150, 300)
    assert 0 < limits.max_memory < psutil.virtual_memory().total


def test_sizes_are_read_as_people_write_them():
    assert {parse_size(text) for text in ("1.5GB", "1.5 gib", "1536M", " 1536 MB ")} == {1536 * MB}
    for text in ("2", "lots", "-1GB", "0MB", "1,5GB"):
        with pytest.raises(TorchvetError, match="not a memory size"):
            parse_size(text)
