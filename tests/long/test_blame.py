"""What goes wrong around a check is blamed on the backend only if it is the backend's doing."""

import json

import pytest
from support import assert_one_clear_message, install_plugin

CHECKS = """
import os, pytest
from torchvet.errors import OwnFault
from torchvet.testing.subcases import check_each
from torchvet.worker import cpu_reference

def stumble(backend):
    raise OwnFault("ours")

def test_own_fault_in_a_fresh_process(fresh_process):
    fresh_process(stumble)

def test_the_cpu_reference_dies():
    cpu_reference._in_the_clean_process(os.abort, ())

def test_a_skip_after_a_failure():
    check_each({"first": pytest.fail, "second": pytest.skip}, lambda end: end("said"))
"""


def test_own_faults_are_errors_and_a_skip_hides_no_failure(project):
    run = project.vet("cpu", project.write("test_own.py", CHECKS))
    assert list(run.outcomes.values()) == ["error", "error", "fail"], run.output
    assert "ours" in run.checks["test_own_fault_in_a_fresh_process"]["message"]


def test_an_installed_backend_whose_library_does_not_load_is_broken(project):
    install_plugin(project)
    adapter = project.adapter(
        """
        packages = ("acme",)
        def load(self): raise OSError("libacme.so: version `GLIBC_2.38' not found")
        """
    )
    [found] = json.loads(project.torchvet("devices", "--json", f"--backend={adapter}").output)
    assert found["problem"] == "broken"


@pytest.mark.parametrize("gate", ["--vet-require-tier=training", "--vet-baseline=absent.json"])
def test_a_gate_is_not_ignored_in_a_run_of_benchmarks(project, gate):
    assert_one_clear_message(project.pytest("--backend=cpu", "--benchmark-only", gate), "--benchmark-only runs none")


SLOW_REFERENCE = """
import time
from torchvet.worker import cpu_reference, limits

def test_a_reference_that_is_slower_than_the_default_timeout(monkeypatch):
    monkeypatch.setattr(limits, "DEFAULT_TIMEOUT", 0.2)
    assert cpu_reference._in_the_clean_process(time.sleep, (2,)) is None
    assert cpu_reference._clean_process.limits.timeout == 300
"""


def test_the_cpu_reference_has_the_time_that_the_user_allows(project):
    run = project.vet("cpu", project.write("test_own.py", SLOW_REFERENCE), "--vet-timeout=300")
    assert list(run.outcomes.values()) == ["pass"], run.output
