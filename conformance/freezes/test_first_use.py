"""The first use of a model, a shape or a size. Limits are shares of the timeout."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from torchvet.checks import requires
from torchvet.testing.timing import seconds, stall_limit, undisturbed
from torchvet.workloads.models import CLASSES, MODELS, training_step


@pytest.fixture(autouse=True)
def quiet():
    with undisturbed():
        yield


def time_a_step(backend, net, device, batch):
    """Moving the network counts. Making the optimizer does not: torch imports its compiler for the first one."""
    moving = seconds(net.to, device)
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    return moving + seconds(lambda: backend.synchronize(training_step(net, optimizer, *batch)))


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS.keys())
def test_training_starts_promptly(backend, device, allowance, measured, model):
    """A small model's first training step, with all that must be compiled for it, takes under half the timeout."""
    net, limit = model.build(), stall_limit(allowance, 1 / 2)
    measured["first step, seconds"] = took = round(time_a_step(backend, net, device, model.batch(6)), 3)
    assert took < limit, f"the first step took {took:.1f} s, and {limit:g} s are allowed"


def product(n, place):
    return place(n, 24) @ place(24, n + 1)


def convolution(n, place):
    return functional.conv2d(place(2, 3, n, n + 1), place(4, 3, 3, 3))


def attention(n, place):
    return functional.scaled_dot_product_attention(*(place(2, 2, n, 8) for _ in range(3)))


def half_convolution_3d(n, place):
    return functional.conv3d(place(1, 2, 4, n, n).half(), place(2, 2, 3, 3, 3).half())


@pytest.mark.parametrize(
    "operator",
    [product, convolution, attention, pytest.param(half_convolution_3d, marks=requires("float16"))],
    ids=lambda operator: operator.__name__,
)
def test_a_new_shape_does_not_stall(backend, device, allowance, measured, operator):
    """Once an operator has run, its first call on each other shape takes under an eighth of the timeout."""

    def call(n):
        backend.synchronize(operator(n, lambda *shape: torch.randn(shape).to(device)))

    seconds(call, 8)
    limit, slowest = stall_limit(allowance, 1 / 8), 0.0
    for n in (11, 16, 37, 64):
        took = seconds(call, n)
        assert took < limit, f"the first call at size {n} took {took:.1f} s, and {limit:g} s are allowed"
        slowest = max(slowest, took)
    measured["slowest new shape, seconds"], measured["known shape, seconds"] = slowest, seconds(call, 37)


def test_known_shapes_are_not_compiled_again(backend, device, measured):
    """Going back and forth between two shapes that were seen before is about as fast as staying with one."""

    def call(n):
        def place(*shape):
            return torch.ones(shape).to(device)

        backend.synchronize(product(n, place), convolution(n, place))

    # Load only adds time, so the fastest call of each kind counts.
    staying = min(seconds(call, n) for n in [9, 9, 9, 10, 10, 10] * 2)
    switching = min(seconds(call, n) for n in [9, 10] * 6)
    measured["staying, seconds"], measured["switching, seconds"] = staying, switching
    assert switching < 5 * staying + 0.02, f"a call takes {switching:.3f} s after a switch, and else {staying:.3f} s"


# Width, layers and batch size.
LADDERS = {
    "wider": [(width, 1, 4) for width in (128, 512, 2048)],
    "deeper": [(32, layers, 4) for layers in (4, 16, 64)],
    "larger-batch": [(32, 1, batch) for batch in (1, 64, 1024, 8192)],
    "all-at-once": [(128, 2, 64), (512, 4, 256)],
}


@pytest.mark.parametrize("ladder", LADDERS.values(), ids=LADDERS.keys())
def test_growing_does_not_freeze(backend, device, allowance, measured, ladder):
    """As a network or its batch grows, a first step takes at most a sixth of the timeout more than its size needs."""
    for rung, (width, layers, size) in enumerate([(16, 1, 2), *ladder]):
        hidden = [part for _ in range(layers) for part in (nn.Linear(width, width), nn.Tanh())]
        net = nn.Sequential(*hidden, nn.Linear(width, CLASSES))
        batch = torch.randn(size, width), torch.randint(CLASSES, (size,))
        twin = copy.deepcopy(net)
        took = time_a_step(backend, net, device, batch)
        name = f"width {width}, {layers} layers, batch {size}"
        measured[f"{name}, seconds"] = round(took, 3)
        limit = stall_limit(allowance, 1 / 6)
        if rung and took > limit:  # the first rung pays for the kernels
            # A software device may be a hundred times slower than the CPU without being frozen.
            optimizer = torch.optim.SGD(twin.parameters(), 0.01)
            limit += 100 * min(seconds(training_step, twin, optimizer, *batch) for _ in range(3))
            assert took < limit, f"the first step at {name} took {took:.1f} s, and {limit:.1f} s are allowed"
