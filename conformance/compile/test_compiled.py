"""`torch.compile`, with the compiler that the adapter names, against eager execution on the CPU."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional

from torchvet.checks import level, requires
from torchvet.testing.samples import assert_dtype
from torchvet.workloads.models import MODELS, loss_and_gradients

pytestmark = requires("compile")


@pytest.fixture
def compiled(backend):
    """Compiles whole graphs, so that torch cannot quietly run a part of one eagerly."""
    torch.compiler.reset()
    yield partial(torch.compile, backend=backend.compile_backend(), fullgraph=True)
    torch.compiler.reset()


@pytest.fixture
def compare(oracle, compiled):
    """Judges `use(function, *inputs)`, where the device gets the function compiled and the CPU gets it as it is."""

    def run(use, function, *inputs, fullgraph=True, **options):
        def on_device(function, *inputs):
            return use(compiled(function, fullgraph=fullgraph), *inputs)

        return oracle.compare(on_device, function, *inputs, reference=use, synchronize=True, **options)

    return run


def each(function, inputs):
    """All results are kept until the end, so a call that overwrites an earlier one's shows too."""
    return [function(*arguments) for arguments in inputs]


def blend(x, y):
    return (x.sin() * y + 1).softmax(-1) - y.mean(0)


def test_compiled_function_is_right_on_every_call(compare):
    """A compiled function is right for each new input, and leaves its earlier results intact."""
    compare(each, blend, [(torch.randn(6, 8), torch.randn(6, 8)) for _ in range(4)], depth=4)


def test_compiled_function_follows_its_input_shapes(compare):
    """A compiled function is right when its inputs' sizes change, and when they change back."""
    compare(each, blend, [(torch.randn(rows, 8), torch.randn(rows, 8)) for rows in (6, 9, 13, 6)], depth=4)


def test_compiled_function_reads_views(compare):
    """A compiled function is right for inputs that are transposed, or start in the middle of their storage."""
    compare(lambda function, x, y: function(x.T, y[2:, ::2]), blend, torch.randn(8, 6), torch.randn(8, 16), depth=4)


def test_compiled_function_writes_to_its_inputs(compare):
    """What a compiled function changes in place is changed for its caller, once for each call."""

    def accumulate(total, x):
        total.add_(x)
        return total * 2

    def thrice(function, total, x):
        return [function(total, x) for _ in range(3)], total

    compare(thrice, accumulate, torch.randn(6, 8), torch.randn(6, 8))


def test_compiled_function_survives_a_graph_break(compare):
    """A compiled function that branches on a value takes the right branch each time."""

    def branching(x):
        y = x.tanh()
        return y * 2 if y.sum() > 0 else y - 1

    positive = torch.rand(6, 8) + 0.5
    compare(each, branching, [(positive,), (-positive,), (positive * 2,)], fullgraph=False)


@pytest.mark.parametrize("name", ["mlp", "cnn", pytest.param("transformer", marks=level("full"))])
def test_compiled_model_trains(compare, name):
    """A compiled model gives the CPU's loss, gradients and buffers."""
    model = MODELS[name]

    def both_passes(net, inputs, labels):
        results = {**loss_and_gradients(net, inputs, labels), **dict(net.named_buffers())}
        return {key.removeprefix("_orig_mod."): value for key, value in results.items()}

    compare(both_passes, model.build(), *model.batch(), uses=model.uses, depth=model.depth)


def test_compiled_model_sees_updated_weights(compare):
    """A compiled model answers from its current weights, not from those that it was compiled with."""

    @torch.no_grad()
    def around_an_update(net, inputs):
        before = net(inputs)
        for parameter in net.parameters():
            parameter.mul_(-2)
        return {"before": before, "after": net(inputs)}

    compare(around_an_update, nn.Sequential(nn.Linear(8, 8), nn.Tanh()), torch.randn(6, 8), uses="matmul", depth=4)


def test_compiled_dropout_draws_a_new_mask_for_each_call(device, oracle, compiled):
    """Compiled dropout drops other elements on each call, and its backward pass uses that call's mask."""
    drop = compiled(lambda x: functional.dropout(x, 0.5))
    outputs = []
    for _ in range(2):
        ones = torch.ones(32, 32).to(device).requires_grad_()
        output = drop(ones)
        output.sum().backward()
        oracle.assert_equal(ones.grad, output, "the gradient, which equals the output for an input of ones,")
        outputs.append(output.detach().cpu())
    assert outputs[0].unique().tolist() == [0, 2], "dropout at 0.5 did not turn ones into zeros and twos"
    assert not torch.equal(*outputs), "two calls dropped the same elements"


@requires("autocast")
def test_compiled_model_follows_autocast(backend, device, oracle, compiled):
    """A compiled model runs in the reduced dtype under autocast, and in float32 when next called outside it."""
    dtype = backend.autocast_dtypes()[0]
    net, inputs = nn.Sequential(nn.Linear(16, 8)).requires_grad_(False), torch.randn(6, 16)
    expected = net(inputs)
    fast = compiled(net.to(device))
    with torch.autocast(device.type, dtype):
        inside = fast(inputs.to(device))
    outside = fast(inputs.to(device))
    assert_dtype(inside, dtype, "the output under autocast")
    assert_dtype(outside, torch.float32, "the output outside autocast")
    oracle.assert_close(
        {"inside": inside, "outside": outside}, {"inside": expected, "outside": expected}, uses="matmul"
    )
