"""What works outside autocast works inside it, over the whole catalogue of layers.

Backends differ in the dtype that they pick for a layer, so only the values are judged.
"""

import traceback
from functools import partial

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from torchvet.checks import requires, unsupported
from torchvet.errors import OwnFault, one_line
from torchvet.oracle.judge import Mismatch
from torchvet.testing.blockers import obstacle
from torchvet.testing.layers import Called, both_passes, check_together, compare_layers, for_each_group, layers_of
from torchvet.testing.samples import assert_products_are_in

pytestmark = requires("autocast")


def plainly(layer, *inputs):
    return layer(*inputs)


def under_autocast(device, dtype, fed, layer, *inputs):
    """`fed` is the dtype in which the earlier layer hands over its outputs. Targets and masks stay as they are."""
    inputs = [one.to(fed) if one.requires_grad else one for one in inputs]
    with torch.autocast(device.type, dtype):
        outputs = layer(*inputs)
    return tree_map_only(torch.Tensor, torch.Tensor.float, outputs)


def training(call, layers):
    return both_passes({name: (Called(layer, call), *inputs) for name, (layer, *inputs) in layers.items()})


@torch.no_grad()
def inference(call, layers):
    """Without gradients, many layers take other kernels."""
    return {name: Called(layer, call).eval()(*inputs) for name, (layer, *inputs) in layers.items()}


@for_each_group
def test_what_works_outside_autocast_works_inside(device, oracle, autocast_dtype, group):
    """Each layer is right under autocast, in training and inference, with float32 inputs and with reduced ones."""
    with torch.autocast(device.type, autocast_dtype):
        assert_products_are_in(autocast_dtype, device)
    # torch bans this loss under autocast, on purpose.
    layers = {name: call for name, call in layers_of(group).items() if not isinstance(call[0], nn.BCELoss)}
    settings = {
        f"in {use.__name__} with {kind} inputs": (use, fed)
        for use in (training, inference)
        for kind, fed in (("float32", torch.float32), ("reduced", autocast_dtype))
    }

    def inside(layers, use, fed):
        compute = partial(use, partial(under_autocast, device, autocast_dtype, fed))
        compare_layers(oracle, group, layers, compute, reference=partial(use, plainly), rounded_to=autocast_dtype)

    def together(layers):
        for setting in settings.values():
            inside(layers, *setting)

    def alone(layer):
        blocked = ""
        for when, (use, fed) in settings.items():
            if not (error := error_of(inside, layer, use, fed)):
                continue
            if not (outside := error_of(compare_layers, oracle, group, layer, partial(use, plainly))):
                # Here even a clean refusal is a defect: autocast has picked a dtype that the kernel lacks.
                raise Mismatch(f"it works in float32, but not under autocast {when}: {one_line(error)}")
            blocked = obstacle(outside) or f"it does not work outside autocast either: {one_line(outside)}"
        if blocked:
            unsupported(blocked)

    check_together(layers, together, alone)


def error_of(work, *arguments):
    try:
        work(*arguments)
    except OwnFault:
        raise
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # a device that builds graphs would run its tensors again
        return error
    return None
