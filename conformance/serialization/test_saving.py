"""`torch.save` and `torch.load`, with the defaults of the torch in use."""

import io

import pytest
import torch
from torch import nn

from torchvet.checks import level, unsupported
from torchvet.testing.samples import BASE_SHAPE, READABLE_VIEWS, extremes, numbered, usable_dtypes
from torchvet.testing.subcases import check_each


def reloaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)


@level("quick")
def test_saved_tensor_returns_to_its_device(device, oracle):
    """A saved tensor loads onto the device that it came from, with the result of all work queued before the save."""
    values = numbered(33, 17)
    parameter = nn.Parameter(values.clone().to(device))
    with torch.no_grad():
        parameter.mul_(2)
    loaded = reloaded({"result": values.to(device) + 1, "parameter": parameter, "scalar": values[0, 0].to(device)})
    assert {tensor.device for tensor in loaded.values()} == {device}
    assert isinstance(loaded["parameter"], nn.Parameter) and loaded["parameter"].requires_grad
    oracle.assert_equal(loaded, {"result": values + 1, "parameter": values * 2, "scalar": values[0, 0]})


def test_every_dtype_survives_saving(backend, device, oracle):
    """Each dtype is loaded as it was on the device when it was saved, extreme values included."""

    def check(dtype):
        placed = extremes(dtype).to(device)
        oracle.assert_equal(reloaded(placed), placed)

    check_each(usable_dtypes(backend), check)


def test_saved_views_keep_their_values(device, oracle):
    """Views with offsets, gaps or repeats, and empty ones, are loaded with the elements that they showed."""
    base = numbered(*BASE_SHAPE)
    views = {**READABLE_VIEWS, "empty": lambda base: base[:0]}
    check_each(views, lambda view: oracle.assert_equal(reloaded(view(base.to(device))), view(base)))


def test_tensors_saved_together_still_share_memory(device, oracle):
    """Tensors that shared a storage when they were saved, as tied weights do, share one after loading."""
    base = torch.zeros(4, 4).to(device)
    try:
        has_storage = base.untyped_storage().data_ptr() != 0
    except RuntimeError:
        has_storage = False
    if not has_storage:
        unsupported("the backend's tensors have no storage, so torch saves each by itself")
    whole, row = reloaded([base, base[2]])
    whole.add_(1)
    oracle.assert_equal(row, torch.ones(4), "the view, after a write to its base,")


def test_large_checkpoint_survives_a_file(device, oracle, tmp_path):
    """A checkpoint with a 70 MB tensor and hundreds of small ones is written to a file and read back whole."""
    state = {"embedding": torch.rand(17_001, 1031), **{f"layer{n}": torch.rand(n + 1, 7) for n in range(200)}}
    path = tmp_path / "checkpoint.pt"
    try:
        torch.save({name: tensor.to(device) for name, tensor in state.items()}, path)
        oracle.assert_equal(torch.load(path), state, "the checkpoint")
    finally:
        path.unlink(missing_ok=True)


def test_saving_again_writes_the_new_values(device, oracle):
    """Saving leaves a tensor on its device, and a later save of it has the changes made in between."""
    values = numbered(64)
    tensor = values.clone().to(device)
    for step in range(3):
        oracle.assert_equal(reloaded(tensor), values + step, f"save {step + 1}")
        assert tensor.device == device
        tensor.add_(1)


@level("quick")
def test_map_location_brings_tensors_to_the_cpu(device, oracle):
    """With `map_location="cpu"`, tensors that were saved on the device load on the CPU."""
    values = numbered(33, 17)
    loaded = reloaded(values.to(device), map_location="cpu")
    assert loaded.device.type == "cpu"
    oracle.assert_equal(loaded, values)


@pytest.mark.parametrize("form", ["device", "string", "dict"])
def test_map_location_brings_tensors_to_the_device(device, oracle, form):
    """A checkpoint that was saved on the CPU loads straight onto the device that `map_location` names."""
    state = {"weight": numbered(33, 17), "steps": torch.tensor([3, 4])}
    loaded = reloaded(state, map_location={"device": device, "string": str(device), "dict": {"cpu": str(device)}}[form])
    assert {tensor.device for tensor in loaded.values()} == {device}
    oracle.assert_equal(loaded, state)


def load_on_the_cpu(backend, path):
    return {name: tensor.tolist() for name, tensor in torch.load(path, map_location="cpu").items()}


def test_checkpoint_opens_without_the_backend(device, fresh_process, tmp_path):
    """A process that has not loaded the backend can read its checkpoints, by mapping them to the CPU."""
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
    expected = {name: tensor.tolist() for name, tensor in model.state_dict().items()}
    path = tmp_path / "checkpoint.pt"
    torch.save(model.to(device).state_dict(), path)
    assert fresh_process(load_on_the_cpu, str(path), on_cpu=True) == expected
