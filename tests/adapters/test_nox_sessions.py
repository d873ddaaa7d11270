import json
import os
import sys
from pathlib import Path

import pytest
from support import ROOT

from torchvet.backend.registry import registered

pytest.importorskip("nox")
NOX = ("-m", "nox", "-f", str(ROOT / "noxfile.py"))


def test_every_adapter_has_a_session(project):
    sessions = {
        entry["session"] for entry in json.loads(project.python(*NOX, "--list", "--json", "-k", "conformance").output)
    }
    assert sessions == {f"conformance-{name}" for name in (*registered(), "rocm", "dml-wine")}


def test_a_session_without_its_backend_records_why_and_fails(project):
    out = project.folder / "out.jsonl"
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    # The real pip would reinstall torchvet into the active environment, which other tests are using.
    project.write("tools/pip.py", "import sys; print('pip was given', sys.argv[1:])")
    env = {"PATH": path, "PYTHONPATH": str(project.folder / "tools")}
    run = project.python(*NOX, "-s", "conformance-musa", "--", f"--vet-out={out}", env=env)
    assert run.status == 1
    assert "musa is unavailable" in run.output
    dependencies, own = [line for line in run.output.splitlines() if line.startswith("pip was given")]
    assert "torch" not in dependencies and "--no-deps" in own
    assert "Traceback" not in run.output
    assert [record["available"] for record in run.records("backend")] == [False]
