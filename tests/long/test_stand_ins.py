"""Adapters whose hardware is missing, run for real on stand-ins for their vendors' packages."""

import json

import pytest
from support import STAND_INS, needs_sim

pytestmark = needs_sim
# Checks that go through the adapter's precision and each of its parts.
SAMPLE = ("--vet-level=quick", "-m", "device or autocast or streams or memory or rng")


def test_directml_lists_each_gpu_and_survives_a_broken_one(project):
    run = project.torchvet("devices", "--backend=DirectML", "--json", env={**STAND_INS, "STAND_IN_BROKEN_DEVICE": "0"})
    [dml] = json.loads(run.output)
    devices = {device["backend"]: device for device in dml["devices"]}
    assert {name: (device["name"], device["available"]) for name, device in devices.items()} == {
        "dml:0": ("Intel(R) UHD Graphics 770", False),
        "dml:1": ("AMD Radeon RX 6800", True),
        "dml:2": ("NVIDIA GeForce GTX 1060", True),
    }
    assert "crash while loading" in devices["dml:0"]["reason"]
    assert devices["dml:1"]["capabilities"] == ["fallback_watch"]
    assert "float64" in devices["dml:2"]["capabilities"]


def test_directml_takes_the_vendors_default_and_never_tries_a_fatal_dtype(project):
    run = project.vet("dml", "--vet-area=tensors", "--vet-area=streams", env=STAND_INS)
    [backend] = run.records("backend")
    assert (backend["device_index"], backend["device_name"]) == (1, "AMD Radeon RX 6800")
    assert {outcome for name, outcome in run.outcomes.items() if "bfloat16" in name} == {"unsupported"}
    assert run.status == 0, run.output


def test_an_index_picks_the_gpu_and_results_name_it(project):
    checks = project.write("test_where.py", "def test_where(device): assert str(device) == 'privateuseone:0'")
    run = project.vet("dml:0", checks, env=STAND_INS)
    assert [(record["backend"], record["outcome"]) for record in run.records("check")] == [("dml:0", "pass")]
    assert run.records("backend")[0]["device_name"] == "Intel(R) UHD Graphics 770"


@pytest.mark.parametrize("name", ["npu", "mlu", "musa"])
def test_a_cuda_like_vendor_passes(project, name):
    run = project.vet(f"{name}:1", *SAMPLE, env=STAND_INS)
    assert run.status == 0, run.output
    [backend] = run.records("backend")
    assert (backend["device_type"], backend["float32_precision"]["convolution"]) == (name, "tf32")
    assert {"streams", "events", "memory_stats", "grad_scaler", "pinning"} <= set(backend["capabilities"])
    assert ("float64" in backend["capabilities"]) == (name == "musa")


def test_a_name_and_an_import_are_a_whole_adapter(project):
    project.write("torch_acme.py", "from stand_in import register_cuda_like", "register_cuda_like('acme')")
    adapter = project.write(
        "acme.py",
        """
        import torchvet

        class Acme(torchvet.Backend):
            name = "acme"

            def load(self) -> None:
                import torch_acme
        """,
    )
    # Its TF32 rounding is not declared, and must not raise an alarm.
    run = project.vet(adapter, *SAMPLE, env=STAND_INS)
    assert run.status == 0, run.output
    claimed = set(run.records("backend")[0]["capabilities"])
    assert {"autocast", "cache_release", "memory_cap", "pinning", "rng_state", "streams"} <= claimed
