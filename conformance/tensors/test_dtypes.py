"""Each dtype is what it claims to be, out to its limits."""

import pytest
import torch

from torchvet.checks import level, may_refuse, requires
from torchvet.testing.blockers import cast
from torchvet.testing.samples import CORE_DTYPES, DTYPES, FLOATS, INTEGERS, extremes, require_dtype, usable_dtypes
from torchvet.testing.subcases import check_each, compare_each


def each_of(dtypes):
    cases = [pytest.param(dtype, marks=[level("quick")] if dtype in CORE_DTYPES else []) for dtype in dtypes]
    return pytest.mark.parametrize("dtype", cases)


@each_of(DTYPES)
def test_extreme_values_survive_a_round_trip(device, oracle, dtype):
    """A dtype's largest, smallest and finest values come back from the device unchanged."""
    require_dtype(device, dtype)
    oracle.compare(lambda x: {"moved": x, "cloned": x.clone()}, extremes(dtype), exact=True)


@each_of(INTEGERS)
def test_integer_arithmetic_is_exact(device, oracle, dtype):
    """Integers are computed exactly up to their limits, not in a float or in a narrower integer."""
    require_dtype(device, dtype)
    top = torch.iinfo(dtype).max
    large = torch.tensor([top - 3, top - 4, top // 2 + 2, top // 3, 5], dtype=dtype)
    small = torch.tensor([3, 1, 2, 3, 2], dtype=dtype)
    operators = {
        "add": lambda x, y: x + y,
        "subtract": lambda x, y: x - y,
        "multiply": lambda x, y: (x >> 2) * y,
        "floor divide": lambda x, y: x // y,
        "compare": lambda x, y: x + y > x,
        "max": lambda x, y: x.max(),
        "sum": lambda x, y: x[2:].sum(),
        "bitwise": lambda x, y: x ^ y,
    }
    compare_each(oracle, operators, large, small, exact=True)


@each_of(FLOATS)
def test_float_arithmetic_keeps_its_digits_and_range(device, oracle, dtype):
    """Arithmetic in a floating dtype keeps that dtype's last digit, and its largest and smallest magnitudes."""
    require_dtype(device, dtype)
    real = torch.finfo(dtype)
    x = torch.tensor([1 + real.eps, real.max / 4, real.tiny * 4, -3 - 2 * real.eps], dtype=dtype)
    y = torch.tensor([1, real.max / 8, real.tiny * 2, -3], dtype=dtype)
    # Every result is exactly representable, so rounding modes do not matter.
    operators = {
        "subtract": torch.sub,
        "double": lambda x, y: x + x,
        "halve": lambda x, y: x * 0.5,
        "compare": torch.gt,
    }
    compare_each(oracle, operators, x, y, exact=True)


@requires("float64")
def test_float64_kernels_compute_in_float64(device, oracle):
    """Products, reductions and functions of float64 tensors are accurate far beyond float32."""
    require_dtype(device, torch.float64)
    operators = {
        "matmul": lambda x: x @ x.T,
        "sum": lambda x: x.sum(1),
        "divide": lambda x: x / x.flip(0),
        "scalar": lambda x: x * 0.1,
        "sqrt": torch.sqrt,
        "exp": torch.exp,
    }
    compare_each(oracle, operators, torch.rand(9, 33, dtype=torch.float64) + 0.5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_reductions_accumulate_widely(device, oracle, dtype):
    """Long sums and means in half precision neither stall nor overflow on the way to a result that fits."""
    require_dtype(device, dtype)
    values = (torch.rand(3, 10_000) + 0.5).to(dtype)
    reductions = {"sum": torch.sum, "sum of rows": lambda x: x.sum(1), "mean": lambda x: (x * 64).mean(1)}
    compare_each(oracle, reductions, values)


@requires("complex64")
def test_complex_arithmetic_is_right(device, oracle):
    """Complex products, magnitudes and lazily conjugated views give the CPU's answers."""
    require_dtype(device, torch.complex64)

    def compute(x, y):
        with may_refuse("complex arithmetic"):
            return {"product": x * y, "abs": x.abs(), "conj": x.conj(), "conj + y": x.conj() + y, "imag": x.imag}

    oracle.compare(compute, *torch.randn(2, 17, dtype=torch.complex64))


def test_casts_between_dtypes_are_right(backend, device, oracle):
    """A cast between any two of the backend's dtypes gives the CPU's values."""
    dtypes = usable_dtypes(backend)
    values = torch.tensor([0, 0.25, 0.75, 1, 1.5, 2.5, 100, 127])

    def check(source):
        oracle.compare(lambda x: {name: x.to(to) for name, to in dtypes.items()}, values.to(source), exact=True)

    check_each({f"from {name}": dtype for name, dtype in dtypes.items()}, check)


@level("quick")
def test_casts_truncate_and_test_for_zero(oracle):
    """Floats become integers by rounding towards zero, and anything but zero becomes true."""
    floats = torch.tensor([-2.75, -1.5, -0.5, 0, 1e-20, 0.999, 1.5, 256, 2**24 + 2, -3e9])
    oracle.compare(lambda x: {"int64": x.long(), "bool": x.bool()}, floats, exact=True)
    oracle.compare(lambda x: {"float32": x.float(), "bool": x.bool()}, torch.tensor([0, -1, 256, 2**32]), exact=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrowing_casts_round_to_nearest(device, oracle, dtype):
    """A cast from float32 to half precision rounds to the nearest value, and keeps infinities and NaN."""
    require_dtype(device, dtype)
    steps = 1 + torch.tensor([0.25, 0.75, 1.25, 1.75]) * torch.finfo(dtype).eps
    values = torch.cat([steps, -steps, torch.tensor([torch.inf, -torch.inf, torch.nan])])
    oracle.compare(lambda x: x.to(dtype), values, exact=True)


def test_mixed_dtypes_are_promoted(backend, oracle):
    """Operands of different dtypes are promoted by torch's rules, in the result's dtype and in its values."""
    dtypes = usable_dtypes(backend)
    pairs = [("int64", "float32"), ("bool", "int64"), ("bool", "float32"), ("uint8", "int8"), ("int32", "int64")]
    pairs += [("float16", "float32"), ("float16", "bfloat16"), ("int64", "float16"), ("float32", "float64")]
    if "int16" not in dtypes:
        pairs.remove(("uint8", "int8"))

    def check(pair):
        x, y = torch.tensor([200, 0, 3]).to(dtypes[pair[0]]), torch.tensor([100.5, -1.25, 2]).to(dtypes[pair[1]])
        oracle.compare(lambda x, y: {"x + y": x + y, "y * x": y * x, "x > y": x > y}, x, y, exact=True)

    check_each({" with ".join(pair): pair for pair in pairs if set(pair) <= dtypes.keys()}, check)


@level("quick")
def test_scalars_and_integers_are_promoted(oracle):
    """Python numbers, scalar CPU tensors, true division and sums of booleans give the CPU's dtypes and values."""
    operators = {
        "integer * float": lambda x: x * 0.5,
        "integer / integer": lambda x: x / 4,
        "integer < float": lambda x: x < 2.5,
        "CPU scalar tensor": lambda x: cast(x, torch.float32) * torch.tensor(1.5),
        "sum of booleans": lambda x: (x > 0).sum(),
        "boolean + integer": lambda x: (x > 0) + 2,
    }
    compare_each(oracle, operators, torch.arange(-3, 300), exact=True)


def test_python_numbers_pass_both_ways_unchanged(device):
    """Python numbers keep all their digits on the way into a tensor, and on the way out through `item`."""
    for number in (2**53 + 1, -(2**31) - 1, 1 + 2**-23, True):
        blank = torch.zeros(2, dtype=torch.tensor(number).dtype).to(device)
        made = {"full": torch.full((2,), number, device=device), "add": blank + number, "fill_": blank.fill_(number)}
        for name, tensor in made.items():
            read = tensor[1].item()
            assert read == number and type(read) is type(number), f"{number!r} through {name} is read as {read!r}"


def test_printing_shows_the_values(device):
    """A device tensor can be printed and formatted, and shows the values that it holds."""
    for values in (torch.tensor([1.5, -2.25, torch.nan]), torch.arange(2000)):
        printed = repr(values.to(device))
        assert printed.startswith(repr(values).removesuffix(")")), f"{values!r} is printed as {printed}"
    assert f"{torch.tensor(0.125).to(device):.2e}" == "1.25e-01"
