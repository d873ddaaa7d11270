"""Casts and moves in all their spellings, and values on their way to Python, NumPy and other libraries."""

import copy
import operator
import pickle
from functools import partial

import numpy as np
import torch
from torch.utils import dlpack

from torchvet.checks import unsupported
from torchvet.errors import one_line
from torchvet.oracle.assertions import is_on
from torchvet.testing.api import assert_on, common_dtypes, compare_answers, crossed
from torchvet.testing.blockers import cast
from torchvet.testing.samples import assert_dtype, numbered, usable_dtypes
from torchvet.testing.subcases import check_each, compare_each

METHODS = {
    "bool": "bool",
    "uint8": "byte",
    "int8": "char",
    "int16": "short",
    "int32": "int",
    "int64": "long",
    "float16": "half",
    "bfloat16": "bfloat16",
    "float32": "float",
    "float64": "double",
}
# `like` is a tensor with the device and the dtype that are wanted.
CONVERSIONS = {
    "to(tensor)": lambda x, like: x.to(like),
    "type_as": lambda x, like: x.type_as(like),
    "to(device, dtype)": lambda x, like: x.to(like.device, like.dtype),
    "to(device=str, dtype=)": lambda x, like: x.to(device=str(like.device), dtype=like.dtype),
    "to(copy=True)": lambda x, like: x.to(like.device, like.dtype, copy=True),
    "to(device).type(dtype)": lambda x, like: x.to(like.device).type(like.dtype),
    "to(dtype).to(device)": lambda x, like: x.to(like.dtype).to(like.device),
    "to(memory_format=)": lambda x, like: x.to(like.device, like.dtype, memory_format=torch.contiguous_format),
}
VIEWS = {
    "a whole tensor": lambda x: x,
    "a row": lambda x: x[2],
    "a column": lambda x: x[:, 1],
    "a transposed slice": lambda x: x[1:].T,
    "an expanded row": lambda x: x[1].expand(2, 4),
    "an element": lambda x: x[1, 2],
}


def test_cast_methods_give_their_dtype(backend, device, oracle):
    """`half()`, `long()` and the like give their dtype on the device, and the tensor itself if it has that dtype.

    Every library uses them.
    """

    def check(name):
        method = operator.methodcaller(METHODS[name])
        cast(torch.ones(1).to(device), torch.float32)  # blocks the check where all casts are broken
        result = oracle.compare(method, numbered(3, 4), exact=True)
        assert method(result) is result, "it copies a tensor that has the dtype already"

    check_each({name: name for name in usable_dtypes(backend)}, check)


def test_spellings_of_a_conversion_agree(backend, device, oracle):
    """Each form of `to`, `type` and `type_as` gives the same device, dtype and values: up, down and on the device.

    transformers, diffusers and timm use these forms side by side.
    """
    routes = {"upload": ("cpu", device), "download": (device, "cpu"), "cast": (device, device)}
    values = numbered(3, 4)

    def check(case):
        convert, ((source, target), dtype) = case
        result = convert(values.clone().to(source), torch.zeros(1, dtype=dtype).to(target))
        assert_on(target, result)
        oracle.assert_equal(result, values.to(dtype))

    check_each(crossed(CONVERSIONS, crossed(routes, common_dtypes(backend))), check)


def test_legacy_types_of_the_cpu_download(device, oracle):
    """`type(torch.FloatTensor)` and the like, as classes or as strings, bring a tensor to the CPU in that dtype.

    transformers has a few left, and older model code has many.
    """
    values = numbered(3, 4)

    def check(kind):
        result = values.clone().to(device).type(kind)
        assert_on("cpu", result)
        oracle.assert_equal(result, values.type(kind))

    kinds = (torch.FloatTensor, torch.LongTensor, torch.BoolTensor, "torch.FloatTensor", "torch.IntTensor")
    check_each({repr(kind): kind for kind in kinds}, check)


def test_a_tensors_type_name_leads_back_to_it(backend, device, oracle):
    """`x.type(y.type())` gives the dtype of `y` and its type of device.

    Model code from before `type_as` and `to(tensor)` converts in this way.
    """
    values = numbered(3, 4)

    def check(dtype):
        name = values.to(dtype).to(device).type()
        assert name.endswith(values.to(dtype).type().removeprefix("torch")), f"the name is {name}"
        for source in (values, values.to(device)):
            result = source.type(name)
            assert result.device.type == device.type, f"type({name!r}) gives a tensor on {result.device}"
            oracle.assert_equal(result, values.to(dtype))

    check_each(common_dtypes(backend), check)


def test_one_element_converts_to_a_python_number(backend, device):
    """`item`, `int`, `float`, `bool` and formatting read the right element, wherever it lies in its storage.

    Stopping criteria in transformers, schedulers in diffusers and logging in Lightning depend on them.
    """
    readers = {
        "item": torch.Tensor.item,
        "tolist": torch.Tensor.tolist,
        "int": int,
        "float": float,
        "bool": bool,
        "format": lambda x: f"{x.sum():.2f}",
    }

    def ask(read, dtype, x):
        x = cast(x, dtype)
        return [read(one) for one in (x[0, 0], x[2, 3], x[1:2, 2:3], x.T[3, 1])]

    cases = crossed(readers, common_dtypes(backend))
    compare_answers(device, {name: partial(ask, *case) for name, case in cases.items()}, torch.arange(12.0).view(3, 4))


def test_tensors_work_in_pythons_protocols(device):
    """A tensor can be iterated, unpacked, searched, compared and sorted, and an integer one can be an index or a size.

    transformers does so with token ids and lengths, and diffusers with time steps.
    """
    questions = {
        "len": len,
        "iteration": lambda x: [int(one) for one in x],
        "reversed": lambda x: reversed(x).tolist(),
        "in": lambda x: (7 in x, 5 in x),
        "max and sum": lambda x: (int(max(x)), int(sum(x))),
        "sorted": lambda x: [int(one) for one in sorted(x)],
        "index of a list": lambda x: "abcdefgh"[x[2]],
        "range": lambda x: list(range(x[1], x[0])),
        "bounds of a slice": lambda x: x[x[1] : x[0]].tolist(),
        "size of a view": lambda x: x.view(x[3], -1).tolist(),
        "sizes of a split": lambda x: [len(part) for part in x.split([x[1], x[0]])],
        "if": lambda x: [bool(one) for one in (x[0] > 2, x[0] > 3, (x == 7).any(), (x > 1).all())],
        "equal": lambda x: (torch.equal(x, x.clone()), torch.equal(x, x.flip(0)), torch.equal(x, x[:2])),
        "allclose": lambda x: (torch.allclose(x * 1.0, x + 1e-7), torch.allclose(x * 1.0, x + 0.1)),
    }
    compare_answers(device, questions, torch.tensor([3, 1, 7, 2]))


def test_any_view_converts_to_lists_and_arrays(device):
    """`tolist` and `numpy` give the elements that a view shows, with its shape and dtype.

    Tokenizers decode from lists, and pipelines in transformers and diffusers return arrays.
    """

    def described(array):
        return array.dtype, array.shape, array.tolist()

    readers = {
        "tolist": torch.Tensor.tolist,
        "cpu().numpy()": lambda x: described(x.cpu().numpy()),
        "numpy(force=True)": lambda x: described(x.detach().requires_grad_().numpy(force=True)),
        "long().cpu().numpy()": lambda x: described(cast(x, torch.int64).cpu().numpy()),
    }
    cases = crossed(readers, VIEWS)
    questions = {name: lambda x, case=case: case[0](case[1](x)) for name, case in cases.items()}
    compare_answers(device, questions, numbered(3, 4))


def test_numpy_never_reads_device_memory_as_its_own(device):
    """Handing a device tensor straight to NumPy either raises, or gives the right values.

    It happens wherever user code, or a metric, forgets `cpu()`.
    """
    values = numbered(3, 4)

    def check(convert):
        tensor = values.to(device) + 1
        try:
            array = convert(tensor)
        except (TypeError, RuntimeError):
            return
        assert array.tolist() == (values + 1).tolist(), f"it gives {array.tolist()}"

    check_each({"numpy": torch.Tensor.numpy, "asarray": np.asarray}, check)


def test_host_scalars_mix_with_device_tensors(oracle):
    """NumPy scalars, and CPU tensors without dimensions, can stand on either side of an operator on a device tensor.

    The schedulers of diffusers keep their coefficients on the CPU, often in float64.
    """
    coefficients = torch.tensor([8.0, 2.0, 4.0])
    scalars = {
        "an element on the CPU": coefficients[1],
        "a float64 element on the CPU": coefficients.double()[1],
        "an integer on the CPU": torch.tensor(2),
        "a NumPy scalar": np.float64(2),
    }
    uses = {
        "x + s": operator.add,
        "s - x": lambda x, s: s - x,
        "s * x": lambda x, s: s * x,
        "x / s": operator.truediv,
        "x *= s": operator.imul,
        "x > s": operator.gt,
        "fill_": torch.Tensor.fill_,
        "masked_fill": lambda x, s: x.masked_fill(x > 5, s),
    }

    def check(case):
        use, scalar = case
        result = oracle.compare(lambda x: use(x, scalar), numbered(3, 4))
        assert_dtype(result, use(numbered(3, 4), scalar).dtype, "the result")

    check_each(crossed(uses, scalars), check)


INDICES = {
    "a list": lambda x: [2, 0],
    "two lists": lambda x: ([2, 0], [1, -1]),
    "a list after a slice": lambda x: (slice(1, None), [3, 0]),
    "a NumPy array": lambda x: np.array([2, 0]),
    "a tensor on the CPU": lambda x: torch.tensor([2, 0]),
    "a mask on the CPU": lambda x: torch.tensor([True, False, True]),
    "a CPU and a device tensor": lambda x: (torch.arange(3), torch.tensor([1, 3, 0]).to(x.device)),
    "a scalar on the device": lambda x: torch.tensor(1).to(x.device),
    "None and an ellipsis": lambda x: (None, ..., -1),
    "a mask after an ellipsis": lambda x: (..., torch.tensor([True, False, False, True]).to(x.device)),
    "a mask that is all false": lambda x: x < 0,
}


def test_indices_may_come_from_the_host(oracle):
    """Lists, arrays and CPU tensors index a device tensor, alone or mixed with slices and device tensors.

    transformers picks each sequence's last token in this way, and diffusers each sample's coefficients.
    """
    reads = {name: lambda x, index=index: x[index(x)] for name, index in INDICES.items()}
    compare_each(oracle, reads, numbered(3, 4), exact=True)


def test_assignment_takes_any_index_and_value(oracle):
    """`x[index] = value` and `x[index] += value` work for each kind of index, with a number or a tensor.

    The logits processors of transformers ban tokens in these ways.
    """

    def write(index, value, x):
        x[index(x)] = value(x, index(x))
        return x

    values = {
        "a number": lambda x, index: -torch.inf,
        "a scalar on the device": lambda x, index: x.max() + 1,
        "a sum": lambda x, index: x[index] + 20,
    }
    writes = {name: partial(write, *case) for name, case in crossed(INDICES, values).items()}
    compare_each(oracle, writes, numbered(3, 4), exact=True)


def test_a_tensor_says_where_it_is(device):
    """A tensor's device survives copying and printing, and agrees with `get_device`, `is_cpu` and `is_meta`.

    Accelerate's device maps use devices as keys and pass them on as strings.
    """
    tensor = torch.ones(3).to(device) + 1
    facts = {
        "device": lambda: is_on(tensor, device),
        "get_device": lambda: tensor.get_device() == (-1 if tensor.device.index is None else tensor.device.index),
        "is_cpu": lambda: tensor.is_cpu == (device.type == "cpu"),
        "is_meta": lambda: not tensor.is_meta,
        f"is_{device.type}": lambda: getattr(tensor, f"is_{device.type}", True),
        "str": lambda: torch.device(str(tensor.device)) == tensor.device,
        "hash": lambda: tensor.device in {torch.ones(1).to(device).device},
        "deepcopy": lambda: copy.deepcopy(tensor.device) == tensor.device,
        "pickle": lambda: pickle.loads(pickle.dumps(tensor.device)) == tensor.device,
        "the devices of views": lambda: {one.device for one in (tensor.data, tensor[1:], *tensor)} == {tensor.device},
    }

    def check(holds):
        assert holds(), f"it disagrees for a tensor on {tensor.device}"

    check_each(facts, check)


def test_dlpack_hands_over_the_same_memory(device, oracle):
    """A tensor that goes out and in through DLPack keeps its device and values, and shares its memory.

    transformers takes ONNX Runtime's results through it.
    """
    try:
        torch.ones(3).to(device).__dlpack_device__()
        dlpack.to_dlpack(torch.ones(3).to(device))
    except (BufferError, RuntimeError, ValueError) as error:
        unsupported(f"DLPack does not cover this device: {one_line(error)}")

    def exchanged(take, x):
        imported = torch.from_dlpack(take(x))
        x.add_(1)
        return imported

    views = {name: VIEWS[name] for name in ("a whole tensor", "a row", "a transposed slice")}
    compare_each(oracle, {name: partial(exchanged, take) for name, take in views.items()}, numbered(3, 4), exact=True)
