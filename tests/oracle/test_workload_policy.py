"""The check of a workload's answer, with the CPU in the device's place."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import torchvet
from torchvet.calls.call import CPU
from torchvet.oracle.judge import Mismatch
from torchvet.workloads.reference import StepReference
from torchvet.workloads.step import Place
from torchvet.workloads.workload import initialise


class Stateful(nn.Linear):
    """It changes a weight in its forward pass, and anneals by a count of its own."""

    steps = 0

    def forward(self, inputs):
        self.steps += 1
        self.weight.data.clamp_(-0.1, 0.1)
        return super().forward(inputs) / self.steps


MODELS = {
    "stateful": lambda: Stateful(6, 4),
    "lazy": lambda: nn.Sequential(nn.LazyLinear(8), nn.LazyBatchNorm1d(), nn.LazyLinear(2)),
    "weight_norm": lambda: nn.utils.weight_norm(nn.Linear(6, 4)),
    "scripted": lambda: torch.jit.script(nn.Sequential(nn.Linear(6, 4), nn.Tanh())),
    "dropout": lambda: nn.Sequential(nn.Linear(6, 4), nn.Dropout()),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", MODELS)
def test_unusual_models_raise_no_alarm(kind):
    torch.manual_seed(0)
    batch = torch.randn(4, 6)
    workload = torchvet.Workload(MODELS[kind](), [batch], lambda model, batch: model(batch).square().mean())
    initialise(workload, batch)
    backend, reference = torchvet.get_backend("cpu"), StepReference(workload, batch, training=True)
    reference.judge_calls(backend, Place(CPU), batch)
    reference.judge_step(backend, Place(CPU))


def test_a_gradient_that_only_the_device_gets_wrong_is_named():
    factors = iter([1.0, 1.1])  # the reference comes first, and then the device

    def loss(model, batch):
        factor = next(factors, 1.0)
        model.bias.register_hook(lambda gradient: gradient * factor)
        return model(batch).square().mean()

    reference = StepReference(torchvet.Workload(nn.Linear(6, 4), [], loss), torch.randn(4, 6), training=True)
    with pytest.raises(Mismatch, match="the gradient of bias"):
        reference.judge_step(torchvet.get_backend("cpu"), Place(CPU))


def test_a_step_that_the_cpu_cannot_repeat_is_not_the_devices_fault():
    def loss(model, batch):
        return checkpoint(lambda x: nn.functional.dropout(model(x)), batch, use_reentrant=True).square().mean()

    batch = torch.randn(4, 6, requires_grad=True)
    reference = StepReference(torchvet.Workload(nn.Linear(6, 4), [], loss), batch, training=True)
    torch.rand(1)
    with pytest.raises(torchvet.TorchvetError, match="not repeatable"):
        reference.judge_step(torchvet.get_backend("cpu"), Place(CPU))


def test_a_job_may_open_autocast_for_the_device_alone():
    is_the_device = iter([False, True])

    def loss(model, batch):
        with torch.autocast("cpu", torch.bfloat16, enabled=next(is_the_device, False)):
            return model(batch).square().mean()

    reference = StepReference(torchvet.Workload(nn.Linear(6, 4), [], loss), torch.randn(4, 6), training=True)
    reference.judge_step(torchvet.get_backend("cpu"), Place(CPU))
