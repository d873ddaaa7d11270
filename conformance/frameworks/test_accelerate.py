"""Hugging Face Accelerate, set up by `make_accelerator`."""

import pytest
import torch
from torch.nn import functional
from torch.utils.data import DataLoader, default_collate

import torchvet
from torchvet.checks import unsupported
from torchvet.extras import MissingFramework
from torchvet.integrations.accelerate import make_accelerator
from torchvet.integrations.accelerate.environment import PRECISIONS, import_accelerate
from torchvet.testing.course import BATCH, Course, sgd
from torchvet.testing.frameworks import Witness, assert_opens_anywhere


@pytest.fixture(autouse=True)
def accelerate():
    try:
        package = import_accelerate()
    except MissingFramework as missing:
        pytest.skip(str(missing))
    yield package
    # It keeps one device and precision for the life of a process.
    package.state.AcceleratorState._reset_state(reset_partial_state=True)
    package.state.GradientState._reset_state()


def prepare(accelerator, net, loader):
    """As in Accelerate's manual, the optimizer is made while the model is on the CPU."""
    return accelerator.prepare(net, sgd(net.parameters()), loader)


def train(accelerator, model, optimizer, loader):
    for inputs, labels in loader:
        with accelerator.accumulate(model):
            accelerator.backward(functional.cross_entropy(model(inputs), labels))
            optimizer.step()
            optimizer.zero_grad()


@pytest.mark.parametrize("precision", PRECISIONS)
def test_accelerate_trains_as_on_the_cpu(backend, device, oracle, precision):
    """A prepared model runs on the device in the dtype asked for, keeps tied weights tied, and learns as on the CPU."""
    if lacking := PRECISIONS[precision].lacked_by(backend):
        unsupported(f"the backend has no {lacking}")
    accelerator, course = make_accelerator(backend, precision), Course(tied=True)
    net, dtype = course.model(), getattr(torch, PRECISIONS[precision].dtype)
    witness = Witness(net[-1])  # the whole model's outputs are made float32
    train(accelerator, *prepare(accelerator, net, course.loader()))
    witness.assert_saw(device, dtype)
    if dtype == torch.float16:
        witness.assert_loss_was_scaled()
    course.assert_learned(oracle, net.state_dict(), rounded_to=dtype)


def test_accelerate_accumulates_gradients(backend, oracle):
    """With accumulation over two batches, each step follows the mean of their gradients."""
    accelerator, course = make_accelerator(backend, "no", gradient_accumulation_steps=2), Course(steps=4)
    net = course.model()
    train(accelerator, *prepare(accelerator, net, course.loader()))
    course.assert_learned(oracle, net.state_dict(), accumulation=2)


def test_accelerate_resumes_from_a_saved_state(backend, device, oracle, tmp_path):
    """What `save_state` writes opens without the device, and a run resumed by `load_state` equals an unbroken one."""
    accelerator, course = make_accelerator(backend, "no"), Course(tied=True)
    train(accelerator, *prepare(accelerator, course.model(), course.loader()))
    accelerator.save_state(tmp_path)
    draw = torch.rand(8, device=device).cpu() if backend.rng_state() else None
    assert_opens_anywhere([*tmp_path.glob("*.bin"), *tmp_path.glob("*.pt"), *tmp_path.glob("*.pkl")])
    accelerator = make_accelerator(backend, "no")
    model, optimizer, loader = prepare(accelerator, course.model(), course.loader())
    accelerator.load_state(tmp_path)
    if draw is not None:
        oracle.assert_equal(torch.rand(8, device=device), draw, "the first draw after loading")
    train(accelerator, model, optimizer, loader)
    course.assert_learned(oracle, model.state_dict(), epochs=2)


class Pair:
    """It has no `.to()`, and is no container."""

    def __init__(self, inputs, labels):
        self.inputs, self.labels = inputs, labels


torchvet.to_device.register(Pair, lambda pair, device: Pair(pair.inputs.to(device), pair.labels.to(device)))


def test_accelerate_moves_batches_of_any_class(backend, device, oracle):
    """A prepared loader brings a batch without `.to()` to the device, by the hook of `torchvet.to_device`."""
    accelerator, course = make_accelerator(backend, "no"), Course()
    loader = DataLoader(course.loader().dataset, BATCH, collate_fn=lambda rows: Pair(*default_collate(rows)))
    arrived = [(pair.inputs, pair.labels) for pair in accelerator.prepare(loader)]
    assert {tensor.device for batch in arrived for tensor in batch} == {device}
    oracle.assert_equal(arrived, course.batches, "the batches")
