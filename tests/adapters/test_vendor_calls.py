"""Adapters of device types that Python cannot supply, against torch's real modules with the hardware mocked."""

import os
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from support import needs_sim

from torchvet.backend import system
from torchvet.backend.contract import CAPABILITIES
from torchvet.backend.loader import find_adapter
from torchvet.backend.registry import parse_spec

GB = 2**30


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def fake(monkeypatch):
    def fake(owner, **results):
        # A mock with the real function's signature rejects a call that the real one would.
        for name, result in results.items():
            monkeypatch.setattr(owner, name, mock.create_autospec(getattr(owner, name), return_value=result))

    return fake


def adapter(name, index=0):
    backend = find_adapter(parse_spec(name))()
    backend.index = index
    return backend


def claims(backend):
    return {name for name, part in CAPABILITIES.items() if part(backend)}


@pytest.mark.parametrize(("capability", "convolution"), [((7, 5), "full"), ((8, 6), "tf32")])
def test_cuda(torch, fake, monkeypatch, capability, convolution):
    properties = SimpleNamespace(total_memory=8 * GB, is_integrated=0)
    fake(torch.cuda, get_device_properties=properties, get_device_capability=capability, is_bf16_supported=True)
    fake(torch.cuda, synchronize=None, set_per_process_memory_fraction=None)
    monkeypatch.setattr(torch.version, "hip", None)
    cuda = adapter("rocm", index=1)
    assert (cuda.float32_precision().matmul, cuda.float32_precision().convolution) == ("full", convolution)
    assert set(CAPABILITIES) - claims(cuda) - {"compile"} == {"driver_memory", "fallback_watch"}
    assert cuda.device_kind(1) == "discrete"
    cuda.synchronize(torch.ones(1))
    torch.cuda.synchronize.assert_called_once_with(torch.device("cuda:1"))
    cuda.memory_cap()(2 * GB, cuda.device())
    torch.cuda.set_per_process_memory_fraction.assert_called_once_with(0.25, 1)


@pytest.mark.parametrize("has_fp64", [True, False])
def test_xpu_has_a_scaler_only_with_float64(torch, fake, has_fp64):
    properties = SimpleNamespace(total_memory=8 * GB, has_fp64=has_fp64, driver_version="1.6")
    fake(torch.xpu, get_device_properties=properties, is_bf16_supported=True, Stream=object())
    claimed = claims(adapter("xpu"))
    assert {"streams", "events", "autocast", "pinning"} <= claimed
    assert claimed & {"float64", "grad_scaler"} == ({"float64", "grad_scaler"} if has_fp64 else set())


@pytest.mark.parametrize(
    ("version", "dtypes", "has_scaler"),
    [("2.4.1", 0, False), ("2.5.1", 1, False), ("2.7.1", 2, False), ("2.10.0", 2, True)],
)
def test_mps_follows_the_torch_version(torch, fake, monkeypatch, version, dtypes, has_scaler):
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion(version))
    monkeypatch.setattr(torch.backends.mps, "is_macos_or_newer", lambda major, minor: True)
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 16 * GB, raising=False)
    fake(torch.mps, synchronize=None, set_per_process_memory_fraction=None)
    mps = adapter("mps")
    assert (len(mps.autocast_dtypes()), "grad_scaler" in claims(mps)) == (dtypes, has_scaler)
    assert claims(mps) & {"events", "streams", "pinning", "float64", "current_device"} == {"events"}
    mps.synchronize()
    torch.mps.synchronize.assert_called_once_with()
    if cap := mps.memory_cap():
        cap(None, mps.device())
        torch.mps.set_per_process_memory_fraction.assert_called_once_with(1.7)


def test_hpu(torch, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).with_name("standins"))
    monkeypatch.setattr(torch, "hpu", None, raising=False)
    hpu = adapter("hpu")
    hpu.load()
    vendor = sys.modules["habana_frameworks.torch.core"]
    hpu.synchronize()
    assert vendor.calls == ["mark_step", "synchronize"]
    assert hpu.memory_stats().reserved is None
    assert not claims(hpu) & {"cache_release", "float64"}
    assert hpu.process_group() == "hccl"
    vendor.fallbacks.update({"aten::earlier": 1, "aten::again": 1})
    with hpu.fallback_watch()() as operators:
        vendor.fallbacks["aten::again"] += 1
    assert operators == ["aten::again"]


@pytest.mark.parametrize(
    ("name", "message", "operator"),
    [
        (
            "dml",
            "Operator 'aten::lerp.Scalar_out' is missing on the DML backend and will fall back.",
            "aten::lerp.Scalar_out",
        ),
        ("mps", "'aten::eig' is missing on the MPS backend and will fall back", "aten::eig"),
        ("mlu", "aten::eig is missing on the MLU backend and will fall back", "aten::eig"),
        ("xpu", "A fallback from XPU to CPU. (Triggered internally at x.cpp)", "A fallback from XPU to CPU."),
        ("vulkan", "torchvulkan [X]: Silent fallback detected for operation: aten::eig. More", "aten::eig"),
    ],
)
def test_a_fallback_warning_is_recognised(torch, name, message, operator):
    with adapter(name).fallback_watch()() as operators:
        warnings.warn("something else, about aten::add", stacklevel=1)
        warnings.warn(message, stacklevel=1)
    assert operators == [operator]


def test_npu_fallbacks_are_read_from_native_stderr(torch):
    with adapter("npu").fallback_watch()() as operators:
        os.write(2, b"[W] unrelated aten::add\n[W] 'aten::eig' is missing on the NPU backend and will fall back\n")
    assert operators == ["aten::eig"]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("cuda.matmul.fp32_precision = 'tf32'", "tf32 tf32"),
        ("cuda.matmul.allow_tf32 = True; cudnn.allow_tf32 = False", "tf32 full"),
        ("cudnn.conv.fp32_precision = 'ieee'", "full tf32"),  # recurrent layers count as convolutions
        ("cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = 'ieee'", "full full"),
    ],
)
@needs_sim
def test_cuda_reads_the_older_and_the_newer_tf32_switches(project, setting, expected):
    script = f"""
        import torch
        from torch.backends import cuda, cudnn
        from torchvet.backend.loader import find_adapter
        from torchvet.backend.registry import Spec

        torch.cuda.get_device_capability = lambda index: (9, 0)
        {setting}
        print(*vars(find_adapter(Spec("cuda"))().float32_precision()).values())
        """
    assert project.python(project.write("job.py", script)).output.splitlines()[-1] == expected


@pytest.mark.parametrize(("name", "variable"), [("cuda", "CC"), ("xpu", "CXX")])
def test_inductor_is_claimed_only_with_a_compiler(torch, fake, monkeypatch, tmp_path, name, variable):
    (tmp_path / "triton.py").touch()
    (tmp_path / "Python.h").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(system, "sysconfig", SimpleNamespace(get_path=lambda name: tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv(variable, raising=False)
    fake(torch.cuda, get_device_capability=(9, 0))
    assert adapter(name).compile_backend() is None
    monkeypatch.setenv(variable, sys.executable)
    assert adapter(name).compile_backend() == "inductor"
