"""A tensor keeps its values through every way of reaching the device and of coming back, whatever made it."""

import io
import itertools
import mmap
import pickle
import warnings
from functools import partial

import numpy
import pytest
import torch
from torch import nn

from torchvet.checks import requires
from torchvet.testing.samples import numbered, require_dtype, usable_dtypes
from torchvet.testing.subcases import check_each


def values(*shape, dtype=torch.float32):
    """Whole numbers that every dtype holds, so that a cast keeps them."""
    return (numbered(*shape) % (2 if dtype == torch.bool else 127)).to(dtype)


def array(*shape, dtype="float32"):
    return values(*shape).numpy().astype(dtype)


def in_inference_mode(make):
    with torch.inference_mode():
        return make()


def views(place, dtypes):
    """Tensors that can be made on either side. `place` puts a dense tensor there."""
    makers = {
        "dense": lambda: place(values(6, 7)),
        "without dimensions": lambda: place(values(6, 7))[4, 5],
        "without elements": lambda: place(torch.zeros(0, 3)),
        "one element with odd strides": lambda: place(values(6, 7))[2:3, 4:5],
        "a column with a dimension of one": lambda: place(values(6, 7))[:, 3:4],
        "transposed, with an offset": lambda: place(values(3, 6, 7))[1].t(),
        "a view of a view of a view": lambda: place(values(4, 6, 7)).permute(2, 0, 1)[1::2].flatten(1)[:, 3:],
        "channels last": lambda: place(values(2, 4, 5, 3)).permute(0, 3, 1, 2),
        "a slice of channels last": lambda: place(values(3, 4, 5, 6)).permute(0, 3, 1, 2)[1:, 2:5],
        "five dimensions": lambda: place(values(2, 3, 2, 3, 4)).permute(4, 2, 0, 3, 1),
        "an expanded row": lambda: place(values(6, 7))[2].expand(5, 7),
        "an expanded element": lambda: place(values(6))[3].expand(4, 5),
        "overlapping windows": lambda: place(values(20)).unfold(0, 5, 2),
        "a part of a split": lambda: place(values(6, 9)).split(3, 1)[1],
        "a parameter": lambda: nn.Parameter(place(values(6, 7))),
        "an output with a gradient function": lambda: place(values(6, 7)).requires_grad_().t() * 1,
        "made in inference mode": lambda: in_inference_mode(lambda: place(values(6, 7))),
        "changed in place": lambda: place(values(6, 7)).add_(1),
        "large and strided": lambda: place(values(523, 515))[2:].t(),
    }
    for name, dtype in dtypes.items():
        base = partial(lambda dtype: place(values(7, 9, dtype=dtype)), dtype)
        makers[f"{name} at an odd offset"] = lambda base=base: base()[3:]
        makers[f"{name} with gaps"] = lambda base=base: base()[1::2, 1::3].t()
    return makers


class Host:
    """The kinds of host memory that a tensor may lie in."""

    def __init__(self, backend, folder):
        self._pinning, self._paths = backend.pinning(), (folder / str(number) for number in itertools.count())

    def writable(self):
        makers = {
            "NumPy": lambda: torch.from_numpy(array(6, 7)),
            "NumPy in Fortran order": lambda: torch.from_numpy(numpy.asfortranarray(array(4, 6, 7))),
            "NumPy with odd strides": lambda: torch.from_numpy(array(9, 11)[1::3, 2::2]),
            "a field of NumPy records": lambda: torch.from_numpy(self._records()["second"]),
            "DLPack": lambda: torch.from_dlpack(array(6, 7)[2:]),
            "a buffer, at an offset": lambda: self._in_buffer(4),
            # As in checkpoint files, whose header may have any length.
            "a buffer, between machine words": lambda: self._in_buffer(1),
            "pickled": lambda: pickle.loads(pickle.dumps(values(6, 7)[1:].t())),
            "loaded": lambda: torch.load(self._saved(io.BytesIO()), weights_only=True)[1],
            "loaded with mmap": lambda: torch.load(self._saved(str(next(self._paths))), weights_only=True, mmap=True)[
                1
            ],
            "a mapped file": lambda: torch.from_numpy(numpy.load(self._npy(), mmap_mode="r+"))[1:],
            "shared memory": lambda: values(6, 7).share_memory_()[1:],
        }
        if pinning := self._pinning:
            makers["pinned"] = lambda: pinning.pin(values(6, 7))
            makers["pinned, at an offset"] = lambda: pinning.pin(values(6, 7))[3:]
            makers["pinned, with gaps"] = lambda: pinning.pin(values(6, 7))[:, 1::2].t()
        return makers

    def read_only(self):
        return {
            "bytes": lambda: torch.frombuffer(array(42).tobytes(), dtype=torch.float32),
            "NumPy, broadcast": lambda: torch.from_numpy(numpy.broadcast_to(array(7), (6, 7))),
            # A write to these pages, or an attempt to lock them for writing, is fatal.
            "a file mapped read-only": lambda: torch.from_numpy(numpy.load(self._npy(), mmap_mode="r")),
        }

    def _records(self):
        records = numpy.zeros(9, [("first", "int32"), ("second", "float32"), ("third", "float32")])
        records["second"] = array(9)
        return records

    def _in_buffer(self, offset):
        buffer = mmap.mmap(-1, mmap.PAGESIZE)
        buffer[offset : offset + 4 * 42] = array(42).tobytes()
        return torch.frombuffer(buffer, dtype=torch.float32, count=42, offset=offset)

    def _saved(self, file):
        torch.save(list(values(3, 6, 7)), file)  # views of one storage
        return io.BytesIO(file.getvalue()) if isinstance(file, io.BytesIO) else file

    def _npy(self):
        path = next(self._paths).with_suffix(".npy")
        numpy.save(path, array(6, 7))
        return path


@pytest.fixture
def host(backend, tmp_path):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(is not writable|To copy construct)")
        yield Host(backend, tmp_path)


def blank(like, side, dtype=None):
    return torch.full(like.shape, 1, dtype=dtype or like.dtype).to(side)


def other_dtype(tensor):
    return torch.int64 if tensor.is_floating_point() else torch.float32


def holder(tensor):
    module = nn.Module()
    if tensor.is_floating_point() and not tensor.is_inference():
        module.held = nn.Parameter(tensor.detach())
    else:
        module.register_buffer("held", tensor)
    return module


def loaded(tensor, side):
    module = holder(blank(tensor, side))
    module.load_state_dict({"held": tensor})
    return module.held


def into_a_row(tensor, side, **options):
    return blank(tensor.expand(2, *tensor.shape), side)[1].copy_(tensor, **options)


def assigned(tensor, side):
    target = blank(tensor, side)
    target[...] = tensor
    return target


# By kind: each way to get a tensor to a side, which is the device or the CPU.
WAYS = {
    "to": {
        "to": lambda x, side: x.to(side),
        "to, made contiguous": lambda x, side: x.to(side, memory_format=torch.contiguous_format),
        "to another tensor's place": lambda x, side: x.to(blank(x, side)),
    },
    "copy_": {
        "copy_": lambda x, side: blank(x, side).copy_(x),
        "copy_ into a row": into_a_row,
        "assignment": assigned,
    },
    "non_blocking": {
        "to": lambda x, side: x.to(side, non_blocking=True),
        "copy_ into a row": partial(into_a_row, non_blocking=True),
    },
    "cast": {
        "to": lambda x, side: x.to(side, other_dtype(x)),
        "copy_": lambda x, side: blank(x, side, other_dtype(x)).copy_(x),
    },
    "constructor": {
        "torch.tensor": lambda x, side: torch.tensor(x, device=side),
        "as_tensor": lambda x, side: torch.as_tensor(x, device=side),
    },
    "module": {
        "Module.to": lambda x, side: holder(x).to(side).held,
        "load_state_dict": loaded,
    },
}
each_way = pytest.mark.parametrize("way", WAYS)


def crossed(makers, ways):
    return {f"{maker}, by {way}": (makers[maker], ways[way]) for maker in makers for way in ways}


def plain(tensor):
    """A dense copy in ordinary memory."""
    return torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())


def assert_arrived(oracle, result, side, expected, way):
    assert result.device.type == torch.device(side).type, f"the result is on {result.device}"
    oracle.assert_equal(result, expected.to(other_dtype(expected)) if way == "cast" else expected)


def twice(make):
    """Return a function that makes the same values at each call, on whichever side."""
    state = torch.get_rng_state()
    return lambda *arguments: (torch.set_rng_state(state), make(*arguments))[1]


@each_way
def test_upload_keeps_values_whatever_made_them(backend, device, oracle, host, way):
    """Values reach the device from any layout, dtype and kind of host memory, and then no longer follow the source."""
    read_only = host.read_only()
    makers = {**views(torch.clone, usable_dtypes(backend)), **host.writable(), **read_only}
    # Its sign is a flag of the tensor's, and is not in its memory.
    makers["a negated view"] = lambda: torch.complex(values(6, 7), -values(6, 7)).conj().imag

    def check(case):
        make, upload = case
        source = make()
        expected, result = plain(source), upload(source, device)
        if way == "non_blocking":
            backend.synchronize(result)
        oracle.assert_equal(plain(source), expected, "afterwards, the source")
        if device.type != "cpu" and make not in read_only.values():
            source.untyped_storage().fill_(0)
        assert_arrived(oracle, result, device, expected, way)

    check_each(crossed(makers, WAYS[way]), check)


@each_way
def test_download_keeps_values_whatever_made_them(backend, device, oracle, way):
    """Values reach the host from any layout and dtype, and from results, parameters and inference tensors."""
    dtypes = usable_dtypes(backend)
    on_host, on_device = views(torch.clone, dtypes), views(lambda tensor: tensor.to(device), dtypes)

    def check(case):
        name, download = case
        make = twice(lambda makers: makers[name]())
        expected, source = plain(make(on_host)), make(on_device)
        result = download(source, "cpu")
        if way == "non_blocking":
            backend.synchronize(source)
        assert_arrived(oracle, result, "cpu", expected, way)

    check_each(crossed({name: name for name in on_host}, WAYS[way]), check)


@pytest.mark.parametrize("non_blocking", [False, True], ids=["blocking", "non_blocking"])
def test_download_fills_any_host_memory(backend, device, oracle, host, non_blocking):
    """A copy from the device lands in the very memory of its target, which NumPy, a file or a process may share."""

    def check(make):
        target = make()
        alias, expected = target[...], -1 - numbered(*target.shape)
        source = expected.to(device)
        target.copy_(source, non_blocking=non_blocking)
        if non_blocking:
            backend.synchronize(source)
        oracle.assert_equal(alias, expected, "the target's memory")

    check_each(host.writable(), check)


def test_python_and_numpy_data_reach_the_device(backend, device, oracle, host):
    """Lists, numbers and NumPy arrays become device tensors with the values and dtype that they get on the CPU."""
    dtypes = usable_dtypes(backend)
    data = {
        "a float": 2.5,
        "a large integer": 2**40 + 1,
        "a bool": True,
        "nested lists": values(2, 3, 4).tolist(),
        "a tuple of integers and floats": (1, 2.5, -3),
        "a range": range(3, 40, 7),
        "a NumPy scalar": numpy.float32(1.5),
        "an array without dimensions": numpy.array(7, "int64"),
        "a list of arrays": list(array(3, 4)),
        "a list of tensors": list(values(5)),
        "an array in Fortran order": numpy.asfortranarray(array(4, 6, 7)),
        "a broadcast array": numpy.broadcast_to(array(7), (6, 7)),
        **{f"a strided array of {name}": array(9, 11, dtype=name)[1::3, 2::2] for name in dtypes if name != "bfloat16"},
    }
    ways = {
        "torch.tensor": lambda source, side: torch.tensor(source, device=side),
        "as_tensor": lambda source, side: torch.as_tensor(source, device=side),
        "new_tensor": lambda source, side: torch.ones(1).to(side).new_tensor(source),
    }
    cases = crossed(data, ways)
    # NumPy's default dtype must get through a device that lacks it, if another is asked for.
    cases["float64 as float32"] = (
        array(6, 7, dtype="float64"),
        lambda x, side: torch.tensor(x, dtype=torch.float32, device=side),
    )

    def check(case):
        source, construct = case
        assert_arrived(oracle, construct(source, device), device, construct(source, "cpu"), "constructor")

    check_each(cases, check)


def test_values_reach_python_and_numpy(backend, device):
    """`tolist`, `numpy` and `item` give the values of a device tensor of any layout and dtype."""
    dtypes = usable_dtypes(backend)
    on_host, on_device = views(torch.clone, dtypes), views(lambda tensor: tensor.to(device), dtypes)
    ways = {
        "tolist": lambda x: x.tolist(),
        "numpy": lambda x: (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True).tolist(),
        "item": lambda x: x[(-1,) * x.dim()].item() if x.numel() else None,
    }

    def check(case):
        name, read = case
        make = twice(lambda makers: makers[name]())
        expected, seen = read(make(on_host)), read(make(on_device))
        if seen != expected or type(seen) is not type(expected):
            raise AssertionError(f"it gives {str(seen)[:60]}, not {str(expected)[:60]}")

    check_each(crossed({name: name for name in on_host}, ways), check)


@requires("complex64")
def test_conjugated_and_negated_views_keep_their_sign(backend, device, oracle):
    """A sign that is only a flag of the source or of the target is applied on the way to the device and back."""
    require_dtype(device, torch.complex64)
    numbers = torch.complex(values(6, 7), values(6, 7) + 1)
    makers = {
        "conjugated": torch.conj,
        "conjugated and transposed": lambda x: x[1:].mH,
        "negated": lambda x: x.conj().imag,
    }
    ways = {f"{kind}: {name}": way for kind in ("to", "copy_", "constructor") for name, way in WAYS[kind].items()}
    ways["copy_ into a conjugated view"] = lambda x, side: blank(x, side).conj().copy_(x)

    def check(case):
        view, move = case
        for start, end in (("cpu", device), (device, "cpu")):
            result = move(view(numbers.to(start)), end)
            oracle.assert_equal(plain(result.resolve_conj().resolve_neg().cpu()), plain(view(numbers)), f"on {end}, it")

    check_each(crossed(makers, ways), check)
