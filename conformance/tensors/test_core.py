"""What every backend must do. None of it may be refused."""

import pytest
import torch

from torchvet.checks import level

pytestmark = level("quick")


@pytest.mark.parametrize(
    "shape",
    [(), (0,), (1,), (7,), (3, 5), (2, 3, 4, 5), (257, 129)],
    ids=lambda shape: "x".join(map(str, shape)) or "scalar",
)
def test_float32_survives_a_round_trip(device, oracle, shape):
    """A float32 tensor moves to the device, says that it is there, and comes back unchanged."""
    values = torch.randn(shape)
    moved = values.to(device)
    assert moved.device.type == device.type
    oracle.assert_equal(moved, values)


def test_arithmetic_is_right(oracle):
    """The four basic operations give the CPU's answers, with tensors and with Python numbers."""

    def compute(x, y):
        return {
            "+": x + y,
            "-": x - y,
            "*": x * y,
            "/": x / y,
            "number on the left": 2 - x,
            "on the right": x * 0.5,
        }

    oracle.compare(compute, torch.randn(33, 17), torch.rand(33, 17) + 0.5)


def test_matmul_is_right(oracle):
    """Matrix products are right for sizes that fill a kernel's tiles and for sizes that do not."""
    for rows, inner, columns in [(1, 1, 1), (3, 5, 7), (64, 64, 64), (65, 129, 33), (2, 1100, 3)]:
        oracle.compare(torch.matmul, torch.randn(rows, inner), torch.randn(inner, columns), uses="matmul")
