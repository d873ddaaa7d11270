"""What the adapter says about its devices, and the ways of naming one."""

import pytest
import torch

from torchvet.backend import features
from torchvet.backend.loader import device_name
from torchvet.capabilities import Float32Precision
from torchvet.checks import level, unsupported
from torchvet.testing.samples import assert_dtype, numbered
from torchvet.testing.subcases import check_each


@level("quick")
def test_adapter_describes_its_devices(backend):
    """Each device has a readable name, and its kind, memory, driver and precision are plausible or unknown."""
    for index in range(backend.device_count()):
        assert isinstance(backend.device_name(index), str)
        name, kind, total = device_name(backend, index), backend.device_kind(index), backend.total_memory(index)
        assert name and name.isprintable(), f"device {index} is named {name!r}"
        assert kind in (None, "discrete", "integrated", "software"), f"device {index} is of the kind {kind!r}"
        assert total is None or 2**24 <= total < 2**48, f"device {index} is said to have {total} bytes of memory"
    driver, precision = backend.driver_version(), backend.float32_precision()
    assert driver is None or str(driver).strip(), "the driver's version is blank"
    if precision is not None:
        assert isinstance(precision, Float32Precision)
        assert {precision.matmul, precision.convolution} <= {"full", "tf32", "bf16"}
    for name in backend.absent_dtypes():
        assert isinstance(getattr(torch, name, None), torch.dtype), f"{name!r} is declared absent, but is no dtype"


def test_features_are_safe_to_try(backend):
    """No feature, such as pinning, ended the process or the device when it was tried at the start."""
    fatal = [name for name in features.fatal() if name.endswith(f" of {backend.name}:{backend.index}")]
    assert not fatal, f"a first small use crashed, hung or left the device unusable: {', '.join(fatal)}"


def test_every_counted_device_computes(backend, oracle):
    """Every index below the device count is a device of its own that computes."""
    devices = [backend.device(index) for index in range(backend.device_count())]
    assert len(set(devices)) == len(devices), f"two indices stand for one device: {devices}"
    values = numbered(5)
    for device in devices:
        doubled = values.to(device) * 2
        assert doubled.device == device
        oracle.assert_equal(doubled, values * 2, f"the result on {device}")


@level("quick")
def test_factories_fill_tensors_on_the_device(device, oracle):
    """Functions such as `zeros`, `arange` and `eye` make their tensor on the device, with the right values."""
    factories = {
        "tensor": lambda on: torch.tensor([[1.5, -2.0], [3.0, 4.0]], device=on),
        "as_tensor": lambda on: torch.as_tensor([1, 2, 3], device=on),
        "zeros": lambda on: torch.zeros(3, 67, device=on),
        "ones": lambda on: torch.ones(3, 67, device=on),
        "full": lambda on: torch.full((3, 67), -2.5, device=on),
        "arange": lambda on: torch.arange(-5, 200, 3, device=on),
        "linspace": lambda on: torch.linspace(-2, 2, 17, device=on),
        "eye": lambda on: torch.eye(5, 7, device=on),
        "zeros_like": lambda on: torch.zeros_like(torch.ones(3, 67).to(on)),
        "new_full": lambda on: torch.ones(2).to(on).new_full((3, 67), 7),
    }

    def check(make):
        torch.full((3, 67), 9.0).to(device)  # leaves a dirty block for the allocator to hand out again
        made = make(device)
        assert made.device == device, f"it is on {made.device}"
        oracle.assert_close(made, make("cpu"))
        assert_dtype(made, make("cpu").dtype, "it")

    check_each(factories, check)


@level("quick")
def test_device_can_be_named_by_a_string(device, oracle):
    """The device's string form, with or without its index, places tensors as the device object does."""
    values = numbered(5)
    for name in (str(device), device.type):
        for tensor in (values.to(name), torch.tensor(values.tolist(), device=name), torch.empty(5, device=name)):
            assert tensor.device.type == device.type, f"a tensor asked for on {name!r} is on {tensor.device}"
        oracle.assert_equal(values.to(name), values)
    assert values.to(str(device)).device == device


def test_default_device_context_places_new_tensors(device, oracle):
    """Inside `with torch.device(...)` new tensors and modules are on the device, and after it they are not."""
    with torch.device(device):
        made = {"ones": torch.ones(3), "tensor": torch.tensor([1.0, 2.0]), "weight": torch.nn.Linear(2, 2).weight}
    for name, tensor in made.items():
        assert tensor.device == device, f"{name} is on {tensor.device}"
    oracle.assert_equal([made["ones"], made["tensor"]], [torch.ones(3), torch.tensor([1.0, 2.0])])
    assert torch.ones(3).device.type == "cpu"


def test_moving_to_the_same_device_does_not_copy(device):
    """`to` returns the tensor itself if it is on that device already, so that references to it stay valid."""
    tensor = torch.ones(3).to(device)
    for target in (device, tensor.device, str(device)):
        assert tensor.to(target) is tensor, f"to({target!r}) made a copy"


@pytest.mark.parametrize("way", ["move", "factory"])
def test_index_past_the_last_device_is_refused(backend, device, way):
    """Asking for a tensor on a device that does not exist raises an error."""
    if device.index is None:
        unsupported("the backend's device has no index")
    absent = torch.device(device.type, backend.device_count())
    try:
        tensor = torch.ones(3).to(absent) if way == "move" else torch.ones(3, device=absent)
        (tensor + tensor).cpu()
    except Exception:
        return
    pytest.fail(f"there are {backend.device_count()} devices, yet a tensor was made for {absent}, on {tensor.device}")
