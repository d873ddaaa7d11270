"""Indices, the current device, threads, forks and data loaders."""

import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import torch
from pytest import raises
from torch.utils.data import DataLoader, TensorDataset

import torchvet
from torchvet.backend.contract import CAPABILITIES


def check_loading_leaves_the_compiler_unimported() -> None:
    assert "torch._dynamo" not in sys.modules


def check_the_adapter_has_every_capability() -> None:
    backend = torchvet.get_backend("sim")
    assert [name for name, part in CAPABILITIES.items() if not part(backend)] == []
    assert (backend.device_count(), backend.total_memory(1)) == (2, 2**30)


def check_a_device_without_an_index_is_the_current_one() -> None:
    on_first = torch.ones(1, device="sim")
    with torch.sim.device(1):
        made = [torch.ones(1, device="sim"), torch.tensor([1], device="sim"), torch.ones(1).to("sim")]
        made += [on_first.to("sim"), torch.ones(1).sim(), torch.nn.Linear(1, 1).to("sim").weight]
        with torch.device("sim"):
            made += [torch.tensor([1.0]), torch.randn(2) + 1]
        assert torch.accelerator.current_device_index() == 1
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(torch.sim.current_device).result() == 0
    assert {str(tensor.device) for tensor in [*made, torch.ones(1).to(1)]} == {"sim:1"}
    assert (on_first.device.index, torch.sim.current_device()) == (0, 0)


def check_derived_tensors_stay_on_their_device() -> None:
    for current, index in ((0, 1), (1, 0)):
        x = torch.ones(2, 2, device=f"sim:{index}")
        with torch.sim.device(current):
            x[[0], [1]] = 3
            made = [x.new(), x.new_tensor([1]), x.new_zeros(1), x[[1, 0]], x[True], x.half(), x.type(torch.int8)]
            made += [torch.as_tensor(x), torch.rand_like(x), torch.where(x > 1, 1, 0), torch.ones(1).type_as(x)]
        assert [tensor.device.index for tensor in made] == [index] * len(made)


def check_bad_indices_raise() -> None:
    for use in (torch.sim.set_device, torch.ones(1).to, lambda device: torch.ones(1, device=device)):
        with raises(RuntimeError, match="invalid device index"):
            use("sim:2")


def check_devices_mix_only_as_on_cuda() -> None:
    x = torch.arange(3.0, device="sim:1")
    assert (x * torch.tensor(2.0))[torch.tensor([2, 0])].tolist() == [4, 0]
    for other in (torch.ones(3), torch.ones(3, device="sim:0"), torch.ones((), device="sim:0")):
        with raises(RuntimeError, match="same device"):
            x + other
    with raises(RuntimeError, match="same device"):
        torch.ones(3).add_(x)


def check_threads_train_side_by_side() -> None:
    def work(number: int) -> list[float]:
        weight = torch.ones(2, device=f"sim:{number % 2}", requires_grad=True)
        for _ in range(20):
            (weight * number).sum().backward()
        return weight.grad.tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [[20 * number] * 2 for number in range(4)]


def _exit_with_7_if_refused() -> None:
    with raises(RuntimeError, match="forked"):
        torch.ones(1, device="sim")
    sys.exit(7)


def check_a_forked_child_is_refused() -> None:
    if sys.platform == "linux":
        child = multiprocessing.get_context("fork").Process(target=_exit_with_7_if_refused)
        child.start()
        child.join()
        assert child.exitcode == 7


def check_loaders_pin_their_batches() -> None:
    data = TensorDataset(torch.arange(8.0))
    assert not data.tensors[0].is_pinned()
    for workers in (0, 1):
        batches = [batch for (batch,) in DataLoader(data, 4, num_workers=workers, pin_memory=True)]
        assert all(batch.is_pinned() and batch[1:].is_pinned() and batch.is_cpu for batch in batches)
        assert torch.cat([batch.to("sim", non_blocking=True) for batch in batches]).tolist() == list(range(8))


def check_each_device_has_its_own_generator() -> None:
    def draw(device: str) -> list[float]:
        dropped = torch.nn.functional.dropout(torch.ones(16, device=device))
        return [*torch.randn(2, device=device).tolist(), *dropped.tolist(), *torch.randperm(5, device=device).tolist()]

    torch.manual_seed(3)
    host_state, first = torch.get_rng_state(), draw("sim:0")
    assert draw("sim:0") != first == draw("sim:1")
    assert torch.equal(host_state, torch.get_rng_state())
    assert draw("cpu") != first
    with torch.random.fork_rng(devices=[1], device_type="sim"):
        inside = draw("sim:1")
    assert draw("sim:1") == inside
    assert torch.sim.initial_seed() == 3
