"""A tensor's storage, and the ways of giving a tensor other memory."""

import pytest
import torch
from torch import nn

from torchvet.checks import unsupported
from torchvet.testing.api import assert_on, compare_answers
from torchvet.testing.samples import numbered
from torchvet.testing.subcases import check_each, compare_each


@pytest.fixture
def storages(device):
    """A device that builds graphs has no memory behind a tensor, and libraries treat it apart."""
    tensor = torch.ones(3).to(device)
    if torch._is_functional_tensor(tensor) or not torch._C._has_storage(tensor):
        unsupported("the backend's tensors have no storages of their own")


def address(tensor):
    return tensor.untyped_storage().data_ptr()


@pytest.mark.usefixtures("storages")
def test_storages_tell_tied_tensors_from_separate_ones(device):
    """Views have their base's storage, at the right offset, and other tensors have storages of their own.

    By this safetensors, transformers and Accelerate find tied weights, and leave all but one out of a checkpoint.
    """
    questions = {
        "views": lambda x, y: [address(one) == address(x) for one in (x[1:], x.T, x.view(-1), x.detach(), x.data)],
        "a parameter": lambda x, y: address(nn.Parameter(x)) == address(x),
        "copies": lambda x, y: len({address(one) for one in [x, y, x.clone(), x + 1, x.T.contiguous()]}),
        "a write in place": lambda x, y: address(x) == address(x.add_(y)) == address(x.copy_(y)),
        "data_ptr": lambda x, y: [one.data_ptr() - x.data_ptr() for one in (x[1], x[2, 3], x.T)],
        "data_ptr of two tensors": lambda x, y: x.data_ptr() == y.data_ptr(),
        "storage_offset": lambda x, y: [one.storage_offset() for one in (x, x[1], x[2, 3], x[1:].clone())],
        "nbytes": lambda x, y: [one.untyped_storage().nbytes() for one in (x, x[1], x[1].clone())],
        "the typed storage": lambda x, y: (x.storage().size(), x.storage().dtype, x.storage().data_ptr() == address(x)),
        "device": lambda x, y: x.untyped_storage().device == x.device,
    }
    compare_answers(device, questions, numbered(3, 4), numbered(3, 4))


@pytest.mark.usefixtures("storages")
def test_storages_can_be_made_copied_and_attached(oracle):
    """A storage can be made on the device, copied to it and from it, and put behind a tensor by `set_`.

    `torch.load` and `deepcopy` work in this way, and so does the sharding that Accelerate and Lightning drive.
    """

    def on(storage, x):
        return x.new_empty(0).set_(storage, 0, x.shape, x.stride())

    def uploaded(x):
        storage = torch.UntypedStorage(x.nbytes, device=x.device)
        return on(storage.copy_(torch.arange(12.0).untyped_storage()), x)

    def shared(x):
        alias = x.new_empty(0).set_(x.untyped_storage(), 5, (2, 2), (4, 1))
        x.add_(1)
        return alias

    uses = {
        "clone": lambda x: (on(x.untyped_storage().clone(), x).add_(1), x),
        "cpu": lambda x: on(x.untyped_storage().cpu(), torch.empty(3, 4)).to(x.device),
        "copy_ from the CPU": uploaded,
        "set_(storage, offset, size, stride)": shared,
        "set_(storage)": lambda x: x.new_empty(0).set_(x.untyped_storage()),
        "set_(tensor)": lambda x: x.new_empty(0).set_(x[1:]),
        "set_()": lambda x: x.set_(),
    }
    compare_each(oracle, uses, numbered(3, 4), exact=True)


@pytest.mark.usefixtures("storages")
def test_layouts_are_reported_as_on_the_cpu(device):
    """Sizes, strides and `is_contiguous` describe views and memory formats as they do on the CPU.

    safetensors refuses a tensor that is not contiguous, and timm and diffusers choose their paths by the format.
    """
    last = torch.channels_last
    layouts = {
        "a new tensor": lambda x: x,
        "transpose": lambda x: x.transpose(1, 2),
        "a slice": lambda x: x[:, 1:],
        "expand": lambda x: x[:1].expand(2, 3, 4, 5),
        "contiguous": lambda x: x.transpose(1, 2).contiguous(),
        "clone(contiguous_format)": lambda x: x.transpose(1, 2).clone(memory_format=torch.contiguous_format),
        "contiguous(channels_last)": lambda x: x.contiguous(memory_format=last),
        "to(channels_last)": lambda x: x.to(memory_format=last),
        "back from channels_last": lambda x: x.to(memory_format=last).contiguous(),
    }

    def described(x):
        return tuple(x.shape), x.stride(), x.is_contiguous(), x.is_contiguous(memory_format=last), x.nbytes

    questions = {name: lambda x, make=make: described(make(x)) for name, make in layouts.items()}
    compare_answers(device, questions, numbered(2, 3, 4, 5))


def test_writes_through_data_reach_the_parameter(oracle):
    """What is written to `parameter.data`, or under `no_grad`, is what the next forward and backward passes use.

    transformers initialises and resizes weights in this way, PEFT merges adapters, and diffusers keeps averages.
    """

    def add_in_place(weight, new):
        weight.data += new

    def assign_rows(weight, new):
        weight.data[:2, :] = new[1:, :]

    writes = {
        "data.copy_": lambda weight, new: weight.data.copy_(new),
        "data.fill_": lambda weight, new: weight.data.fill_(2),
        "data[row].zero_": lambda weight, new: weight.data[1].zero_(),
        "data.mul_().add_()": lambda weight, new: weight.data.mul_(2).add_(new, alpha=-1),
        "data +=": add_in_place,
        "data[rows] =": assign_rows,
        "detach().copy_": lambda weight, new: weight.detach().copy_(new),
        "copy_ under no_grad": torch.no_grad()(lambda weight, new: weight.copy_(new)),
    }
    compare_changes(oracle, writes)


def test_a_parameters_data_can_be_replaced(oracle):
    """After `parameter.data = tensor`, or `swap_tensors`, the parameter has the new values, shape and dtype.

    PEFT merges adapters in this way, transformers resizes embeddings, and Accelerate casts weights.
    """

    def assigning(make):
        return lambda weight, new: setattr(weight, "data", make(new))

    def cast_and_back(weight, new):
        weight.requires_grad_(False).data = new.long()
        weight.data = weight.data.float() + 1
        weight.requires_grad_()

    replacements = {
        "a tensor": assigning(lambda new: new),
        "a larger tensor": assigning(lambda new: torch.cat([new, new + 1])),
        "a transposed tensor": assigning(lambda new: new.T),
        "a part of a flat buffer": assigning(lambda new: new.view(-1)[2:8].view(2, 3)),
        "another dtype": cast_and_back,
        "swap_tensors": lambda weight, new: torch.utils.swap_tensors(weight, nn.Parameter(new.clone())),
    }
    compare_changes(oracle, replacements)


def compare_changes(oracle, changes):
    def use(change, old, new):
        weight = nn.Parameter(old)
        before = weight.detach() * 1
        change(weight, new)
        squares = weight * weight
        squares.sum().backward()
        return {"before": before, "output": squares, "weight": weight, "gradient": weight.grad}

    check_each(changes, lambda change: oracle.compare(use, change, numbered(3, 4), numbered(3, 4), exact=True))


def test_a_parameter_can_be_offloaded_through_its_data(device, oracle):
    """Assigning to `data` takes a parameter to the CPU and back, and it stays the same trainable object.

    Group offloading in diffusers moves weights in this way, and so does `Module.to`.
    """
    values = numbered(3, 4)
    weight = nn.Parameter(values.clone().to(device))
    for step, target in enumerate(("cpu", device, "cpu", device), start=1):
        weight.data = weight.data.to(target) + 1
        assert_on(target, weight, "the parameter")
        weight.grad = None
        (weight * weight).sum().backward()
        oracle.assert_equal([weight, weight.grad], [values + step, 2 * (values + step)], f"on {target}, the parameter")
        weight.grad = None
