"""Backward passes through what ran under autocast."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from torchvet.checks import level, requires
from torchvet.testing.architectures import ARCHITECTURES
from torchvet.testing.samples import assert_dtype, assert_products_are_in, mixed_loss
from torchvet.workloads.models import CLASSES, MODELS, gradients, loss_and_gradients, mlp

pytestmark = requires("autocast")

NETWORKS = [
    pytest.param(MODELS["cnn"], id="cnn"),
    *(pytest.param(ARCHITECTURES[name], id=name, marks=level("full")) for name in ("residual", "decoder", "gru")),
]


def compare(oracle, device, dtype, model, net, forward=lambda net, x: net(x)):
    """`forward` runs under autocast and the backward pass outside it. The CPU simply calls `net`."""

    def both_passes(net, inputs, labels):
        loss = mixed_loss(dtype, device)(lambda x: forward(net, x), inputs, labels)
        loss.backward()
        return {"loss": loss, **gradients(net)}

    options = {"uses": model.uses, "depth": model.depth, "rounded_to": dtype, "synchronize": True}
    oracle.compare(both_passes, net, *model.batch(), reference=loss_and_gradients, **options)


@pytest.mark.parametrize("model", NETWORKS)
def test_gradients_are_float32_and_close(device, oracle, autocast_dtype, model):
    """After a forward pass in either reduced dtype, the loss and gradients are float32 and close to float32's."""
    compare(oracle, device, autocast_dtype, model, model.build())


def test_a_weight_used_twice_gets_both_gradients(device, oracle, autocast_dtype):
    """A weight that is used twice in one region, and so may be cast only once, gets the gradients of both uses."""
    shared = nn.Linear(32, 32)
    net = nn.Sequential(shared, nn.Tanh(), shared, nn.Tanh(), nn.Linear(32, CLASSES))
    compare(oracle, device, autocast_dtype, MODELS["mlp"], net)


def test_training_follows_evaluation_under_autocast(device, oracle, autocast_dtype):
    """Casts made in a region without gradients do not cut the weights off from those of the next region."""

    def evaluate_then_train(net, inputs, labels):
        with torch.no_grad():
            mixed_loss(autocast_dtype, device)(net, inputs, labels)
        loss = mixed_loss(autocast_dtype, device)(net, inputs, labels)
        loss.backward()
        return {"loss": loss, **gradients(net)}

    options = {"uses": "matmul", "depth": 6, "rounded_to": autocast_dtype, "synchronize": True}
    oracle.compare(evaluate_then_train, mlp(), *MODELS["mlp"].batch(), reference=loss_and_gradients, **options)


def test_checkpointing_recomputes_under_autocast(device, oracle, autocast_dtype):
    """A checkpointed block is recomputed in the dtype of its forward pass, and gives the right gradients."""

    def forward(net, inputs):
        def block(hidden):
            assert_products_are_in(autocast_dtype, device, "in the checkpointed block")
            return net[1:](hidden)

        return checkpoint(block, net[0](inputs), use_reentrant=False, preserve_rng_state=False)

    compare(oracle, device, autocast_dtype, MODELS["mlp"], mlp(), forward)


def test_custom_functions_follow_their_decorators(device, autocast_dtype):
    """`custom_bwd` restores the forward pass's autocast, and `custom_fwd(cast_inputs=...)` casts and disables it."""
    for cast_inputs in (None, torch.float32):
        expected = cast_inputs or autocast_dtype

        class Doubled(torch.autograd.Function):
            @staticmethod
            @torch.amp.custom_fwd(device_type=device.type, cast_inputs=cast_inputs)
            def forward(context, values, expected):
                assert_dtype(values, expected, "the function's input")
                assert_products_are_in(expected, device, "in its forward pass")
                context.expected = expected
                return values * 2

            @staticmethod
            @torch.amp.custom_bwd(device_type=device.type)
            def backward(context, gradient):
                assert_products_are_in(context.expected, device, "in its backward pass")
                return gradient * 2, None

        square = torch.randn(4, 4).to(device).requires_grad_()
        with torch.autocast(device.type, autocast_dtype):
            output = Doubled.apply(square @ square, expected)
        output.float().sum().backward()
        assert square.grad is not None, "no gradient reached the input"
