"""Grad modes, and the uses of autograd beyond one plain backward pass."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from torchvet.checks import level
from torchvet.testing.subcases import leaf
from torchvet.workloads.models import MODELS, gradients, loss_and_gradients, mlp

MLP = {"uses": "matmul", "depth": MODELS["mlp"].depth, "synchronize": True}


@level("quick")
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode], ids=["no_grad", "inference_mode"])
def test_models_run_with_gradients_switched_off(device, oracle, mode):
    """With gradients switched off, models give the right outputs for inputs made in that mode, and record nothing."""

    def predict(net, inputs):
        with mode():
            return net(inputs.cpu().clone().to(inputs.device))

    for name in ("mlp", "cnn", "transformer"):
        model = MODELS[name]
        output = oracle.compare(predict, model.build().eval(), model.inputs(8), uses=model.uses, depth=model.depth)
        assert not output.requires_grad, f"the output of the {name} requires a gradient"


def test_training_goes_on_after_inference_mode(oracle):
    """A model that was first run in inference mode, as by a validation before training, can still be trained."""

    def validate_then_train(net, inputs, labels):
        with torch.inference_mode():
            net(inputs)
        return loss_and_gradients(net, inputs, labels)

    oracle.compare(validate_then_train, mlp(), *MODELS["mlp"].batch(), **MLP)


@level("quick")
def test_gradients_accumulate_until_they_are_cleared(oracle):
    """Backward passes add to the gradients, which start afresh once zeroed or set to None."""

    def accumulate(net, batches):
        results = {}
        for set_to_none in (False, True, False):
            for batch in batches:
                loss_and_gradients(net, *batch)
            results[f"round {len(results) + 1}"] = {name: one.clone() for name, one in gradients(net).items()}
            net.zero_grad(set_to_none)
        return results

    oracle.compare(accumulate, mlp(), [MODELS["mlp"].batch() for _ in range(2)], **MLP)


def test_a_retained_graph_gives_the_same_gradients_again(oracle):
    """A backward pass spoils neither the saved tensors nor the gradient that it was given."""

    def twice(net, inputs, upstream):
        output = net(inputs)
        wanted = [inputs, *net.parameters()]
        return [torch.autograd.grad(output, wanted, upstream, retain_graph=True) for _ in range(2)], output, upstream

    net = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 8), nn.Tanh())
    oracle.compare(twice, net, leaf(6, 8), torch.randn(6, 8), **MLP)


def test_gradients_of_gradients_are_right(oracle):
    """A gradient penalty, which differentiates a backward pass, gives the CPU's gradients."""

    def penalize(net, inputs):
        (slope,) = torch.autograd.grad(net(inputs).square().sum(), inputs, create_graph=True)
        slope.square().sum().backward()
        return gradients(net)

    net = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8), nn.Sigmoid())
    oracle.compare(penalize, net, leaf(6, 8), uses="matmul", depth=12, synchronize=True)


@pytest.mark.parametrize("reentrant", [False, True], ids=["non_reentrant", "reentrant"])
def test_checkpointed_blocks_have_the_right_gradients(oracle, reentrant):
    """Activation checkpointing gives the gradients that an ordinary pass gives on the CPU."""

    def checkpointed(net, inputs, labels):
        # Saving the generator's state is a promise of the area `rng`.
        hidden = checkpoint(net[1:4], net[0](inputs), use_reentrant=reentrant, preserve_rng_state=False)
        loss = functional.cross_entropy(net[4](hidden), labels)
        loss.backward()
        return {"loss": loss, **gradients(net)}

    oracle.compare(checkpointed, mlp(), *MODELS["mlp"].batch(), reference=loss_and_gradients, **MLP)


def test_hooks_and_custom_functions_shape_the_gradients(oracle):
    """Python code in a backward pass gets the right gradient, and what it returns is used."""

    class Reversed(torch.autograd.Function):
        @staticmethod
        def forward(context, values):
            context.save_for_backward(values)
            return values.round()

        @staticmethod
        def backward(context, gradient):
            return -gradient * context.saved_tensors[0]

    def hooked(values):
        seen = []
        hidden = Reversed.apply(values)
        hidden.register_hook(lambda gradient: gradient * 3)
        values.register_post_accumulate_grad_hook(lambda tensor: seen.append(tensor.grad.clone()))
        hidden.tanh().sum().backward()
        return values.grad, seen

    oracle.compare(hooked, leaf(6, 8))


def test_gradients_follow_writes_through_views(oracle):
    """Gradients are right when part of an activation is changed in place, or detached."""

    def overwrite(values, patch):
        hidden = values * 2
        hidden[1:3] = patch
        hidden[:, ::2].mul_(0.5)
        (hidden.tanh() * values.detach()).sum().backward()
        return hidden, values.grad, patch.grad

    oracle.compare(overwrite, leaf(5, 6), leaf(2, 6))


def test_gradients_cross_between_the_cpu_and_the_device(device, oracle):
    """In a graph that goes from the CPU to the device and back, each leaf gets its gradient where it lives."""
    host, values = leaf(6, 8), torch.randn(6, 8)
    weight = values.clone().to(device).requires_grad_()
    (host.to(device) * weight).cpu().square().sum().backward()
    assert host.grad is not None, "no gradient came back to the CPU"
    assert (host.grad.device, weight.grad.device) == (host.device, weight.device)
    oracle.assert_close([host.grad, weight.grad], [2 * host * values**2, 2 * values * host**2], "the gradients")


def test_overwriting_a_saved_tensor_is_an_error(device):
    """Backward raises if a tensor that it needs was changed in place, rather than give a wrong gradient."""
    for change in (lambda saved: saved.add_(1), lambda saved: saved[0].zero_()):
        output = torch.randn(4, 4).to(device).requires_grad_().tanh()
        with torch.no_grad():
            change(output)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            output.sum().backward()


def test_non_finite_gradients_are_not_hidden(oracle):
    """A NaN in the inputs reaches the loss and the gradients, so that a diverged run can be noticed."""
    inputs, labels = MODELS["mlp"].batch()
    inputs[3, 5] = torch.nan
    oracle.compare(loss_and_gradients, mlp(), inputs, labels, **MLP)
