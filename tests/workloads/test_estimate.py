"""The work of a step, as `select_device` sizes it."""

import copy
import random

import pytest
import torch
from torch import nn

from torchvet import TorchvetError, Workload
from torchvet.selection.eligibility import Job
from torchvet.selection.job_size import sized
from torchvet.workloads.models import BUILDERS


def work_of(model, batch=None, mode="training"):
    return sized(Job(mode, "float32"), model, batch, measure=False)[0].work


class Branching(nn.Module):
    """Reads its values, so shapes alone will not do; and draws random numbers."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout())
        self.calls = 0

    def forward(self, inputs):
        self.calls += 1
        hidden = self.layers(inputs.mul_(random.random()))
        return hidden if hidden.sum() > 0 else -hidden


def test_a_linear_layer_has_the_textbook_flops():
    layer, batch = nn.Linear(200, 300), torch.ones(50, 200)
    assert work_of(layer, batch, "inference").flops == 2 * 50 * 200 * 300
    assert work_of(layer, batch).flops == 3 * 2 * 50 * 200 * 300


@pytest.mark.parametrize(
    ("name", "family"),
    [("mlp", "dense"), ("cnn", "convolutional"), ("transformer", "attention"), ("lstm", "recurrent")],
)
def test_each_ladder_is_of_its_own_family_and_grows(name, family):
    small, large = (work_of(BUILDERS[name](size)) for size in (4, 8))
    assert small.family == family
    assert 6 < large.flops / small.flops <= 8
    assert large.memory > small.memory


def test_model_gradients_batch_and_random_state_are_left_alone():
    model, batch = Branching().eval(), torch.ones(4, 8)
    model.layers[0].weight.grad = torch.full((8, 8), 7.0)
    state, generators = copy.deepcopy(model.state_dict()), (torch.get_rng_state(), random.getstate())
    assert work_of(model, batch).flops == 3 * 2 * 4 * 8 * 8
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert (model.training, model.calls, model.layers[0].bias.grad) == (False, 0, None)
    assert model.layers[0].weight.grad.eq(7).all()
    assert batch.eq(1).all()
    assert torch.equal(torch.get_rng_state(), generators[0])
    assert random.getstate() == generators[1]


def test_a_lazy_module_stays_uninitialised():
    model = nn.LazyLinear(4)
    assert work_of(model, torch.ones(2, 8), "inference").flops == 2 * 2 * 8 * 4
    assert model.has_uninitialized_params()


def test_a_model_far_larger_than_the_host_is_sized():
    with torch.device("meta"):
        model = nn.Linear(2**20, 2**20)
    assert work_of(model, torch.ones(1, 2**20)).memory > 4 * 4 * 2**40


@pytest.mark.parametrize(
    "batch",
    [(torch.ones(2, 8), torch.zeros(2)), [torch.ones(2, 8)], {"input": torch.ones(2, 8)}],
    ids=["with labels", "list", "keywords"],
)
def test_usual_batches_reach_the_model(batch):
    assert work_of(nn.Linear(8, 4), batch, "inference").flops == 2 * 2 * 8 * 4


def test_a_batch_that_does_not_fit_the_model_is_a_clear_error():
    with pytest.raises(TorchvetError, match=r"cannot be run on the batch.*2x9 and 8x4"):
        work_of(nn.Linear(8, 4), torch.ones(2, 9))


def test_an_iterator_is_not_used_up():
    batches = iter([torch.ones(2, 8)])
    with pytest.raises(TorchvetError, match="give a batch too"):
        work_of(Workload(nn.Linear(8, 4), batches, lambda model, batch: model(batch).sum()))
    assert len(list(batches)) == 1


def test_recurrent_cells_of_all_kinds_start_as_many_operators():
    batch = torch.ones(5, 2, 8)
    works = [work_of(kind(8, 8), batch, "inference") for kind in (nn.RNN, nn.GRU, nn.LSTM)]
    assert works[0].operators == works[1].operators
    assert works[0].per_operator < works[1].per_operator < works[2].per_operator
