"""float32 products keep the digits that the adapter declares, and all of float32's range."""

import pytest
import torch
from torch.nn import functional

from torchvet.checks import level
from torchvet.testing.subcases import check_each

pytestmark = level("quick")

# Each lies between the worst error of that rounding, even towards zero, and the worst of the next coarser one.
LARGEST_ERROR = {"full": 2**-13, "tf32": 3 * 2**-10, "bf16": 2**-6}


def identity_kernel(channels, size):
    return functional.pad(torch.eye(channels)[:, :, None, None], [size // 2] * 4)


# A product with an identity adds nothing up, so that what comes out shows how the input was rounded.
# Libraries choose their kernels, and with them the precision, by size.
PRODUCTS = {
    "matmul": {
        "small": (torch.matmul, (5, 7), lambda: torch.eye(7)),
        "large": (torch.matmul, (256, 256), lambda: torch.eye(256)),
        "right operand": (lambda x, one: one @ x, (64, 64), lambda: torch.eye(64)),
        "batched": (torch.bmm, (3, 64, 64), lambda: torch.eye(64).repeat(3, 1, 1)),
        "linear": (lambda x, one: functional.linear(x, one, one.new_zeros(64)), (32, 64), lambda: torch.eye(64)),
    },
    "convolution": {
        "small": (functional.conv2d, (1, 3, 6, 6), lambda: identity_kernel(3, 1)),
        "1x1": (functional.conv2d, (2, 64, 8, 8), lambda: identity_kernel(64, 1)),
        "3x3": (lambda x, one: functional.conv2d(x, one, padding=1), (2, 32, 16, 16), lambda: identity_kernel(32, 3)),
    },
}


def worst_error(device, product, scale=1.0):
    multiply, shape, identity = product
    values = (1 + torch.rand(shape) / 16) * scale
    result = multiply(values.to(device), identity().to(device)).cpu()
    return float((result / values - 1).abs().max())


@pytest.mark.parametrize("operation", PRODUCTS)
def test_float32_is_as_precise_as_declared(device, oracle, operation):
    """Matrix products and convolutions round float32 inputs no further than the adapter declares."""
    declared = getattr(oracle.precision, operation)

    def check(product):
        error = worst_error(device, product)
        assert error <= LARGEST_ERROR[declared], f"the relative error is {error:.2g}, at the precision {declared!r}"

    check_each(PRODUCTS[operation], check)


@pytest.mark.parametrize("operation", PRODUCTS)
def test_float32_keeps_its_range(device, operation):
    """Matrix products and convolutions neither overflow nor flush float32 values that float16 could not hold."""

    def check(product):
        for scale in (2.0**80, 2.0**-80):
            error = worst_error(device, product, scale)
            assert error <= LARGEST_ERROR["bf16"], f"values near {scale:.0e} come out with a relative error of {error}"

    check_each(PRODUCTS[operation], check)
