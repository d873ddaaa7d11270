"""Reruns in fresh workers, against a baseline with conditions."""

import json
import platform

import pytest
from support import assert_one_clear_message

CHECKS = """
import os, pathlib

def attempt(name):
    with open(name, "a") as file:
        print(os.getpid(), file=file)
    return len(pathlib.Path(name).read_text().split())

def test_known_here(): assert not attempt("known")
def test_broken(): assert not attempt("broken")
def test_flaky(): assert attempt("flaky") > 1, "only at first"
"""


@pytest.fixture(scope="module")
def run(shared_project):
    elsewhere = {"torch": "<2", "outcomes": ["fail"]}
    here = {"torch": ">=2.4", "os": platform.system(), "outcomes": ["fail"]}
    entries = {
        "test_own.py::test_known_here": {"outcomes": ["pass"], "when": [{**elsewhere, "outcomes": ["crash"]}, here]},
        "test_own.py::test_broken": {"outcomes": ["pass"], "when": [elsewhere]},
        "test_own.py::test_flaky": {"outcomes": ["pass"]},
    }
    baseline = shared_project.write("baseline.json", json.dumps({"format": 1, "backends": {"cpu": entries}}))
    checks = shared_project.write("test_own.py", CHECKS)
    options = ("--reruns=1", f"--baseline={baseline}", "--out=out.jsonl", "--junitxml=junit.xml")
    return shared_project.torchvet("check", "--backend=cpu", checks, *options)


def test_only_an_unexpected_result_is_rerun_and_in_a_fresh_worker(run):
    workers = {name: len(set((run.folder / name).read_text().split())) for name in ("known", "broken", "flaky")}
    assert workers == {"known": 1, "broken": 2, "flaky": 2}
    assert [(one["outcome"], one["attempt"], one["baseline"]) for one in run.records("check")] == [
        ("fail", 1, "expected"),
        ("fail", 1, "regressed"),
        ("fail", 2, "regressed"),
        ("fail", 1, "flaky"),
        ("pass", 2, "flaky"),
    ]


def test_a_flake_is_named_and_is_no_pass(run):
    assert (run.status, list(run.junit.values())) == (1, ["skipped", "failure", "failure"])
    assert "Flaky: test_own.py::test_flaky (fail, pass)" in run.output
    assert "fail: only at first" in run.output


@pytest.mark.parametrize(
    ("options", "words"),
    [(["--reruns=1", "--no-isolation"], "needs a fresh worker"), (["--update-for=os"], "--update-baseline")],
)
def test_options_that_cannot_work_are_refused(project, options, words):
    assert_one_clear_message(project.torchvet("check", "--backend=cpu", *options), words)
