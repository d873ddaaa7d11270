"""The fault kit reaches every part of the device. Each check leaves the device more broken."""

import multiprocessing
import sys
from collections.abc import Callable
from typing import Any

import torch
from ordering import read_after
from pytest import raises

import torchvet
from torchvet.sim import autocast, copies, faults, pinning, rng
from torchvet.sim.allocator import Allocator
from torchvet.sim.faults import kit

Original = Callable[..., Any]


def ones(*size: int) -> torch.Tensor:
    return torch.ones(size, device="sim")


def check_stream_faults() -> None:
    for name, wait in (
        ("lost-wait-stream", "wait_stream"),
        ("lost-wait-event", "wait_event"),
        ("synchronize-skips-side-streams", "synchronize"),
    ):
        assert read_after(wait) == [2, 2]
        faults.find(name).plant()
        assert read_after(wait) == [0, 0]


def check_event_faults() -> None:
    faults.find("event-query-always-true").plant()
    faults.find("negative-elapsed-time").plant()
    ones(1)
    start, end = (torch.sim.current_stream().record_event(torch.sim.Event(True)) for _ in range(2))
    assert end.query()
    end.synchronize()
    assert start.elapsed_time(end) < 0


def check_kernels() -> None:
    @kit.wrap_kernel("convolution", "native_layer_norm", "cos.default", "linalg_vector_norm", "_foreach_neg")
    def _(original: Original, first: Any, *args: Any, **kwargs: Any) -> Any:
        assert (first[0] if isinstance(first, list) else first).is_cpu
        raise ZeroDivisionError

    x = ones(1, 1, 2)
    for compute in (x.cos, x.norm, lambda: torch.conv1d(x, x), lambda: torch.layer_norm(x, [2])):
        with raises(ZeroDivisionError):
            compute()
    with raises(ZeroDivisionError):
        torch._foreach_neg([x])
    assert torch.cos(x - 1, out=ones(0)).tolist() == [[[1, 1]]]
    for name in ("no_such_operator", "linear", "empty"):
        with raises(ValueError, match=name):
            kit.wrap_kernel(name)(print)


def check_views() -> None:
    kit.wrap_kernel("unfold.default")(lambda original, *args: original(*args).clone())
    kit.wrap_kernel("diagonal")(lambda original, x, *args: original(x, 1))
    x = torch.zeros(2, 2, device="sim")
    x.unfold(0, 1, 1).fill_(5)
    x.diagonal().fill_(1)
    assert x.tolist() == [[0, 1], [0, 0]]


def check_decomposed_operators() -> None:
    kit.wrap_operator("linear")(lambda original, *args: original(*args) * 2)
    weight = ones(1, 1).requires_grad_()
    torch.nn.functional.linear(ones(1, 1), weight).backward()
    assert weight.grad.item() == 2


def check_fallbacks() -> None:
    kit.fall_back("_foreach_add_", "sin")
    with torchvet.get_backend("sim").fallback_watch()() as operators:
        torch._foreach_add_([ones(1).sin()], 1)
    assert operators == ["aten::sin", "aten::_foreach_add_"]


def check_autocast_and_scaler() -> None:
    kit.set_autocast_policy(autocast.unchanged, "mm")
    kit.set_autocast_policy(autocast.lower_precision, "tanh")
    with torch.autocast("sim"):
        assert (ones(1, 1).mm(ones(1, 1)).dtype, ones(1).tanh().dtype) == (torch.float32, torch.float16)
    kit.wrap(torch.amp.GradScaler, "scale")(lambda original, scaler, loss: loss)
    assert torch.amp.GradScaler("sim").scale(ones(1)).item() == 1


def check_allocator_and_leaks() -> None:
    kit.disable(Allocator, "free")
    allocated = torch.sim.memory_allocated()
    ones(128)
    kit.leak_device_memory(1024)
    held = torch.sim.driver_allocated_memory()
    kit.leak_device_memory(100, counted=False)
    assert (torch.sim.memory_allocated(), torch.sim.driver_allocated_memory()) == (allocated + 1536, held + 100)


def check_module_generator_and_pinning() -> None:
    kit.disable(kit.device_module(), "memory_allocated", result=0)
    assert torchvet.get_backend("sim").memory_stats().allocated(torch.device("sim")) == 0
    kit.wrap(rng, "generator")(lambda original, index: torch.Generator().manual_seed(0))
    assert torch.rand(1, device="sim").item() == torch.rand(1, device="sim").item()
    kit.wrap(pinning, "pin")(lambda original, tensor: tensor.clone())
    assert not torch.ones(1).pin_memory().is_pinned()


def check_copies() -> None:
    @kit.wrap(copies, "upload")
    def _(original: Original, target: torch.Tensor, source: torch.Tensor, non_blocking: bool) -> None:
        original(target, source, non_blocking)
        kit.host_view(target)[-1] = 0

    assert torch.ones(2).to("sim").tolist() == [1, 0]
    kit.wrap_kernel("copy_")(lambda original, target, source: original(target, source + 1))
    assert ones(1).tolist() == [2]


def check_freeze() -> None:
    if sys.platform == "linux":
        child = multiprocessing.get_context("fork").Process(target=kit.freeze)
        child.start()
        child.join(0.3)
        frozen = child.is_alive()
        child.kill()
        child.join()
        assert frozen
