"""This project's workflows, and what `torchvet init` writes. None of them has run on GitHub."""

import json
import re
import runpy
import shutil
import subprocess

import pytest
from samples import torchvet
from support import ROOT, STAND_INS, needs_sim

from torchvet.backend.registry import registered

yaml = pytest.importorskip("yaml")
WORKFLOWS = ROOT / ".github" / "workflows"


def jobs_of(path):
    return yaml.safe_load(path.read_text(encoding="utf-8"))["jobs"]


def test_every_backend_has_a_runner_and_its_results_reach_the_report():
    jobs = jobs_of(WORKFLOWS / "matrix.yml")
    matrix = jobs["hosted"]["strategy"]["matrix"]
    hosted = {*matrix["backend"], *(entry["backend"] for entry in matrix["include"])}
    text = (WORKFLOWS / "matrix.yml").read_text(encoding="utf-8")
    self_hosted = set(re.split(", | and ", re.search(r"Any of (.*?)\.", text)[1]))
    assert hosted | self_hosted == {*registered(), "rocm"}
    assert set(re.search(r"for backend in (.*) \$SELF_HOSTED", text)[1].split()) == hosted
    assert all(
        (ROOT / f"reports/baselines/{one['baseline']}.json").is_file() for one in matrix["include"] if "baseline" in one
    )
    assert (jobs["report"]["if"], set(jobs["report"]["needs"])) == ("always()", jobs.keys() - {"report"})
    assert jobs_of(WORKFLOWS / "backend.yml")["vet"]["steps"][-1]["if"] == "always()"


def test_no_job_asks_for_a_retired_runner():
    assert not re.search(
        r"macos-1[0-4]\b|windows-2019|ubuntu-20", (WORKFLOWS / "matrix.yml").read_text(encoding="utf-8")
    )


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on the PATH")
def test_actionlint_accepts_them(tmp_path):
    torchvet("init", "acme", "--out", tmp_path)
    files = [*WORKFLOWS.glob("*.yml"), tmp_path / ".github/workflows/torchvet-acme.yml"]
    run = subprocess.run(["actionlint", *files], cwd=ROOT, capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (0, "")


@needs_sim
def test_the_adapter_from_init_works_as_it_is_for_a_cuda_like_package(project):
    assert torchvet("init", "npu", "--out", project.folder).exit_code == 0
    [found] = json.loads(project.torchvet("devices", "--json", "--backend=torchvet_npu.py:0", env=STAND_INS).output)
    assert (found["backend"], found["available"]) == ("npu", True)


@pytest.mark.parametrize(("name", "identifier"), [("Acme-X2", "acme_x2"), ("None", "none"), ("on", "on")])
def test_init_takes_awkward_names(tmp_path, name, identifier):
    assert torchvet("init", name, "--out", tmp_path).exit_code == 0
    [adapter] = [one for one in runpy.run_path(tmp_path / f"torchvet_{identifier}.py").values() if hasattr(one, "load")]
    assert (adapter.name, adapter.packages) == (name.lower(), (f"torch_{identifier}",))
    steps = jobs_of(tmp_path / f".github/workflows/torchvet-{name.lower()}.yml")["vet"]["steps"]
    assert any(f"--backend torchvet_{identifier}.py" in step.get("run", "") for step in steps)


@pytest.mark.parametrize("name", ["../up", "a b", "9x", "all", "x'; rm", "acme"])
def test_init_refuses_a_bad_name_or_a_file_that_is_there_and_writes_nothing(tmp_path, name):
    (tmp_path / "torchvet_acme.py").write_text("mine")
    run = torchvet("init", name, "--out", tmp_path)
    assert run.exit_code == 4 and ("there is already" if name == "acme" else "cannot name a backend") in run.output
    assert [(path.name, path.read_text()) for path in tmp_path.rglob("*")] == [("torchvet_acme.py", "mine")]
