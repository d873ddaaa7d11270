"""Where autocast is in force, and how long it may keep a weight's cast."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import torch
from torch import nn
from torch.nn import functional

from torchvet.checks import requires, unsupported
from torchvet.testing.samples import assert_dtype, assert_products_are_in

pytestmark = requires("autocast")


@pytest.fixture
def dtype(backend):
    return backend.autocast_dtypes()[0]


@pytest.fixture
def assert_applies(device, oracle, dtype):
    """Asserts that a linear layer, here and now, is lowered and computes with the given weight's values."""

    def check(weight, values, what):
        inputs = torch.randn(6, 8)
        output = functional.linear(inputs.to(device), weight)
        assert_dtype(output, dtype, what)
        oracle.assert_close(output, inputs.double() @ values.double().T, what, uses="matmul")

    return check


def as_weight(values, device):
    return nn.Parameter(values.clone().to(device))


def test_a_disabled_region_runs_in_float32(device, oracle, dtype):
    """Inside `autocast(enabled=False)` products have float32's dtype and accuracy, and afterwards are lowered again."""
    layer = nn.Linear(16, 8)

    def nested(layer, inputs):
        with torch.autocast(device.type, dtype):
            assert_dtype(layer(inputs), dtype, "before the disabled region, the layer's output")
            with torch.autocast(device.type, enabled=False):
                output = layer(inputs)
            assert_dtype(layer(inputs), dtype, "after the disabled region, the layer's output")
        return output

    oracle.compare(nested, layer, torch.randn(6, 16), reference=lambda layer, x: layer(x), uses="matmul")


def test_nested_regions_each_have_their_dtype(backend, device):
    """A region of one reduced dtype inside a region of the other uses its own, and then gives way again."""
    if len(backend.autocast_dtypes()) < 2:
        unsupported("the backend has only one autocast dtype")
    outer, inner = backend.autocast_dtypes()[:2]
    with torch.autocast(device.type, outer):
        assert_products_are_in(outer, device, "in the outer region")
        with torch.autocast(device.type, inner):
            assert_products_are_in(inner, device, "in the inner region")
        assert_products_are_in(outer, device, "back in the outer region")


def test_an_error_ends_the_region(device, dtype):
    """After an operator raises inside a region, autocast still works there, and is off once the error has left it."""
    misfit = torch.ones(2, 3).to(device)
    with suppress(LookupError), torch.autocast(device.type, dtype):
        with suppress(RuntimeError):
            torch.mm(misfit, misfit)
        assert_products_are_in(dtype, device, "after an operator raised under autocast")
        raise LookupError
    assert_products_are_in(torch.float32, device, "after an error left the region")


def test_autocast_belongs_to_its_thread(device, dtype):
    """A region in one thread lowers that thread's products, and no other thread's."""

    def in_a_region():
        with torch.autocast(device.type, dtype):
            assert_products_are_in(dtype, device, "in another thread's own region")

    with ThreadPoolExecutor(1) as thread, torch.autocast(device.type, dtype):
        thread.submit(assert_products_are_in, torch.float32, device, "in a thread that has no region").result()
        thread.submit(in_a_region).result()
        assert_products_are_in(dtype, device, "after another thread left its region")


def test_autocast_keeps_to_its_device_type(device, dtype):
    """The device's autocast leaves CPU tensors alone, and the CPU's autocast leaves the device's alone."""
    cpu = torch.device("cpu")
    if device.type == cpu.type:
        pytest.skip("the device is the CPU")
    with torch.autocast(device.type, dtype):
        assert_products_are_in(dtype, device)
        assert_products_are_in(torch.float32, cpu, "on the CPU, under the device's autocast")
    with torch.autocast(cpu.type):
        assert_products_are_in(torch.float32, device, "on the device, under the CPU's autocast")


def test_autocast_covers_every_device(device, other_device, dtype):
    """One region lowers products on each device of the backend, and leaves their results where they were made."""
    with torch.autocast(device.type, dtype):
        for one in (device, other_device):
            square = as_weight(torch.ones(4, 4), one)
            product = square @ square
            assert_dtype(product, dtype, f"a product on {one}")
            assert product.device == square.device, f"a product on {one} came out on {product.device}"


def test_autocast_works_in_inference_mode(device, dtype, assert_applies):
    """Autocast lowers products in inference mode too, whichever of the two is entered first."""
    values = torch.randn(8, 8)
    weight = as_weight(values, device)
    with torch.inference_mode(), torch.autocast(device.type, dtype):
        assert_applies(weight, values, "the output under autocast inside inference mode")
    with torch.autocast(device.type, dtype), torch.inference_mode():
        assert_applies(weight, values, "the output in inference mode inside autocast")


def test_a_new_region_sees_updated_weights(device, dtype, assert_applies):
    """No cast of a weight outlives its region, whether the weight is then changed in place or through `.data`."""
    values = torch.randn(8, 8)
    weight = as_weight(values, device)
    changes = {
        "at first": lambda: None,
        "after a change in place": lambda: weight.mul_(-2),
        "after a change through .data": lambda: weight.data.mul_(-2),
    }
    for count, (when, change) in enumerate(changes.items()):
        with torch.no_grad():
            change()
        with torch.autocast(device.type, dtype):
            assert_applies(weight, values * (-2) ** count, f"the output {when}")


def test_weights_never_get_each_others_casts(device, dtype, assert_applies):
    """In one region, weights of one shape each get their own cast, even if one takes over a freed one's memory."""
    with torch.autocast(device.type, dtype):
        for count in range(1, 9):
            values = torch.randn(8, 8)
            assert_applies(as_weight(values, device), values, f"the output for weight {count}")


@pytest.mark.parametrize("kind", ["buffer", "cache_disabled"])
def test_uncached_tensors_are_cast_afresh(device, dtype, assert_applies, kind):
    """A change within a region is seen at once in a tensor that needs no gradient, or with the cache disabled."""
    values = torch.randn(8, 8)
    weight = as_weight(values, device).requires_grad_(kind != "buffer")
    with torch.autocast(device.type, dtype, cache_enabled=kind == "buffer"):
        assert_applies(weight, values, "the first output")
        with torch.no_grad():
            weight.neg_()
        assert_applies(weight, -values, "the output after the change")
