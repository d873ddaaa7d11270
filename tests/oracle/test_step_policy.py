"""The oracle's tolerances: small errors are caught, and the rounding of sound hardware is not."""

import pytest
import torch
from torch.nn import functional

import torchvet
from torchvet.capabilities import Float32Precision
from torchvet.errors import OwnFault
from torchvet.oracle.assertions import Oracle
from torchvet.oracle.judge import Mismatch
from torchvet.testing.subcases import forward_and_backward
from torchvet.workloads.models import MODELS, loss_and_gradients

TF32 = Float32Precision(matmul="tf32", convolution="tf32")
PRODUCTS = {
    "matmul": (torch.matmul, (32, 64), (64, 32)),
    "convolution": (functional.conv2d, (2, 8, 8, 8), (8, 8, 3, 3)),
}


def oracle_for(precision=Float32Precision()):  # noqa: B008
    class Host(torchvet.Backend):
        name = "cpu"

        def device(self, index=None):
            return torch.device("cpu")

        def float32_precision(self):
            return precision

    return Oracle(Host())


def truncated(tensor, dropped_bits):
    """Rounded towards zero, the worst that hardware does."""
    return (tensor.view(torch.int32) & -(1 << dropped_bits)).view(torch.float32)


@pytest.fixture(autouse=True, params=range(3))
def seed(request):
    torch.manual_seed(request.param)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS.keys())
def test_any_one_gradient_that_is_one_percent_off_is_caught(model):
    net, batch = model.build(), model.batch()
    for name, _ in net.named_parameters():

        def off(*inputs, key=f"{name}.grad"):
            results = loss_and_gradients(*inputs)
            return {**results, key: results[key] * 1.01}

        with pytest.raises(Mismatch, match=name):
            oracle_for().compare(off, net, *batch, reference=loss_and_gradients, uses=model.uses, depth=model.depth)


@pytest.mark.parametrize("uses", PRODUCTS)
def test_half_precision_is_caught_unless_tf32_is_declared(uses):
    product, *shapes = PRODUCTS[uses]
    factors = [torch.randn(shape) for shape in shapes]

    def in_half(left, right):
        return product(left.half().float(), right.half().float())

    with pytest.raises(Mismatch):
        oracle_for().compare(in_half, *factors, reference=product, uses=uses)
    oracle_for(TF32).compare(in_half, *factors, reference=product, uses=uses)


@pytest.mark.parametrize("uses", PRODUCTS)
def test_tf32_may_round_towards_zero_but_is_not_bfloat16(uses):
    product, *shapes = PRODUCTS[uses]
    factors = [torch.randn(shape) for shape in shapes]

    def dropping(bits):
        return lambda left, right: product(truncated(left, bits), truncated(right, bits))

    oracle_for(TF32).compare(dropping(13), *factors, reference=product, uses=uses)
    with pytest.raises(Mismatch):
        oracle_for(TF32).compare(dropping(16), *factors, reference=product, uses=uses)


def test_one_percent_is_caught_in_a_layer_even_under_tf32():
    def off(*call):
        results = forward_and_backward(*call)
        return {**results, "weight.grad": results["weight.grad"] * 1.01}

    call = torch.nn.Conv2d(4, 8, 3), torch.randn(2, 4, 7, 7)
    with pytest.raises(Mismatch, match="weight"):
        oracle_for(TF32).compare(off, *call, reference=forward_and_backward, uses="convolution", depth=2)


def test_declared_tf32_does_not_loosen_pointwise_operators():
    with pytest.raises(Mismatch):
        oracle_for(TF32).compare(lambda x: truncated(x.exp(), 13), torch.randn(64), reference=torch.exp)


def test_another_order_of_summation_is_allowed():
    oracle_for().compare(lambda x: x.flip(1).cumsum(1)[:, -1], torch.randn(16, 4096), reference=lambda x: x.sum(1))


@pytest.mark.parametrize("value", [0.0, torch.nan, torch.inf])
def test_one_wrong_element_among_many_is_caught(value):
    def spoiled(x):
        return x.index_fill(0, torch.tensor([9999]), value)

    with pytest.raises(Mismatch, match=r"1 of 10000 elements.*at \[9999\]"):
        oracle_for().compare(spoiled, torch.rand(10000) + 1, reference=torch.clone)


def test_a_small_result_is_not_judged_by_the_size_of_a_large_one():
    with pytest.raises(Mismatch, match=r"\[1\]"):
        oracle_for().compare(lambda x: (x * 1e6, x * 0), torch.randn(9), reference=lambda x: (x * 1e6, x * 1e-6))


def test_a_reference_that_raises_is_not_the_devices_fault():
    with pytest.raises(OwnFault, match="CPU reference"):
        oracle_for().compare(torch.clone, torch.ones(2), reference=lambda x: x[5])
