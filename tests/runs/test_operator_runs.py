"""Operator checks from end to end, on a vendor's package with planted defects."""

import pytest
from support import CORE_CHECK, assert_one_clear_message, needs_sim

from torchvet.results.commands import command_line
from torchvet.results.paths import from_home

pytestmark = needs_sim

PACKAGE = """
import os
from torchvet import sim

sim.load()
from torchvet.sim import faults
from torchvet.sim.faults import kit

kit.fall_back("tan")
if not os.environ.get("ACME_IS_MENDED"):
    for name in ("one-size-is-wrong", "kernel-ignores-offset", "gradient-is-one-percent-off", "empty-input-aborts",
                 "kernel-uses-its-input-as-scratch", "rate-is-taken-for-scale", "bad-shapes-are-accepted"):
        faults.find(name).plant()
"""
ADAPTER = """
import torchvet
from torchvet.capabilities import watch_warnings

class Acme(torchvet.Backend):
    name = "acme"
    device_type = "sim"

    def load(self):
        import torch_acme

    def fallback_watch(self):
        return watch_warnings("will fall back")
"""
# Says of each script whether it failed. One process serves them all, since a start costs seconds.
RUN_SCRIPTS = """
import runpy, sys
for path in sys.argv[1:]:
    try:
        runpy.run_path(path)
    except (AssertionError, SystemExit):
        print("script failed", flush=True)
    else:
        print("script passed", flush=True)
"""
DEFECTS = {
    "test_forward[atan-float32]": "fail",
    "test_forward[flip-float32]": "fail",
    "test_forward[kthvalue-float32]": "fail",
    "test_forward[exponential-float32]": "fail",
    "test_backward[nn.functional.softplus-float32]": "fail",
    "test_errors[dot]": "fail",
    "test_forward[sinh-float32]": "crash",
}
SOUND = {
    "test_forward[nn.functional.softplus-float32]": "pass",
    "test_forward[tan-float32]": "pass",
    "test_forward[to_sparse-float32]": "unsupported",
    "test_non_finite[long-float32]": "skip",
}
WITHOUT_OPINFO = """
import sys

def test_opinfo_is_not_imported():
    assert "torch.testing._internal.common_methods_invocations" not in sys.modules
"""


@pytest.fixture(scope="module")
def run(shared_project):
    shared_project.write("torch_acme.py", PACKAGE)
    checks = [f"operators::{name}" for name in DEFECTS | SOUND]
    others = [CORE_CHECK, shared_project.write("test_own.py", WITHOUT_OPINFO)]
    return shared_project.vet(shared_project.write("acme.py", ADAPTER), *checks, *others, env={"PYTHONPATH": "."})


def test_each_defect_costs_its_own_check(run):
    others = {"test_arithmetic_is_right": "pass", "test_opinfo_is_not_imported": "pass"}
    assert run.outcomes == DEFECTS | SOUND | others, run.output


def test_a_record_says_where_it_ran_how_far_off_it_was_and_what_was_left_out(run):
    on_device, by_fallback, _, skipped = (run.checks[name] for name in SOUND)
    assert on_device["measured"]["placement"] == "device"
    assert 0 < on_device["measured"]["error"] < 1e-6
    assert by_fallback["measured"]["placement"] == "fallback"
    assert "into an integer is undefined" in skipped["message"]


def test_scripts_fail_while_the_defect_stands_and_no_longer(run, shared_project):
    scripts = [run.checks[name]["reproducer"] for name in DEFECTS]
    assert all("import torch_acme" in script and "import torchvet" not in script for script in scripts)
    paths = [shared_project.write(f"script{place}.py", script) for place, script in enumerate(scripts)]
    broken = shared_project.python("-c", RUN_SCRIPTS, *paths)
    assert broken.output.count("script failed") == len(scripts) - 1, broken.output
    assert broken.status != 0 and "script passed" not in broken.output  # the last one aborts
    mended = shared_project.python("-c", RUN_SCRIPTS, *paths, env={"ACME_IS_MENDED": "1"})
    assert mended.output.count("script passed") == len(scripts), mended.output


def test_a_script_is_shrunk_to_what_the_defect_needs(run):
    assert "atan(float32[1025])" in run.checks["test_forward[atan-float32]"]["reproducer"]
    assert "softplus(float32[1]" in run.checks["test_backward[nn.functional.softplus-float32]"]["reproducer"]


def test_repro_prints_the_script_with_its_environment(run, shared_project):
    printed = shared_project.torchvet("repro", "out.jsonl", "operators::test_errors[dot]")
    assert printed.output == run.checks["test_errors[dot]"]["reproducer"]
    assert "# Environment: torch 2." in printed.output


def test_repro_of_another_area_prints_source_command_and_environment(run, shared_project):
    printed = shared_project.torchvet("repro", "out.jsonl", CORE_CHECK).output
    assert "def test_arithmetic_is_right(" in printed and "# Environment: torch 2." in printed
    adapter = from_home((shared_project.folder / "acme.py").resolve())
    assert f"# Rerun: {command_line(['torchvet', 'check', '--backend', adapter, CORE_CHECK])}\n" in printed
    compile(printed, "printed", "exec")


def test_repro_names_the_nearest_check(run, shared_project):
    printed = shared_project.torchvet("repro", "out.jsonl", "operators::test_errors[dto]")
    assert_one_clear_message(printed, "Did you mean operators::test_errors[dot]?")


def test_shards_together_are_the_whole_selection(run, shared_project):
    """The second runs in pytest's own process, where cases are made in another way."""
    options = ["check", "--backend=cpu", "-k", "test_out and (fft.fft2 or fft.ifft2 or fft.rfft2 or fft.hfft2)"]
    one = shared_project.torchvet(*options, "--shard=1/2", "--out=one.jsonl")
    two = shared_project.torchvet(*options, "--shard=2/2", "--out=two.jsonl", "--no-isolation")
    assert (one.status, two.status) == (0, 0), one.output + two.output
    ran = [record["id"] for file in ("one.jsonl", "two.jsonl") for record in one.records("check", file)]
    assert sorted(ran) == [f"operators::test_out[fft.{name}fft2-float32]" for name in ("", "h", "i", "r")]


def test_a_run_of_another_area_does_not_list_opinfo(project):
    assert project.vet("cpu", "-m", "rng", "--collect-only").status == 0
    assert not list(project.home.glob("opinfo*"))
