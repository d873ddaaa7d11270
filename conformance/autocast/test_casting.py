"""Which dtype each family of operators runs in.

The lists of CPU, CUDA, MPS, XPU and XLA differ, so only what they share is demanded: products are lowered and
losses are raised. For softmax, sums and normalizations only the values count.
"""

import pytest
import torch
from torch import nn
from torch.nn import functional

from torchvet.checks import requires
from torchvet.testing.samples import assert_dtype, assert_products_are_in
from torchvet.testing.subcases import randomized

pytestmark = requires("autocast")

# By family: each operator, and the shapes of its arguments.
LOWERED = {
    "linear": {
        "linear": (functional.linear, (6, 16), (8, 16), (8,)),
        "linear on sequences": (functional.linear, (2, 6, 16), (8, 16), (8,)),
        "linear without bias": (functional.linear, (6, 16), (8, 16)),
    },
    "matmul": {
        "matmul": (torch.matmul, (2, 3, 6, 16), (16, 8)),
        "mm": (torch.mm, (6, 16), (16, 8)),
        "bmm": (torch.bmm, (2, 6, 16), (2, 16, 8)),
        "addmm": (torch.addmm, (8,), (6, 16), (16, 8)),
        "baddbmm": (torch.baddbmm, (2, 6, 8), (2, 6, 16), (2, 16, 8)),
    },
    "convolution": {
        "conv1d": (functional.conv1d, (2, 4, 9), (8, 4, 3), (8,)),
        "conv2d": (functional.conv2d, (2, 4, 6, 6), (8, 4, 3, 3), (8,)),
        "conv_transpose2d": (functional.conv_transpose2d, (2, 4, 4, 4), (4, 8, 3, 3), (8,)),
    },
}


def call_each(calls):
    return {name: function(*arguments) for name, (function, *arguments) in calls.items()}


def representable(dtype, *shape):
    """Float32 values that the reduced dtype holds exactly."""
    return torch.randn(shape).to(dtype).float()


@pytest.mark.parametrize("family", LOWERED)
def test_products_run_in_the_autocast_dtype(oracle, autocast_dtype, family):
    """Under autocast a product of float32 tensors has the reduced dtype, with values close to float32's."""
    calls = {name: (function, *map(torch.randn, shapes)) for name, (function, *shapes) in LOWERED[family].items()}
    uses = "convolution" if family == "convolution" else "matmul"
    results = oracle.compare(call_each, calls, uses=uses, depth=4, autocast=autocast_dtype, synchronize=True)
    for name, result in results.items():
        assert_dtype(result, autocast_dtype, f"the result of {name}")


def test_losses_run_in_float32(device, oracle, autocast_dtype):
    """Under autocast a loss of reduced inputs has the dtype float32, and float32's accuracy."""
    # The squares of these differences are beyond float16.
    far, near = 256 * representable(autocast_dtype, 12, 8), representable(autocast_dtype, 12, 8)
    calls = {
        "mse_loss": (functional.mse_loss, far, near),
        "l1_loss": (functional.l1_loss, far, near),
        "smooth_l1_loss": (functional.smooth_l1_loss, far, near),
        "binary_cross_entropy_with_logits": (functional.binary_cross_entropy_with_logits, near, (far > 0).float()),
        "nll_loss": (functional.nll_loss, -near.abs(), torch.randint(8, (12,))),
    }

    def from_reduced(calls):
        def reduced(tensor):
            return tensor.to(autocast_dtype) if tensor.is_floating_point() else tensor

        with torch.autocast(device.type, autocast_dtype):
            return {name: loss(*map(reduced, inputs)) for name, (loss, *inputs) in calls.items()}

    oracle.compare(from_reduced, calls, reference=call_each, synchronize=True)


def test_long_sums_keep_their_accuracy(device, oracle, autocast_dtype):
    """Under autocast, thousands of reduced terms add up without stalling, in products, softmax and normalizations."""
    terms = (torch.rand(4, 4096) + 0.5).to(autocast_dtype).float()
    calls = {
        "matmul": (lambda x: x @ x.T, terms),
        "sum": (lambda x: x.sum(1), terms),
        # This sum is beyond float16, though the mean is not.
        "mean": (lambda x: (x * 64).mean(1), terms),
        "softmax": (lambda x: x.softmax(1), terms),
        "layer_norm": (lambda x: functional.layer_norm(x * 64, (4096,)), terms),
    }

    def from_reduced(calls):
        assert_products_are_in(autocast_dtype, device)
        return {name: function(values.to(autocast_dtype)) for name, (function, values) in calls.items()}

    oracle.compare(from_reduced, calls, reference=call_each, uses="matmul", depth=4, autocast=autocast_dtype)


def test_layers_with_float32_weights_take_reduced_inputs(device, oracle, autocast_dtype):
    """Under autocast a layer with float32 weights accepts the reduced output of the layer before it."""
    layers = [nn.Linear(8, 8), nn.Conv2d(4, 8, 3), nn.LayerNorm(8), nn.BatchNorm2d(4), nn.GroupNorm(2, 4)]
    images = representable(autocast_dtype, 3, 4, 6, 8)
    calls = {type(layer).__name__: (randomized(layer), images) for layer in layers}

    def from_reduced(calls):
        return {name: layer(values.to(autocast_dtype)) for name, (layer, values) in calls.items()}

    options = {"uses": "convolution", "depth": 4, "autocast": autocast_dtype, "synchronize": True}
    results = oracle.compare(from_reduced, calls, reference=call_each, **options)
    assert_dtype(results["Linear"], autocast_dtype, "the output of the linear layer")


def test_mixed_inputs_are_promoted(device, oracle, autocast_dtype):
    """Under autocast, adding or joining a reduced tensor and a float32 one keeps all of float32's digits."""

    def mix(coarse, fine):
        return {"add": coarse + fine, "cat": torch.cat([coarse, fine]), "addcmul": torch.addcmul(fine, coarse, fine)}

    def from_mixed(coarse, fine):
        with torch.autocast(device.type, autocast_dtype):
            assert_products_are_in(autocast_dtype, device)
            return mix(coarse.to(autocast_dtype), fine)

    oracle.compare(from_mixed, representable(autocast_dtype, 6, 8), torch.randn(6, 8), reference=mix)


def test_other_operators_keep_float32(device, oracle, autocast_dtype):
    """Autocast takes no digits from float32 sums, pointwise functions or lookups."""

    def compute(x, rows):
        pointwise = {"add": x + x.T, "exp": x.exp(), "tanh": x.tanh()}
        return {**pointwise, "sum": x.abs().sum(1), "embedding": functional.embedding(rows, x)}

    def under_autocast(x, rows):
        with torch.autocast(device.type, autocast_dtype):
            assert_products_are_in(autocast_dtype, device)
            return compute(x, rows)

    oracle.compare(under_autocast, torch.randn(8, 8), torch.randint(8, (5,)), reference=compute)


def test_an_explicit_dtype_wins(device, autocast_dtype):
    """Under autocast an operator that is given a `dtype` returns that one."""
    values = torch.rand(4, 8).to(device)
    with torch.autocast(device.type, autocast_dtype):
        assert_products_are_in(autocast_dtype, device)
        for dtype in (autocast_dtype, torch.float32):
            assert_dtype(values.sum(1, dtype=dtype), dtype, "the result of sum")
            assert_dtype(values.to(autocast_dtype).cumsum(1, dtype=dtype), dtype, "the result of cumsum")


@requires("float64")
def test_float64_is_left_alone(device, oracle, autocast_dtype):
    """Autocast lowers neither a product nor a loss of float64 tensors."""

    def compute(x):
        return {"matmul": x @ x, "mse_loss": functional.mse_loss(x, x.T)}

    def under_autocast(x):
        with torch.autocast(device.type, autocast_dtype):
            assert_products_are_in(autocast_dtype, device)
            return compute(x)

    oracle.compare(under_autocast, torch.randn(8, 8, dtype=torch.float64), reference=compute)


def test_reduced_dtype_has_its_own_range(device, oracle, autocast_dtype):
    """Under autocast a product beyond 65,504 is infinite in float16, as a scaler relies on, and right in bfloat16."""
    sizes = torch.tensor([[2.0**14], [-(2.0**14)], [1.0]])
    if autocast_dtype == torch.bfloat16:
        sizes = torch.cat([sizes, torch.tensor([[2.0**40], [2.0**-40]])])
    with torch.autocast(device.type, autocast_dtype):
        product = sizes.repeat(1, 8).to(device) @ torch.ones(8, 8).to(device)
    oracle.assert_equal(product, (8 * sizes).repeat(1, 8).to(autocast_dtype), "the product")
