"""Single layers in their variants: outputs, gradients and buffers.

Both sides get the very same inputs here, so a kink cannot fall on different sides of them.
"""

from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional

from torchvet.checks import may_refuse
from torchvet.testing.subcases import compare_passes, leaf, randomized


def distinct(*shape):
    """No two elements are equal, so a maximum has one place."""
    count = torch.Size(shape).numel()
    return (torch.randperm(count).view(shape) / count - 0.5).requires_grad_()


def linear():
    return {
        "batch": (nn.Linear(17, 9), leaf(6, 17)),
        "no bias": (nn.Linear(17, 9, bias=False), leaf(6, 17)),
        "sequence": (nn.Linear(17, 9), leaf(3, 5, 17)),
        "one example": (nn.Linear(17, 9), leaf(17)),
        "broadcast product": (torch.matmul, leaf(2, 3, 4, 7), leaf(3, 7, 5)),
    }


def convolution():
    return {
        "padded": (nn.Conv2d(4, 8, 3, padding=1), leaf(2, 4, 7, 6)),
        "strided": (nn.Conv2d(4, 8, (3, 2), stride=(2, 3), padding=(1, 0)), leaf(2, 4, 8, 9)),
        "dilated": (nn.Conv2d(4, 8, 3, dilation=2, bias=False), leaf(2, 4, 8, 7)),
        "grouped": (nn.Conv2d(4, 8, 3, groups=2), leaf(2, 4, 6, 6)),
        "depthwise": (nn.Conv2d(8, 8, 3, groups=8), leaf(2, 8, 6, 6)),
        "1d": (nn.Conv1d(4, 8, 5, stride=2, padding=2), leaf(2, 4, 11)),
    }


def transposed_convolution():
    return {
        "doubling": (nn.ConvTranspose2d(4, 8, 4, stride=2, padding=1), leaf(2, 4, 4, 5)),
        "output padding": (nn.ConvTranspose2d(4, 8, 3, 2, 1, output_padding=1), leaf(2, 4, 4, 4)),
        "1d": (nn.ConvTranspose1d(4, 8, 3, stride=2), leaf(2, 4, 7)),
    }


def pooling():
    return {
        "max": (nn.MaxPool2d(2), distinct(2, 3, 6, 7)),
        "max, overlapping": (nn.MaxPool2d(3, 2, 1), distinct(2, 3, 7, 7)),
        "max, rounded up": (nn.MaxPool2d(2, ceil_mode=True), distinct(2, 3, 5, 5)),
        "average": (nn.AvgPool2d(3, 2, 1), leaf(2, 3, 7, 7)),
        "average without the padding": (nn.AvgPool2d(3, 2, 1, count_include_pad=False), leaf(2, 3, 7, 7)),
        "adaptive": (nn.AdaptiveAvgPool2d((2, 3)), leaf(2, 3, 6, 6)),
    }


def untracked_batch_norm():
    """For checks of something else, which a mistake in the running statistics should not fail too."""
    return randomized(nn.BatchNorm2d(6, track_running_stats=False))


def batch_norm():
    return {
        "without statistics": (untracked_batch_norm(), leaf(3, 6, 4, 5)),
        "2d": (randomized(nn.BatchNorm2d(6)), leaf(3, 6, 4, 5)),
        # With few examples, the running variance shows whether it was corrected for bias.
        "1d": (randomized(nn.BatchNorm1d(6, momentum=0.4, eps=0.01)), leaf(7, 6)),
        "not affine": (nn.BatchNorm1d(6, affine=False), leaf(3, 6, 5)),
        "frozen": (randomized(nn.BatchNorm2d(6)).eval(), leaf(3, 6, 4, 5)),
    }


def normalization():
    return {
        "layer": (randomized(nn.LayerNorm(17)), leaf(3, 5, 17)),
        "layer, two dimensions": (randomized(nn.LayerNorm((4, 6), eps=0.01)), leaf(3, 4, 6)),
        "layer, not affine": (nn.LayerNorm(17, elementwise_affine=False), leaf(5, 17)),
        "group": (randomized(nn.GroupNorm(2, 6)), leaf(3, 6, 4, 5)),
        "instance": (randomized(nn.InstanceNorm2d(6, affine=True)), leaf(3, 6, 4, 5)),
        "root mean square": (randomized(nn.RMSNorm(17, eps=1e-5)), leaf(5, 17)),
    }


def activation():
    layers = [nn.ReLU(), nn.LeakyReLU(0.2), nn.ReLU6(), nn.ELU(), nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Tanh()]
    layers += [nn.Sigmoid(), nn.Softplus(), nn.Hardswish(), nn.GLU(), randomized(nn.PReLU(8))]
    return {repr(layer): (layer, (3 * torch.randn(9, 8)).requires_grad_()) for layer in layers}


def softmax():
    return {
        "last dimension": (nn.Softmax(-1), leaf(3, 5, 11)),
        "middle dimension": (nn.Softmax(1), leaf(3, 5, 11)),
        "logarithm": (nn.LogSoftmax(-1), leaf(5, 11)),
        "logarithm, first dimension": (nn.LogSoftmax(0), leaf(5, 11)),
        "logits whose exponential overflows": (nn.Softmax(-1), (torch.randn(5, 11) + 100).requires_grad_()),
    }


def embedding():
    repeated = torch.arange(48).view(4, 12) % 5
    return {
        "repeated tokens": (nn.Embedding(9, 8), repeated),
        "padding": (nn.Embedding(9, 8, padding_idx=2), repeated),
        "thousands of tokens": (nn.Embedding(50, 8), torch.randint(50, (4, 1000))),
    }


def indexing():
    repeated = torch.tensor([3, 0, 3, 1, 3])
    return {
        "repeated rows": (lambda x, rows: x[rows], leaf(5, 6), repeated),
        "index_select": (lambda x, columns: x.index_select(1, columns), leaf(5, 6), repeated),
        "gather": (lambda x, index: x.gather(1, index), leaf(5, 6), repeated.repeat(5, 1)),
        "slices": (lambda x: x[1:, ::2] * x[:-1, 1::2], leaf(5, 6)),
        "masked_fill": (lambda x, mask: x.masked_fill(mask, 2.0), leaf(5, 6), torch.rand(5, 6) < 0.5),
        "split and joined": (lambda x: torch.cat(x.chunk(3, 1)[::-1]), leaf(5, 6)),
    }


def resampling():
    resize = partial(partial, functional.interpolate)
    return {
        "nearest": (resize(scale_factor=2), leaf(2, 3, 4, 5)),
        "bilinear": (resize(size=(7, 9), mode="bilinear"), leaf(2, 3, 4, 5)),
        "bilinear, corners aligned": (resize(size=(7, 9), mode="bilinear", align_corners=True), leaf(2, 3, 4, 5)),
        "zero padding": (nn.ZeroPad2d((1, 2, 0, 1)), leaf(2, 3, 4, 5)),
        "reflection": (nn.ReflectionPad2d((1, 2, 2, 1)), leaf(2, 3, 4, 5)),
        "pixel shuffle": (nn.PixelShuffle(2), leaf(2, 8, 3, 3)),
    }


# Each family, and its heaviest arithmetic.
FAMILIES = {
    linear: "matmul",
    convolution: "convolution",
    transposed_convolution: "convolution",
    pooling: None,
    batch_norm: None,
    normalization: None,
    activation: None,
    softmax: None,
    embedding: None,
    indexing: None,
    resampling: "matmul",  # some devices interpolate by a matrix product
}
UPSTREAMS = {
    "transposed": lambda shape, draw: draw(shape[::-1]).permute(*reversed(range(len(shape)))),
    "expanded": lambda shape, draw: draw(shape[1:]).expand(shape),
    "offset": lambda shape, draw: draw((2, *shape))[1],
}


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_layer_is_right_in_both_passes(oracle, family):
    """A layer gives the CPU's outputs, gradients and buffers, in each of its common variants."""
    compare_passes(oracle, family(), uses=FAMILIES[family], depth=2)


@pytest.mark.parametrize("layout", UPSTREAMS)
def test_backward_takes_gradients_of_any_layout(oracle, layout):
    """Layers are right when the gradient that reaches them is a view, as it is after a transpose, sum or join."""
    variants = {family.__name__: next(iter(family().values())) for family in FAMILIES}
    compare_passes(oracle, variants, UPSTREAMS[layout], uses="convolution", depth=2)


def test_image_layers_are_right_in_channels_last(device, oracle):
    """Convolution, normalization and pooling are right in both passes on channels-last images."""
    with may_refuse("the channels-last format"):
        torch.ones(2, 3, 4, 5).to(device).contiguous(memory_format=torch.channels_last).cpu()

    def images():
        return distinct(2, 6, 6, 8).detach().contiguous(memory_format=torch.channels_last).requires_grad_()

    layers = [nn.Conv2d(6, 8, 3).to(memory_format=torch.channels_last), nn.MaxPool2d(2), nn.AvgPool2d(2)]
    layers += [untracked_batch_norm(), randomized(nn.GroupNorm(2, 6))]
    compare_passes(oracle, {type(layer).__name__: (layer, images()) for layer in layers}, uses="convolution", depth=2)


def test_frozen_parameters_leave_other_gradients_right(oracle):
    """Whichever of a layer's input, weight and bias are frozen, the others get their gradients and those get none."""
    builders = {
        "linear": lambda: nn.Linear(6, 8),
        "convolution": lambda: nn.Conv2d(6, 8, 3),
        "batch norm": untracked_batch_norm,
        "layer norm": lambda: randomized(nn.LayerNorm(6)),
    }
    variants = {}
    for name, build in builders.items():
        for trained in ("input", "weight", "bias"):
            layer = build()
            layer.weight.requires_grad_(trained == "weight")
            layer.bias.requires_grad_(trained == "bias")
            variants[f"{name}, {trained} only"] = layer, torch.randn(2, 6, 5, 6).requires_grad_(trained == "input")
    compare_passes(oracle, variants, uses="convolution", depth=2)


def test_dropout_uses_one_mask_in_both_passes(device, oracle):
    """Dropout scales what it keeps, passes gradients to exactly those elements, and does nothing in eval mode."""
    values = torch.rand(64, 64) + 1
    for layer in (nn.Dropout(0.25), nn.Dropout1d(0.25)):
        inputs = values.clone().to(device).requires_grad_()
        output = layer(inputs)
        output.backward(values.to(device))
        kept = output.detach().cpu() != 0
        assert 0 < kept.sum() < kept.numel(), f"{layer} kept {int(kept.sum())} of {kept.numel()} elements"
        oracle.assert_close(output, values * kept / 0.75, f"the output of {layer}")
        oracle.assert_close(inputs.grad, values * kept / 0.75, f"the gradient through {layer}")
        oracle.assert_equal(layer.eval()(inputs), values, f"the output of {layer} in eval mode")
