"""A compiled backend whose module has nothing, and which offers its runtime through `torch.accelerator`."""

import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import needs_sim

pytestmark = [needs_sim, pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="needs g++")]

ADAPTER = """
import torchvet

class Acme(torchvet.Backend):
    name = "acme"

    def load(self):
        import pathlib, types, torch

        torch.ops.load_library(str(pathlib.Path(__file__).with_name("backend.so")))
        torch.utils.rename_privateuse1_backend("acme")
        module = types.ModuleType("acme")
        module.device_count, module.is_available = lambda: 2, lambda: True
        torch._register_device_module("acme", module)
"""
CHECKS = (
    "device::test_unindexed_device_is_the_current_one",
    "device::test_device_contexts_nest_and_restore",
    "streams::test_a_stream_context_selects_and_restores",
    "streams::test_each_thread_has_its_own_current_stream",
    "streams::test_each_device_has_its_own_current_stream",
    "streams::test_an_event_is_complete_after_a_synchronize",
    "streams::test_elapsed_time_is_never_negative",
    "memory::test_allocated_follows_live_tensors[large]",
    "memory::test_the_peak_remembers_until_it_is_reset",
    "leaks::test_moving_models_does_not_leak[device]",
)


def test_its_streams_events_counters_and_current_device_are_found_and_checked(project):
    torch = Path(find_spec("torch").origin).parent
    source = Path(__file__).with_name("generic_backend.cpp")
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{torch}/include", f"-L{torch}/lib", "-lc10", "-ltorch_cpu"]
    subprocess.run(["g++", source, "-o", project.folder / "backend.so", *flags], check=True)
    run = project.vet(project.write("acme.py", ADAPTER), *CHECKS)
    claimed = set(run.records("backend")[0]["capabilities"])
    assert claimed == {"cache_release", "current_device", "events", "float64", "memory_stats", "streams"}
    assert list(run.outcomes.values()) == ["pass"] * len(CHECKS), run.output
