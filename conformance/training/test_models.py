"""Ordinary models against a CPU twin, one step from identical state."""

import pytest
import torch

from torchvet.checks import level
from torchvet.workloads.models import MODELS, loss_and_gradients

pytestmark = [level("quick"), pytest.mark.parametrize("model", MODELS.values(), ids=MODELS.keys())]


def test_forward_pass_is_right(oracle, model):
    """In eval mode and without gradients, a model gives the CPU's outputs."""
    with torch.no_grad():
        oracle.compare(lambda net, x: net(x), model.build().eval(), model.inputs(8), uses=model.uses, depth=model.depth)


def test_loss_and_gradients_are_right(oracle, model):
    """A backward pass gives the CPU's loss, and its gradient for every parameter."""
    net, batch = model.build(), model.batch()
    oracle.compare(loss_and_gradients, net, *batch, uses=model.uses, depth=model.depth, synchronize=True)
