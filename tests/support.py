"""Running torchvet as a user does, in child processes."""

import json
import os
import subprocess
import sys
import textwrap
import time
import xml.etree.ElementTree as ElementTree
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import psutil
import pytest
from packaging.version import Version

ROOT = Path(__file__).resolve().parents[1]
CORE_CHECK = "tensors::test_arithmetic_is_right"
_ENVIRONMENT = {
    "PJRT_DEVICE": "CPU",
    "PYTHONUTF8": "1",
    "COLUMNS": "200",
    # Hundreds of children start, side by side: they keep their bytecode, and their idle threads do not spin.
    "PYTHONDONTWRITEBYTECODE": "",
    "OMP_WAIT_POLICY": "passive",
}
# The stand-ins for vendors' packages are built on the simulated device.
STAND_INS = {"PYTHONPATH": str(ROOT / "tests" / "adapters" / "standins")}
needs_sim = pytest.mark.skipif(Version(version("torch")).release < (2, 13), reason="sim needs torch 2.13")

# Hangs in native code with the GIL held. A signal would wake a sleep, but not a mutex that is locked twice.
FREEZE = """
def freeze():
    import ctypes, sys
    if sys.platform == "win32":
        ctypes.PyDLL("kernel32").Sleep(0xFFFFFFFF)
    library, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(128)
    library.pthread_mutex_init(mutex, None)
    library.pthread_mutex_lock(mutex)
    library.pthread_mutex_lock(mutex)

def segfault():
    import faulthandler
    faulthandler._sigsegv()
"""

# An adapter on the CPU, to which a test adds the members that it needs.
ADAPTER = """
import torchvet

class Acme(torchvet.Backend):
    name = "acme"
    device_type = "cpu"
    module = None
"""


@dataclass
class Finished:
    status: int
    output: str
    folder: Path

    def records(self, kind, file="out.jsonl"):
        lines = (self.folder / file).read_text(encoding="utf-8").splitlines()
        return [record for record in map(json.loads, lines) if record["type"] == kind]

    @property
    def checks(self):
        """By the last part of the id."""
        return {record["id"].rpartition("::")[2]: record for record in self.records("check")}

    @property
    def outcomes(self):
        return {name: record["outcome"] for name, record in self.checks.items()}

    @property
    def junit(self):
        """Each test case's name, and `failure`, `error`, `skipped` or `passed`."""
        marks = ("failure", "error", "skipped")
        return {
            case.get("name"): next((child.tag for child in case if child.tag in marks), "passed")
            for case in ElementTree.parse(self.folder / "junit.xml").iter("testcase")
        }


class Project:
    """A user's folder."""

    def __init__(self, folder):
        self.folder = folder
        # For rules and caches, so that no test touches the real ones.
        self.home = folder / ".torchvet"

    def write(self, name, *parts):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(textwrap.dedent(part) for part in parts), encoding="utf-8")
        return name

    def adapter(self, members="", name="acme.py"):
        return self.write(name, FREEZE, ADAPTER + textwrap.indent(textwrap.dedent(members), "    "))

    def start(self, *arguments, env=None, python=sys.executable, **options):
        # Or a child's pytest would take itself for one of xdist's workers.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_XDIST")}
        return subprocess.Popen(
            [python, *arguments],
            cwd=self.folder,
            env={**inherited, **_ENVIRONMENT, "TORCHVET_HOME": str(self.home), **(env or {})},
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            **{"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **options},
        )

    def python(self, *arguments, typed="", **options):
        with self.start(*arguments, **options) as process:
            try:
                output, _ = process.communicate(typed, timeout=400)
            finally:
                process.kill()
        return Finished(process.returncode, output, self.folder)

    def pytest(self, *arguments, **options):
        return self.python("-m", "pytest", *arguments, **options)

    def vet(self, backend, *arguments, **options):
        """`pytest --backend`, with a results file and JUnit XML."""
        return self.pytest("--backend", backend, "--vet-out=out.jsonl", "--junitxml=junit.xml", *arguments, **options)

    def torchvet(self, *arguments, **options):
        return self.python("-m", "torchvet", *arguments, **options)


def install_plugin(project, **entry_points):
    """A distribution in the project's folder, which `python -m` puts on the path."""
    project.write("acme-1.2.dist-info/METADATA", "Metadata-Version: 2.1", "Name: acme", "Version: 1.2")
    project.write(
        "acme-1.2.dist-info/entry_points.txt", *(f"[{group}]\n{lines}" for group, lines in entry_points.items())
    )


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return result


def survivors(processes):
    """Those that are still running, after a moment to end."""

    def running():
        found = []
        for process in processes:
            try:
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
            except psutil.NoSuchProcess:
                pass
        return found

    eventually(lambda: not running(), seconds=10)
    return running()


def assert_one_clear_message(run, *words):
    assert run.status not in (0, 1), run.output
    assert "Traceback" not in run.output
    [message] = [line for line in run.output.splitlines() if line.lower().startswith("error")]
    for word in words:
        assert word in message


def report_of(project):
    assert project.torchvet("report", "out.jsonl", "--out=report", "--format=markdown", "--format=csv").status == 0
    return (project.folder / "report" / "matrix.md").read_text(encoding="utf-8")
