"""The catalogue of layers that the sweeps run over."""

import pytest
import torch
from torch import nn

from torchvet.testing import layers
from torchvet.testing.layers import GROUPS, check_together, layers_of

LEFT_OUT = {
    "they hold other modules, and compute nothing": (
        "Module Container Sequential ModuleList ModuleDict ParameterList ParameterDict DataParallel RNNBase RNNCellBase"
    ),
    "they are stacks of layers that are in the catalogue": "Transformer TransformerEncoder TransformerDecoder",
    "it needs a group of processes": "SyncBatchNorm",
    "they are older forms of layers that are in the catalogue": "NLLLoss2d CrossMapLRN2d",
    "they are rare, and built from operators that the operator checks cover": (
        "AdaptiveLogSoftmaxWithLoss ChannelShuffle LinearCrossEntropyLoss"
    ),
}
CALLS = {f"{group}: {name}": call for group in GROUPS for name, call in layers_of(group).items()}


def test_only_the_listed_classes_of_torch_nn_are_left_out():
    classes = {name for name, kind in vars(nn).items() if isinstance(kind, type) and issubclass(kind, nn.Module)}
    modules = [layer for layer, *_ in CALLS.values() if isinstance(layer, nn.Module)]
    present = {type(part).__name__ for module in modules for part in module.modules()}
    # A lazy module becomes its ordinary form at its first call.
    missing = {name for name in classes - present if not name.startswith("Lazy")}
    assert missing - set(" ".join(LEFT_OUT.values()).split()) == set()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_cast_changes_no_input(dtype):
    inputs = {(name, place): one for name, call in CALLS.items() for place, one in enumerate(call[1:])}
    assert [
        key for key, one in inputs.items() if one.requires_grad and not torch.equal(one.to(dtype).float(), one)
    ] == []


def test_two_instances_cannot_share_a_name():
    with pytest.raises(Exception, match="two layers are named"):
        layers._named((nn.ReLU(), 1), (nn.ReLU(), 2))


def fail_if(is_wrong):
    def check(some):
        assert not is_wrong(some), "it is wrong"

    return check


def test_a_failure_names_each_guilty_layer():
    check = fail_if(lambda some: some.keys() & {"a", "c"})
    with pytest.raises(AssertionError, match=r"(?s)2 of 3 subcases fail\. a: .*\nc: "):
        check_together(dict.fromkeys("abc"), check, check)


def test_a_failure_that_needs_the_whole_group_stands():
    check = fail_if(lambda some: len(some) > 1)
    with pytest.raises(AssertionError, match="it is wrong"):
        check_together(dict.fromkeys("abc"), check, check)
