"""`--jobs`: checks run side by side, except those that must run alone."""

import itertools

import pytest
from support import FREEZE, assert_one_clear_message

CHECKS = """
import os, pathlib, time
import pytest

@pytest.fixture(autouse=True)
def span(measured):
    measured.update(pid=os.getpid(), began=time.time())
    yield
    measured["ended"] = time.time()

@pytest.mark.parametrize("number", range(2))
@pytest.mark.memory
def test_alone(number):
    time.sleep(0.5)

@pytest.mark.parametrize("number", range(2))
def test_meets_the_other(number, backend):
    pathlib.Path(f"here-{os.getpid()}").touch()
    while len(list(pathlib.Path().glob("here-*"))) < 2:
        time.sleep(0.05)

def test_crashes():
    segfault()

def test_fails():
    assert 1 == 2
"""


def test_checks_share_the_workers_and_those_that_measure_run_alone(project):
    run = project.vet("cpu", project.write("test_jobs.py", FREEZE, CHECKS), "--vet-jobs=2")
    assert sorted(run.outcomes.values()) == ["crash", "fail", *["pass"] * 4]
    assert (run.status, len(run.records("check")), len(run.junit)) == (1, 6, 6)
    spans = {name: check["measured"] for name, check in run.checks.items() if check["measured"]}
    for (name, one), (_, other) in itertools.permutations(spans.items(), 2):
        assert "alone" not in name or one["ended"] <= other["began"] or other["ended"] <= one["began"]


def test_two_devices_are_checked_at_once(project):
    adapter, checks = project.adapter("def device_count(self): return 2"), project.write("test_jobs.py", FREEZE, CHECKS)
    run = project.vet(f"{adapter}:0", f"--backend={adapter}:1", "--vet-jobs=2", checks, "-k", "meets and -0]")
    assert sorted((one["backend"], one["outcome"]) for one in run.records("check")) == [
        ("acme:0", "pass"),
        ("acme:1", "pass"),
    ]


def test_a_device_that_admits_one_process_is_checked_by_one(project):
    adapter = project.adapter(
        "def load(self): self.lock = __import__('filelock').FileLock('card', timeout=0).acquire()"
    )
    checks = project.write("test_many.py", *(f"def test_{number}(): pass" for number in range(6)))
    run = project.vet(adapter, checks, "--vet-jobs=2")
    assert (run.status, list(run.outcomes.values())) == (0, ["pass"] * 6), run.output


@pytest.mark.parametrize(("option", "words"), [("--jobs=0", "1 or more"), ("--jobs=2 --no-isolation", "isolation")])
def test_bad_numbers_are_refused(project, option, words):
    assert_one_clear_message(project.torchvet("check", "--backend=cpu", *option.split()), words)
