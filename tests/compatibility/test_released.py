"""What was public at commit 183ac3b still works, and the files that it stored still open whole.

The folder 183ac3b holds what that commit wrote, and programs written for it. Its files never change.
"""

import json
import shutil
from pathlib import Path

import pytest
from support import ROOT, Project, needs_sim

import torchvet

RELEASE = Path(__file__).with_name("183ac3b")
RESULTS = ("check.jsonl", "bench.jsonl", "doctor.jsonl")


def stored(name, kind):
    lines = (RELEASE / name).read_text(encoding="utf-8").splitlines()
    return [record for record in map(json.loads, lines) if record["type"] == kind]


@pytest.fixture
def user(tmp_path):
    return Project(shutil.copytree(RELEASE, tmp_path / "user"))


@needs_sim
def test_every_public_name_is_still_there(project):
    run = project.python(str(Path(__file__).with_name("surface.py")), env={"NOXFILE": str(ROOT / "noxfile.py")})
    assert run.status == 0, run.output
    today, released = json.loads(run.output), json.loads((RELEASE / "surface.json").read_text(encoding="utf-8"))
    assert {kind: set(names) - set(today[kind]) for kind, names in released.items()} == {
        kind: set() for kind in released
    }


@needs_sim
def test_checks_that_use_its_fixtures_and_markers_give_the_same_outcomes(user):
    run = user.torchvet("check", "--backend=sim", "own_checks.py", "--out=out.jsonl")
    assert run.outcomes == {
        "test_oracle": "pass",
        "test_wrong_answer": "fail",
        "test_autocast[float16]": "pass",
        "test_autocast[bfloat16]": "pass",
        "test_processes": "pass",
        "test_refused": "unsupported",
        "test_lacking": "unsupported",
    }, run.output
    assert (run.status, run.checks["test_oracle"]["measured"]) == (1, {"facts": ["full", "sim", 120.0]})


@pytest.mark.parametrize(
    ("name", "kind", "table"), [("check.jsonl", "check", "checks"), ("bench.jsonl", "bench", "bench")]
)
def test_its_results_load_whole(name, kind, table):
    rows = getattr(torchvet.load_results(RELEASE / name), table).to_dict("records")
    fields = (
        ["id", "outcome", "reproducer", "measured", "seed"] if kind == "check" else ["size", "speedup", "cpu_times"]
    )
    # Of a check that was rerun, the last attempt stands.
    loaded, written = (
        {row[fields[0]]: [row[field] for field in fields] for row in side} for side in (rows, stored(name, kind))
    )
    assert loaded == written


def test_its_results_give_a_report_a_script_and_the_same_rules(user):
    assert user.torchvet("report", *RESULTS, "--out=report").status == 0
    [finding] = stored("doctor.jsonl", "finding")
    assert finding["where"] in (user.folder / "report" / "index.html").read_text(encoding="utf-8")
    assert user.torchvet("repro", "doctor.jsonl", "divergence").output.strip() == finding["reproducer"].strip()
    assert user.torchvet("diff", "check.jsonl", "check.jsonl").status == 0
    assert user.torchvet("rules", "check.jsonl", "bench.jsonl", "--out=new.json").status == 0
    old, new = (json.loads((user.folder / name).read_text(encoding="utf-8")) for name in ("rules.json", "new.json"))
    assert new["devices"] == old["devices"]


def test_its_rules_open(user):
    run = user.torchvet("select", "--rules=rules.json", "--json")
    assert (run.status, '"device": "cpu"' in run.output) == (0, True), run.output


def test_its_adapter_meets_its_baseline(user):
    baseline = user.folder / "baseline.json"
    checks = [name for name in json.loads(baseline.read_text())["backends"]["lazy"] if "operators" not in name]
    run = user.torchvet("check", "--backend=adapter.py", "--baseline=baseline.json", "--out=out.jsonl", *checks)
    assert (run.status, {one["baseline"] for one in run.records("check")}) == (0, {"expected"}), run.output
