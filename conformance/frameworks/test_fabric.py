"""Lightning's Fabric, set up by `fabric_kwargs`."""

import pytest
import torch
from torch.nn import functional

from torchvet.checks import level, unsupported
from torchvet.integrations.lightning import fabric_kwargs
from torchvet.integrations.lightning.plan import PRECISIONS
from torchvet.oracle.assertions import Oracle
from torchvet.testing.course import Course, sgd
from torchvet.testing.frameworks import Witness, assert_opens_anywhere, import_lightning
from torchvet.testing.processes import WORLD, indices


@pytest.fixture
def package():
    return import_lightning("lightning.fabric")


def set_up(fabric, net):
    """As in Fabric's manual, the optimizer is made while the model is on the CPU."""
    model, optimizer = fabric.setup(net, sgd(net.parameters()))
    return {"model": model, "optimizer": optimizer}


def train(fabric, loader, model, optimizer):
    for inputs, labels in fabric.setup_dataloaders(loader):
        optimizer.zero_grad()
        fabric.backward(functional.cross_entropy(model(inputs), labels))
        optimizer.step()


@pytest.mark.parametrize("name", ["lightning.fabric", "lightning_fabric"])
def test_fabric_trains_as_on_the_cpu(backend, device, oracle, name):
    """A model that is set up runs on the device, keeps tied weights tied, and learns what the CPU does."""
    fabric, course = import_lightning(name).Fabric(**fabric_kwargs(backend)), Course(tied=True)
    net = course.model()
    witness = Witness(net)
    train(fabric, course.loader(), **set_up(fabric, net))
    witness.assert_saw(device)
    course.assert_learned(oracle, net.state_dict())


@pytest.mark.parametrize("precision", ["16-mixed", "bf16-mixed"])
def test_fabric_trains_in_mixed_precision(package, backend, device, oracle, precision):
    """Inside the model the activations have the reduced dtype, float16's loss is scaled, and the model learns."""
    if lacking := PRECISIONS[precision].lacked_by(backend):
        unsupported(f"the backend has no {lacking}")
    fabric, course = package.Fabric(**fabric_kwargs(backend, precision)), Course()
    net, dtype = course.model(), getattr(torch, PRECISIONS[precision].dtype)
    witness = Witness(net)
    train(fabric, course.loader(), **set_up(fabric, net))
    witness.assert_saw(device, dtype)
    if dtype == torch.float16:
        witness.assert_loss_was_scaled()
    course.assert_learned(oracle, net.state_dict(), rounded_to=dtype)


def test_fabric_resumes_from_a_checkpoint(package, backend, oracle, tmp_path):
    """What `save` writes opens without the device, and a run resumed by `load` equals an unbroken one."""
    fabric, course, file = package.Fabric(**fabric_kwargs(backend)), Course(), tmp_path / "state.pt"
    state = set_up(fabric, course.model())
    train(fabric, course.loader(), **state)
    fabric.save(file, state)
    assert_opens_anywhere([file])
    state = set_up(fabric, course.model())
    fabric.load(file, state)
    train(fabric, course.loader(), **state)
    course.assert_learned(oracle, state["model"].state_dict(), epochs=2)


def train_with_ddp(backend):
    package, course, device = import_lightning("lightning.fabric"), Course(), backend.device()
    options = fabric_kwargs(backend, devices=WORLD if device.type == "cpu" else indices(backend))
    fabric, net = package.Fabric(**options), course.model()
    fabric.launch()
    witness = Witness(net)
    train(fabric, course.loader(WORLD), **set_up(fabric, net))
    witness.assert_saw(device)
    course.assert_learned(Oracle(backend), net.state_dict())


@level("full")
def test_fabric_with_ddp_equals_one_process(package, backend, ranks):
    """With two devices, each rank trains on its own, and both learn what one process on the CPU does."""
    if not backend.process_group():
        unsupported("the backend has no process_group")
    ranks(train_with_ddp)
