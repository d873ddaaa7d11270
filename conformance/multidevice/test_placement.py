"""Work, memory and random numbers belong to the device of their tensors, whichever device is current."""

import copy
import gc

import pytest
import torch
from torch import nn
from torch.nn import functional

from torchvet.checks import level, requires
from torchvet.testing.samples import numbered, whole_numbers
from torchvet.testing.subcases import check_each
from torchvet.workloads.models import MODELS


@level("quick")
def test_operators_run_on_their_tensors_device(other_device, oracle):
    """Operators on the tensors of a device that is not the current one are right, and leave their results there."""
    operators = {
        "add": lambda x: x + 1,
        "matmul": lambda x: x @ x,
        "sum": lambda x: x.sum(0),
        "cat": lambda x: torch.cat([x, x]),
        "index": lambda x: x[[2, 0]],
        "sort": lambda x: x.sort().values,
        "clone": lambda x: x.T.clone(),
        "zeros_like": torch.zeros_like,
        "new_ones": lambda x: x.new_ones(3),
        "convolution": lambda x: functional.conv2d(x[None, None], x[None, None, :2, :2]),
    }
    values = whole_numbers(9, 9)

    def check(compute):
        result = compute(values.to(other_device))
        assert result.device == other_device, f"the result is on {result.device}"
        oracle.assert_close(result, compute(values), uses="convolution")

    check_each(operators, check)


@pytest.mark.parametrize("partner", ["host", "peer"])
def test_mixing_devices_is_an_error(request, device, partner):
    """An operator whose operands are on different devices raises an error."""
    elsewhere = request.getfixturevalue("other_device") if partner == "peer" else torch.device("cpu")
    if elsewhere == device:
        pytest.skip("the device is the host")

    def check(operator):
        here, there = torch.ones(3, 3).to(device), torch.ones(3, 3).to(elsewhere)
        operator(here, here).cpu()
        try:
            operator(here, there).cpu()
        except Exception:
            return
        raise AssertionError(f"it accepted tensors on {device} and {elsewhere}")

    check_each({"add": torch.add, "matmul": torch.matmul, "cat": lambda *pair: torch.cat(pair)}, check)


@level("quick")
def test_model_split_over_two_devices_trains(device, other_device, oracle):
    """A model with one half on each device, under one optimizer, takes the same steps as on the CPU."""
    mlp = MODELS["mlp"]
    model, batches = mlp.build(), [mlp.batch() for _ in range(2)]

    def train(first, second):
        whole = copy.deepcopy(model)
        front, back = whole[:2].to(first), whole[2:].to(second)
        optimizer = torch.optim.SGD(whole.parameters(), lr=0.1, momentum=0.9)
        for inputs, labels in batches:
            optimizer.zero_grad()
            functional.cross_entropy(back(front(inputs.to(first)).to(second)), labels.to(second)).backward()
            optimizer.step()
        for half, place in [(front, first), (back, second)]:
            assert {parameter.grad.device for parameter in half.parameters()} == {place}
        return {name: (parameter, parameter.grad) for name, parameter in whole.named_parameters()}

    cpu = torch.device("cpu")
    # The second device may round float32 more coarsely than the one whose precision is declared.
    rounded_to = torch.bfloat16 if oracle.precision.matmul == "bf16" else torch.float16
    oracle.assert_close(train(device, other_device), train(cpu, cpu), rounded_to=rounded_to, depth=2 * mlp.depth)


def test_module_moves_from_one_device_to_another(device, other_device, oracle):
    """`Module.to` takes parameters, gradients and buffers from one device to another with their values."""
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).to(device)
    model(torch.randn(8, 4).to(device)).pow(3).sum().backward()

    def contents():
        return model.state_dict() | {f"{name}.grad": parameter.grad for name, parameter in model.named_parameters()}

    expected = {name: tensor.cpu() for name, tensor in contents().items()}
    for place in (other_device, device):
        model.to(place)
        assert {tensor.device for tensor in contents().values()} == {place}
        oracle.assert_equal(contents(), expected, f"the model moved to {place}")


@requires("memory_stats")
def test_memory_is_booked_to_its_own_device(backend, device, other_device):
    """A tensor raises the counter of the device that holds it and of no other, until it is dropped."""
    size, allocated = 8 * 2**20, backend.memory_stats().allocated

    def readings(*places):
        backend.synchronize(*(torch.ones(1).to(place) for place in places))
        return torch.tensor([allocated(place) for place in places])

    gc.collect()
    for holder, bystander in [(device, other_device), (other_device, device)]:
        before = readings(holder, bystander)
        tensor = numbered(4).to(holder).repeat(size // 16)
        backend.synchronize(tensor)
        own, foreign = (readings(holder, bystander) - before).tolist()
        assert own >= size * 0.9, f"{size} bytes on {holder} raised its counter by {own}"
        assert abs(foreign) < size / 4, f"{size} bytes on {holder} moved the counter of {bystander} by {foreign}"
        del tensor
        left = (readings(holder, bystander) - before).tolist()
        assert max(map(abs, left)) < size / 4, f"after a free on {holder}, the counters are off by {left}"


def test_seeding_reaches_every_device(backend, device, other_device, oracle):
    """One seed makes the draws of both devices repeat, not only those of the current one."""
    seed, runs = torch.initial_seed(), []
    for _ in range(2):
        backend.manual_seed(seed)
        runs.append({str(place): torch.rand(64, device=place).cpu() for place in (device, other_device)})
    oracle.assert_equal(*runs, "the repeated draw")


@requires("rng_state")
def test_each_device_has_its_own_random_state(backend, device, other_device, oracle):
    """Saving and restoring a device's random state acts on that device, whatever is drawn on another."""
    rng = backend.rng_state()
    for place, bystander in [(device, other_device), (other_device, device)]:
        torch.rand(100, device=place).cpu()
        state = rng.get(place)
        expected = torch.rand(64, device=place).cpu()
        rng.set(state, place)
        torch.rand(64, device=bystander).cpu()
        oracle.assert_equal(torch.rand(64, device=place), expected, f"the draw on {place}")
