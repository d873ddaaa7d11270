"""The profile that is shaped like DirectML."""

import psutil
import torch
from models import assert_steps_match_the_cpu
from pytest import raises

import torchvet
from torchvet.backend.contract import CAPABILITIES
from torchvet.sim.storage import HiddenBacking


def check_it_lacks_what_directml_lacks() -> None:
    backend = torchvet.get_backend("sim")
    present = [name for name, part in CAPABILITIES.items() if part(backend)]
    assert present == ["compile", "current_device", "fallback_watch"]
    assert backend.absent_dtypes() == {"float64", "bfloat16", "complex32", "complex64", "complex128"}
    assert not hasattr(torch.sim, "synchronize")
    assert torch.ones(1, device="sim").to("cpu", non_blocking=True).item() == 1


def check_float64_is_refused() -> None:
    x = torch.ones(1, device="sim")
    for make in (x.double, lambda: x.sum(dtype=torch.float64), lambda: torch.ones(1).double().to("sim")):
        with raises(NotImplementedError, match="float64"):
            make()
    assert repr(1.5 - x) == "tensor([0.5000], device='sim:0')"


def check_only_unusual_operators_fall_back() -> None:
    with torchvet.get_backend("sim").fallback_watch()() as operators:
        assert_steps_match_the_cpu("sim", 1e-5)
        assert torch.arange(3.0, device="sim").median().item() == 1
    assert operators == ["aten::median"]


def check_outputs_can_grow() -> None:
    out = torch.ones(1, device="sim").resize_(0)
    assert torch.arange(500, out=out).sum().item() == sum(range(500))


def check_device_memory_stays_out_of_the_hosts() -> None:
    if HiddenBacking.is_possible():
        before = psutil.Process().memory_info().rss
        kept = [torch.ones(2**18, device="sim") + 1 for _ in range(64)]
        assert psutil.Process().memory_info().rss - before < 16 * 2**20
        assert all(tensor.min().item() == 2 for tensor in kept)
