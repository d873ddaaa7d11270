"""The simulated device. Registering it is for the life of a process, so it runs only in children.

Each file in scenarios/ is run by one child, and each `check_` function in it is reported as a test here.
"""

import ast
import json
import os
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from support import needs_sim

pytestmark = needs_sim

HERE = Path(__file__).parent
# The profile of each child, and the scenarios that it runs. The kit's come last, since they break the device.
CHILDREN = {
    "exact": ("devices", "tensors", "ordering", "allocation", "training", "kit_seams"),
    "gpu": ("gpu_profile",),
    "dml": ("dml_profile",),
}
LOAD = "import torch, torchvet; backend = torchvet.get_backend('sim')\n"


def run_python(*args: str, **variables: str) -> subprocess.CompletedProcess[str]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TORCHVET_SIM_")}
    command = [sys.executable, *args]
    return subprocess.run(command, env=environment | variables, capture_output=True, text=True, timeout=300)


@cache
def run_child(profile: str) -> tuple[dict[str, str], subprocess.CompletedProcess[str]]:
    done = run_python(str(HERE / "scenarios" / "run.py"), *CHILDREN[profile], TORCHVET_SIM_PROFILE=profile)
    return dict(json.loads(line) for line in done.stdout.splitlines()), done


def checks() -> list[tuple[str, str]]:
    return [
        (profile, f"{scenario}.{node.name}")
        for profile, scenarios in CHILDREN.items()
        for scenario in scenarios
        for node in ast.parse((HERE / "scenarios" / f"{scenario}.py").read_text()).body
        if isinstance(node, ast.FunctionDef) and node.name.startswith("check_")
    ]


@pytest.mark.parametrize(("profile", "check"), checks())
def test_scenario(profile: str, check: str) -> None:
    errors, done = run_child(profile)
    assert check in errors, f"the child ended first, with status {done.returncode}:\n{done.stderr}"
    if errors[check]:
        pytest.fail(errors[check], pytrace=False)


@pytest.mark.parametrize("profile", CHILDREN)
def test_the_process_exits_cleanly(profile: str) -> None:
    _, done = run_child(profile)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_fault_named_in_the_environment_is_planted() -> None:
    script = "x = torch.ones(4, device='sim').to('cpu', non_blocking=True); backend.synchronize(); print(x.sum())"
    assert run_python("-c", LOAD + script, TORCHVET_SIM_FAULT="no-op-synchronize").stdout == "tensor(nan)\n"


def test_bfloat16_ends_the_process_on_dml() -> None:
    script = "torch.ones(1).bfloat16().to('sim')"
    done = run_python("-c", LOAD + script, TORCHVET_SIM_PROFILE="dml")
    assert "fatal error" in done.stderr
    assert done.returncode == (3 if sys.platform == "win32" else -signal.SIGABRT)


def test_bad_settings_are_explained_and_leave_the_device_unregistered() -> None:
    script = """
import os, runpy, torch, torchvet
def attempt():
    try:
        torchvet.get_backend("sim")
    except torchvet.TorchvetError as error:
        print(error)
for variable, value in (("TORCHVET_SIM_PROFILE", "tpu"), ("TORCHVET_SIM_FAULT", "lost-wait-steam")):
    os.environ[variable] = value
    attempt()
    del os.environ[variable]
torch.utils.rename_privateuse1_backend("acme")
attempt()
del torch._C._acc
attempt()
runpy.run_module("torchvet.sim.faults")
"""
    profile, fault, taken, old_torch, *listed = run_python("-c", script).stdout.splitlines()
    assert "unknown profile 'tpu'. Give one of exact, large, gpu, cuda, xpu, dml" in profile
    assert "Did you mean lost-wait-stream" in fault
    assert "'acme' has taken it" in taken
    assert "cannot host the simulated device" in old_torch
    faults = [json.loads(line) for line in listed]
    assert "lost-wait-event" in [fault["name"] for fault in faults]
    assert all(fault["summary"] for fault in faults)
