"""Runs against a baseline."""

import json

from support import CORE_CHECK, FREEZE

CHECKS = """
import json
from torchvet.checks import unsupported

def act(name):
    what = json.load(open("behaviour.json"))[name]
    if what == "crash":
        segfault()
    if what == "unsupported":
        unsupported("gone")
    assert what == "pass", "a known defect"

def test_a(): act("a")
def test_b(): act("b")
def test_c(): act("c")
def test_d(): act("d")
"""


def test_only_a_difference_from_the_baseline_fails_the_run(project):
    checks = project.write("test_own.py", FREEZE, CHECKS)

    def run(behaviour, *options):
        project.write("behaviour.json", json.dumps(dict(zip("abcd", behaviour.split(), strict=True))))
        return project.vet("cpu", checks, "--vet-baseline=baseline.json", *options)

    assert run("pass fail fail pass", "--vet-update-baseline").status == 0
    written = json.loads((project.folder / "baseline.json").read_text())["backends"]["cpu"]
    assert written["test_own.py::test_b"] == {
        "outcomes": ["fail"],
        "seen": "a known defect",
        "defects": ["wrong: a known defect"],
    }

    same = run("pass fail fail pass")
    assert (same.status, list(same.junit.values())) == (0, ["passed", "skipped", "skipped", "passed"])
    assert same.outcomes["test_b"] == "fail"

    changed = run("unsupported crash pass pass")
    assert [record["baseline"] for record in changed.checks.values()] == [
        "regressed",
        "regressed",
        "improved",
        "expected",
    ]
    assert (changed.status, list(changed.junit.values())) == (1, ["failure", "failure", "failure", "passed"])
    assert "Baseline: regressed; it expects fail (a known defect)" in changed.output


def test_a_check_that_the_suite_has_lost_is_missing_but_one_left_out_is_not(project):
    listed = [CORE_CHECK, "tensors::test_matmul_is_right", "tensors::test_renamed"]
    baseline = {"format": 1, "backends": {"cpu": {name: {"outcomes": ["pass"]} for name in listed}}}
    run = project.vet("cpu", CORE_CHECK, "--vet-baseline", project.write("baseline.json", json.dumps(baseline)))
    assert (run.status, run.junit["baseline_checks_exist[cpu]"]) == (1, "failure")
    assert "tensors::test_renamed" in run.output
    assert "test_matmul_is_right" not in run.output
