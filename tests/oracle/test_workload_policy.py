"""The check of a workload's answer, with the CPU in the device's place."""

import pytest
import torch
from torch import nn

import torchvet
from torchvet.calls.call import CPU
from torchvet.oracle.judge import Mismatch
from torchvet.workloads.reference import StepReference
from torchvet.workloads.step import Place
from torchvet.workloads.workload import copy_model, initialise

MODELS = {
    "lazy": lambda: nn.Sequential(nn.LazyLinear(8), nn.LazyBatchNorm1d(), nn.LazyLinear(2)),
    "weight_norm": lambda: nn.utils.weight_norm(nn.Linear(6, 4)),
    "scripted": lambda: torch.jit.script(nn.Sequential(nn.Linear(6, 4), nn.Tanh())),
    "dropout": lambda: nn.Sequential(nn.Linear(6, 4), nn.Dropout()),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", MODELS)
def test_unusual_models_are_judged_rightly(kind):
    torch.manual_seed(0)
    batch = torch.randn(4, 6)
    workload = torchvet.Workload(MODELS[kind](), [batch], lambda model, batch: model(batch).square().mean())
    initialise(workload, batch)
    backend, model = torchvet.get_backend("cpu"), copy_model(workload)
    reference = StepReference(workload, batch, training=True)
    reference.judge_calls(backend, Place(CPU), model)
    reference.judge_step(backend, Place(CPU), model)

    [*model.parameters()][-1].register_hook(lambda gradient: gradient * 1.1)
    with pytest.raises(Mismatch, match="the gradient of"):
        reference.judge_step(backend, Place(CPU), model)
