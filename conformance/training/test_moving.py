"""What `Module.to` must preserve."""

import copy

import torch
from torch import nn

from torchvet.checks import level
from torchvet.testing.subcases import randomized
from torchvet.workloads.models import MODELS, cnn, mlp, training_step


def assert_on(device, tensors):
    here = torch.ones(1).to(device).device
    astray = [name for name, tensor in tensors.items() if tensor.device != here]
    assert not astray, f"not on {here}: {', '.join(astray)}"


@level("quick")
def test_moving_a_module_keeps_its_state(device, oracle):
    """Parameters and buffers keep their values and dtypes on the way to the device and back."""
    original = randomized(cnn())
    original.register_buffer("mask", torch.rand(9) < 0.5)
    original.register_buffer("positions", torch.arange(9))
    net = copy.deepcopy(original).to(device)
    assert_on(device, net.state_dict())
    oracle.assert_equal(net.state_dict(), original.state_dict(), "the state on the device")
    assert_on("cpu", net.cpu().state_dict())
    oracle.assert_equal(net.state_dict(), original.state_dict(), "the state back on the CPU")


def test_moving_a_module_keeps_what_is_trainable(device):
    """After a move, parameters are still leaves of the class Parameter, and frozen ones are still frozen."""
    net = mlp()
    net[0].requires_grad_(False)
    for name, parameter in net.to(device).named_parameters():
        assert isinstance(parameter, nn.Parameter), f"{name} is no longer a Parameter"
        assert parameter.is_leaf, f"{name} is no longer a leaf"
        assert parameter.requires_grad != name.startswith("0."), f"requires_grad of {name} has changed"


def test_moving_a_module_takes_its_gradients_along(device, oracle):
    """Gradients that a module already has arrive on the device with it."""
    net = mlp()
    for parameter in net.parameters():
        parameter.grad = torch.randn_like(parameter)
    expected = {name: parameter.grad.clone() for name, parameter in net.named_parameters()}
    moved = {name: parameter.grad for name, parameter in net.to(device).named_parameters()}
    oracle.assert_equal(moved, expected, "the gradients")
    assert_on(device, moved)


def test_moving_a_module_keeps_tied_weights_tied(device):
    """Two layers that share a weight still share it on the device."""
    net = nn.Sequential(nn.Embedding(10, 8), nn.Linear(8, 10, bias=False))
    net[1].weight = net[0].weight
    net.to(device)
    assert net[1].weight is net[0].weight, "the shared weight became two, which training would pull apart"


def test_optimizer_made_before_the_move_still_trains_the_module(device):
    """An optimizer that was given a module's parameters on the CPU updates them once they are on the device."""
    net = mlp()
    optimizer = torch.optim.SGD(net.parameters(), 0.5)
    before = net[0].weight.detach().clone()
    training_step(net.to(device), optimizer, *MODELS["mlp"].batch())
    assert not torch.equal(net[0].weight.detach().cpu(), before), "a step left the module's weights as they were"


def test_loading_a_state_dict_writes_into_the_parameters(device, oracle):
    """A module on the device that loads weights from the CPU computes with them from then on."""
    net, other = mlp().to(device), mlp()
    inputs = MODELS["mlp"].inputs(8)
    with torch.no_grad():
        net(inputs.to(device)).cpu()
        net.load_state_dict(other.state_dict())
        assert_on(device, net.state_dict())
        oracle.assert_close(net(inputs.to(device)), other.double()(inputs.double()), uses="matmul", depth=3)
