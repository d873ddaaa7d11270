"""Whole training steps, as a loop takes them."""

import copy

import pytest
import torch
from torch import nn

from torchvet.checks import level, tick
from torchvet.testing.architectures import ARCHITECTURES, clear_of_kinks, rectified
from torchvet.testing.subcases import randomized
from torchvet.worker.cpu_reference import on_cpu
from torchvet.workloads.models import CLASSES, MODELS, gradients, loss_and_gradients, mlp, training_step

# Large, so that an update is not lost in the rounding of the parameter that it is added to.
RATE = 0.5


def updates_and_buffers(net, inputs, labels):
    before = {name: parameter.detach().clone() for name, parameter in net.named_parameters()}
    training_step(net, torch.optim.SGD(net.parameters(), RATE), inputs, labels)
    updates = {f"update of {name}": parameter.detach() - before[name] for name, parameter in net.named_parameters()}
    return {**updates, **dict(net.named_buffers())}


@level("quick")
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS.keys())
def test_training_step_is_right(oracle, model):
    """One step changes every parameter and buffer of a model by as much as it does on the CPU."""
    net, batch = model.build(), model.batch()
    oracle.compare(updates_and_buffers, net, *batch, uses=model.uses, depth=model.depth, synchronize=True)


@pytest.mark.parametrize("model", ARCHITECTURES.values(), ids=ARCHITECTURES.keys())
def test_architecture_has_the_right_gradients(oracle, model):
    """A model with branches, skip connections or shared weights gives the CPU's loss and gradients."""
    net, batch = model.build(), model.batch()
    oracle.compare(loss_and_gradients, net, *batch, uses=model.uses, depth=model.depth, synchronize=True)


@level("quick")
def test_relu_network_has_the_right_gradients(oracle):
    """A convolutional network with in-place ReLU and max pooling gives the CPU's loss and gradients."""
    net = rectified()
    images = clear_of_kinks(net, torch.randn(4096, 2, 6, 6), 8)
    labels = torch.randint(CLASSES, (8,))
    oracle.compare(loss_and_gradients, net, images, labels, uses="convolution", depth=6, synchronize=True)


@level("quick")
def test_model_learns(backend, device, measured):
    """Thirty steps of Adam on one batch bring a small network's loss below a quarter of where it began."""
    net = mlp().to(device)
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    batch = MODELS["mlp"].batch(16)
    losses = []
    for _ in range(30):
        loss = training_step(net, optimizer, *batch)
        backend.synchronize(loss)
        losses.append(loss.item())
        tick()
    measured.update(first_loss=losses[0], last_loss=losses[-1])
    assert losses[-1] < losses[0] / 4, f"the loss went from {losses[0]:.3g} to {losses[-1]:.3g}"


def stepped(net, inputs, labels):
    loss = training_step(net, torch.optim.SGD(net.parameters(), 0.05), inputs, labels)
    return {"loss": loss, **gradients(net), **net.state_dict()}


def follow(backend, device, oracle, model, sizes):
    """Train, and judge each step against a twin that starts it from the device's own state."""
    twin = model.build()
    net = copy.deepcopy(twin).to(device)
    twin.double()
    for step, size in enumerate(sizes, 1):
        twin.load_state_dict({name: value.cpu() for name, value in net.state_dict().items()})
        inputs, labels = model.batch(size)
        results = stepped(net, inputs, labels), on_cpu(stepped, twin, inputs.double(), labels)
        backend.synchronize()
        oracle.assert_close(*results, f"step {step}", uses=model.uses, depth=model.depth)


def test_every_step_of_a_loop_is_right(backend, device, oracle):
    """Each of forty steps on new batches gives the CPU's loss, gradients and weights from the same state."""
    follow(backend, device, oracle, MODELS["mlp"], [8] * 40)


@level("full")
def test_every_step_of_a_long_loop_is_right(backend, device, oracle):
    """Each of 1,100 steps on new batches gives the CPU's loss, gradients and weights from the same state."""
    follow(backend, device, oracle, MODELS["mlp"], [8] * 1100)


def test_steps_are_right_when_the_batch_size_changes(backend, device, oracle):
    """Steps stay right when the batch grows, and when it shrinks as an epoch's last one does."""
    follow(backend, device, oracle, MODELS["cnn"], [4, 9, 4])


def test_gradients_are_right_at_a_realistic_size(oracle):
    """Gradients are right with hundreds of features and over a thousand examples, where other kernels are chosen."""
    net = nn.Sequential(nn.Linear(260, 130), nn.LayerNorm(130), nn.Tanh(), nn.Linear(130, CLASSES))
    batch = torch.randn(1100, 260), torch.randint(CLASSES, (1100,))
    oracle.compare(loss_and_gradients, net, *batch, uses="matmul", depth=6, synchronize=True)


def test_validation_between_steps_sees_the_new_weights(oracle):
    """A model evaluated before and after a training step answers from its current weights and statistics."""
    model = MODELS["cnn"]

    def alternate(net, inputs, labels):
        with torch.no_grad():
            before = net.eval()(inputs)
        training_step(net.train(), torch.optim.SGD(net.parameters(), RATE), inputs, labels)
        with torch.no_grad():
            return {"before": before, "after": net.eval()(inputs), **dict(net.named_buffers())}

    net, batch = randomized(model.build()), model.batch()
    oracle.compare(alternate, net, *batch, uses=model.uses, depth=2 * model.depth, synchronize=True)
