"""The ways in which libraries make a tensor on the device of another, or from data on the host."""

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from torchvet.testing.api import assert_on, common_dtypes, crossed
from torchvet.testing.samples import numbered
from torchvet.testing.subcases import check_each, compare_each

# Where a constructor leaves the values open, the subcase fills them in.
LEGACY = {
    "new()": lambda x: x.new(),
    "new(length)": lambda x: x.new(x.shape[0]).fill_(1),
    "new(*sizes)": lambda x: x.new(2, 5).zero_(),
    "new(Size)": lambda x: x.new(x.size()).fill_(1),
    "new(list)": lambda x: x.new([[1, 0], [0, 1]]),
    "new(tensor)": lambda x: x.new(x),
    "data.new(*sizes)": lambda x: x.data.new(2, 5).fill_(1),
}
NEW = {
    "new_zeros": lambda x: x.new_zeros(2, 5),
    "new_ones": lambda x: x.new_ones((x.shape[0], 1)),
    "new_full": lambda x: x.new_full((5,), 1),
    "new_empty": lambda x: x.new_empty(2, 5).fill_(1),
    "new_empty_strided": lambda x: x.new_empty_strided((2, 5), (1, 2)).fill_(1),
    "new_tensor": lambda x: x.new_tensor([[1, 0], [0, 1]]),
    "new_tensor(number)": lambda x: x.new_tensor(1),
    "new_zeros(())": lambda x: x.new_zeros(()),
    "new_zeros(0)": lambda x: x.new_zeros(0),
    "new_ones(dtype=int64)": lambda x: x.new_ones(5, dtype=torch.int64),
    "new_full(dtype=float32)": lambda x: x.new_full((5,), -0.5, dtype=torch.float32),
}
LIKE = {
    "zeros_like": torch.zeros_like,
    "ones_like": torch.ones_like,
    "full_like": lambda x, **options: torch.full_like(x, 1, **options),
    "empty_like": lambda x, **options: torch.empty_like(x, **options).fill_(1),
}
RANDOM_LIKE = {
    "rand_like": lambda x, **options: torch.rand_like(x, **options).fill_(1),
    "randn_like": lambda x, **options: torch.randn_like(x, **options).fill_(1),
    "randint_like": lambda x, **options: torch.randint_like(x, 3, 4, **options),
}
TEMPLATES = {
    "a transposed tensor": lambda x: x.T,
    "a slice": lambda x: x[1:, ::2],
    "an expanded tensor": lambda x: x[:1].expand(3, 4),
    "a scalar": lambda x: x[1, 2],
    "an empty tensor": lambda x: x[:0],
}
HOST_DATA = {
    "a float": lambda: 2.5,
    "an integer": lambda: 2**40 + 1,
    "a bool": lambda: True,
    "nested lists": lambda: [[1, 2.5], (3, -4)],
    "a list of bools": lambda: [True, False, True],
    "an empty list": list,
    "a range": lambda: range(2, 9, 3),
    "a NumPy scalar": lambda: np.float32(2.5),
    "an array of float32": lambda: np.arange(12, dtype=np.float32).reshape(3, 4),
    "a transposed array": lambda: np.arange(12, dtype=np.float32).reshape(3, 4).T,
    "a stepped array": lambda: np.arange(24, dtype=np.int64).reshape(4, 6)[1:, ::2],
    "an image": lambda: np.arange(210, 240, dtype=np.uint8).reshape(2, 5, 3).transpose(2, 0, 1),
    "a tensor on the CPU": lambda: torch.arange(12.0).reshape(3, 4)[1:].T,
}


def compare_in_each_dtype(backend, oracle, constructors):
    cases = crossed(constructors, common_dtypes(backend))
    check_each(cases, lambda case: oracle.compare(case[0], numbered(3, 4).to(case[1]), exact=True))


def test_legacy_new_stays_on_the_device(backend, oracle):
    """`Tensor.new` gives a tensor of the same device and dtype, from sizes, a list or a tensor.

    Several models of transformers use it, and so did its text generation.
    """
    compare_in_each_dtype(backend, oracle, LEGACY)


def test_new_methods_follow_their_tensor(backend, oracle):
    """`new_zeros`, `new_tensor` and the like take the device of their tensor, and its dtype unless given another.

    transformers, diffusers and timm make masks, caches and paddings with them.
    """
    compare_in_each_dtype(backend, oracle, NEW)


def test_like_factories_follow_their_tensor(backend, oracle):
    """`zeros_like` and the like take the device, shape and dtype of a tensor in any layout, and leave it alone.

    transformers, diffusers, timm and PEFT all use them.
    """

    def check(case):
        make, take, dtype = case
        oracle.compare(lambda x: (make(take(x)), x), numbered(3, 4).to(dtype), exact=True)

    layouts = crossed(LIKE | RANDOM_LIKE, TEMPLATES)
    dtypes = crossed(LIKE, common_dtypes(backend))
    cases = {name: (*case, torch.float32) for name, case in layouts.items()}
    check_each(cases | {name: (make, lambda x: x, dtype) for name, (make, dtype) in dtypes.items()}, check)


def test_a_named_device_wins_over_the_tensors(device, oracle):
    """With `device=`, the `_like` and `new_` constructors put their result there, to the device and from it.

    transformers, diffusers and Lightning use this form.
    """
    constructors = LIKE | RANDOM_LIKE
    constructors["new_ones"] = lambda x, **options: x.new_ones(2, 5, **options)
    constructors["new_tensor"] = lambda x, **options: x.new_tensor([1, 2], **options)

    def check(case):
        make, (source, target) = case
        made = make(torch.ones(3, 4).to(source), device=target)
        assert_on(target, made)
        oracle.assert_equal(made, make(torch.ones(3, 4)))

    check_each(crossed(constructors, {"the device": ("cpu", device), "the CPU": (device, "cpu")}), check)


def test_tensors_are_made_from_any_host_data(oracle):
    """`tensor` and `as_tensor` bring numbers, lists and NumPy arrays to the device, with the CPU's dtype and values.

    The tokenizers and image processors of transformers, and the schedulers of diffusers, start from these.
    """
    spellings = {
        "tensor": lambda data, on: torch.tensor(data, device=on),
        "as_tensor": lambda data, on: torch.as_tensor(data, device=on),
        "as_tensor(dtype=float32)": lambda data, on: torch.as_tensor(data, dtype=torch.float32, device=on),
        "as_tensor().to": lambda data, on: torch.as_tensor(data).to(on),
    }

    def check(case):
        make, data = case
        oracle.compare(lambda x: make(data(), x.device), torch.ones(1), exact=True)

    check_each(crossed(spellings, HOST_DATA), check)


def test_tensors_are_made_from_other_tensors_and_buffers(oracle):
    """Device tensors, lists of their elements, and bytes or float64 arrays on the host can be a new tensor's data.

    transformers collects scalars, pads sequences and reads bytes, and diffusers starts from float64 arrays.
    """

    def from_bytes(x):
        data = bytearray(np.arange(8, dtype=np.float32).tobytes())
        return torch.frombuffer(data, dtype=torch.float32, offset=4).to(x.device)

    def copy_is_independent(x):
        made = torch.tensor(x, device=x.device)
        return made.add_(1), x

    steps = np.linspace(0, 3, 7)
    constructors = {
        "as_tensor(tensor)": torch.as_tensor,
        "as_tensor(tensor, dtype=)": lambda x: torch.as_tensor(x, dtype=torch.int64),
        "asarray(tensor, copy=True)": lambda x: (torch.asarray(x, device=x.device, copy=True).add_(1), x),
        "tensor(tensor)": copy_is_independent,
        "new_tensor(tensor)": lambda x: x.new_tensor(x[1]),
        "tensor(list of scalars)": lambda x: torch.tensor([x[1, 2], x.max(), 0.5], device=x.device),
        "tensor(float64 array, dtype=)": lambda x: torch.tensor(steps, dtype=torch.float32, device=x.device),
        "from_numpy(float64).to(device, dtype)": lambda x: torch.from_numpy(steps).to(x.device, torch.float32),
        "from_numpy(float64).to(device, int64)": lambda x: torch.from_numpy(steps).to(x.device, torch.int64),
        "frombuffer": from_bytes,
        "pad_sequence": lambda x: pad_sequence([x[0], x[1, :2], x[2, 1:]], batch_first=True, padding_value=-100),
    }
    compare_each(oracle, constructors, numbered(3, 4), exact=True)


def test_factories_take_what_libraries_pass(backend, oracle):
    """Factories take sizes and values that are tensors, the limits of a dtype, and steps that fall or are fractions.

    transformers builds its attention masks and positions with these, and diffusers its time steps.
    """
    factories = {
        "zeros(tensor)": lambda n: torch.zeros(n, 2, device=n.device),
        "ones(Size)": lambda n: torch.ones(torch.Size([2, 3]), device=n.device),
        "full(tensor)": lambda n: torch.full((2, 3), n, device=n.device),
        "full(bool)": lambda n: torch.full((2, 3), True, device=n.device),
        "full(())": lambda n: torch.full((), -100, device=n.device),
        "full(-inf)": lambda n: torch.full((2, 3), -torch.inf, device=n.device),
        "scalar_tensor": lambda n: torch.scalar_tensor(2.5, device=n.device),
        "arange(tensor)": lambda n: torch.arange(n, device=n.device),
        "arange(tensor, tensor)": lambda n: torch.arange(n, n + 3, device=n.device),
        "arange(falling)": lambda n: torch.arange(9, -1, -2, device=n.device),
        "arange(fraction)": lambda n: torch.arange(0, 2, 0.25, device=n.device),
        "arange(empty)": lambda n: torch.arange(3, 3, device=n.device),
        "arange(dtype=float32)": lambda n: torch.arange(0, 8, 2, dtype=torch.float32, device=n.device),
        "linspace(steps=1)": lambda n: torch.linspace(3, 7, 1, device=n.device),
        "linspace(falling)": lambda n: torch.linspace(4, 0, 5, device=n.device),
        "empty_strided": lambda n: torch.empty_strided((2, 3), (1, 2), device=n.device).fill_(2),
    }
    for name, dtype in common_dtypes(backend).items():
        if dtype.is_floating_point:
            factories[f"full(the least {name})"] = lambda n, dtype=dtype: torch.full(
                (2, 3), torch.finfo(dtype).min, dtype=dtype, device=n.device
            )
            factories[f"arange(dtype={name})"] = lambda n, dtype=dtype: torch.arange(9, dtype=dtype, device=n.device)
    compare_each(oracle, factories, torch.tensor(4), exact=True)


def test_new_tensors_can_require_gradients(oracle):
    """A tensor that is made on the device with `requires_grad`, or wrapped in a Parameter, is a leaf with a gradient.

    PEFT and timm make their added parameters in these ways.
    """
    leaves = {
        "tensor": lambda x: torch.tensor([1.0, 2.0, 3.0], device=x.device, requires_grad=True),
        "ones": lambda x: torch.ones(3, device=x.device, requires_grad=True),
        "full_like": lambda x: torch.full_like(x, 2, requires_grad=True),
        "new_ones": lambda x: x.new_ones(3, requires_grad=True),
        "detach().requires_grad_()": lambda x: (x * 2).detach().requires_grad_(),
        "Parameter": lambda x: torch.nn.Parameter(x + 1),
        "Parameter(view)": lambda x: torch.nn.Parameter(torch.cat([x, x + 1])[2:5]),
        "Variable": lambda x: torch.autograd.Variable(x + 1, requires_grad=True),
    }

    def gradient(make, x):
        leaf = make(x)
        assert leaf.is_leaf and leaf.requires_grad, "it is not a leaf that requires a gradient"
        (leaf * leaf * x).sum().backward()
        return leaf.grad

    check_each(leaves, lambda make: oracle.compare(gradient, make, numbered(3), exact=True))
