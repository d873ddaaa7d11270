"""Copying and restoring the state of tensors, models and optimizers."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn

from torchvet.checks import level
from torchvet.testing.samples import numbered
from torchvet.workloads.models import MODELS, training_step

COPIERS = {"deepcopy": copy.deepcopy, "pickle": lambda value: pickle.loads(pickle.dumps(value))}


@pytest.mark.parametrize("duplicate", COPIERS.values(), ids=COPIERS.keys())
def test_duplicate_tensor_is_equal_and_independent(device, oracle, duplicate):
    """A deep-copied or pickled tensor is equal to the original, on the same device, and has memory of its own."""
    values = numbered(5, 7)
    original = values.clone().to(device)
    whole, part = duplicate(original), duplicate(original[1:, ::2])
    original.zero_()
    assert whole.device == part.device == device
    oracle.assert_equal([whole, part], [values, values[1:, ::2]], "the duplicate")


@level("quick")
def test_deep_copy_of_a_model_is_independent(device, oracle):
    """A deep copy of a model keeps its values, device and tied weights, and does not follow the original."""
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4)).to(device)
    model[2].weight = model[0].weight
    expected = {name: tensor.to("cpu", copy=True) for name, tensor in model.state_dict().items()}
    twin = copy.deepcopy(model)
    for tensor in model.state_dict().values():
        tensor.add_(1)
    assert twin[2].weight is twin[0].weight
    assert {tensor.device for tensor in twin.state_dict().values()} == {device}
    oracle.assert_equal(twin.state_dict(), expected, "the copy")


@level("quick")
def test_state_dict_loads_across_devices(device, oracle):
    """`load_state_dict` carries every parameter and buffer from the CPU to a model on the device, and back."""
    source, placed, returned = (MODELS["cnn"].build() for _ in range(3))
    source(MODELS["cnn"].inputs(4))  # moves the buffers off their initial values
    placed.to(device).load_state_dict(source.state_dict())
    assert {tensor.device for tensor in placed.state_dict().values()} == {device}
    oracle.assert_equal(placed.state_dict(), source.state_dict(), "the state on the device")
    returned.load_state_dict(placed.state_dict())
    oracle.assert_equal(returned.state_dict(), source.state_dict(), "the state back on the CPU")


def test_training_resumes_from_a_checkpoint(backend, device, oracle):
    """A model and its optimizer, restored from a checkpoint, take the step that the originals take."""
    mlp = MODELS["mlp"]

    def start():
        model = mlp.build().to(device)
        return model, torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    original, resumed, file = start(), start(), io.BytesIO()
    backend.synchronize(training_step(*original, *mlp.batch()))
    torch.save([part.state_dict() for part in original], file)
    file.seek(0)
    for part, state in zip(resumed, torch.load(file), strict=True):
        part.load_state_dict(state)
    batch = mlp.batch()
    for model, optimizer in (original, resumed):
        backend.synchronize(training_step(model, optimizer, *batch))
    oracle.assert_close(resumed[0].state_dict(), original[0].state_dict(), "the resumed model", depth=mlp.depth)
