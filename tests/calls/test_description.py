"""Recording a call, storing it, and making it again."""

import json

import hypothesis
import pytest
import torch
from hypothesis import strategies
from torch import nn

from torchvet.calls import portable
from torchvet.calls.call import CPU
from torchvet.calls.description import from_json, to_json, view_from_strides
from torchvet.calls.observation import observe, place
from torchvet.calls.recorder import Recorder, values_of


@strategies.composite
def views(draw):
    """A tensor that slices, a step, a permutation and broadcasting have made."""
    tensor = torch.zeros(draw(strategies.lists(strategies.integers(4, 7), min_size=1, max_size=4)))
    for dim, size in enumerate(tensor.shape):
        start = draw(strategies.integers(0, size - 3))
        tensor = tensor.narrow(dim, start, draw(strategies.integers(3, size - start)))
    tensor = tensor[..., :: draw(strategies.integers(1, 2))]
    tensor = tensor.permute(draw(strategies.permutations(range(tensor.dim()))))
    return tensor.expand(3, *tensor.shape) if draw(strategies.booleans()) else tensor


@hypothesis.settings(derandomize=True, database=None, deadline=None, max_examples=300)
@hypothesis.given(views())
def test_a_view_is_made_again_with_its_strides_and_offset(tensor):
    view = view_from_strides(tensor.shape, tensor.stride(), tensor.storage_offset())
    values = torch.rand(tensor.shape[bool(view and view.repeated) :]).expand(tensor.shape)
    again, around = portable.view_of(values, CPU, *view) if view else (values, None)
    assert (again.stride(), again.storage_offset()) == (tensor.stride(), tensor.storage_offset())
    assert torch.equal(again, values)
    assert around is None or bool((around == 7).all())


@pytest.fixture(scope="module")
def recorded():
    embed, project, rnn = nn.Embedding(50, 8, padding_idx=0), nn.Linear(8, 24), nn.LSTM(4, 4)
    tokens, mask = torch.randint(50, (3, 9)), torch.ones(9, 9).tril().bool()
    with Recorder(CPU) as recorder:
        for _ in range(2):
            heads = [part.view(3, 9, 2, 4).transpose(1, 2) for part in project(embed(tokens)).split(8, -1)]
            attended = nn.functional.scaled_dot_product_attention(*heads, attn_mask=mask)
            rnn((attended * attended).relu_()[:, 0])[0].sum().backward()
    return {spec.path: spec for spec in recorder.calls}, recorder.calls


def test_attention_and_recurrent_layers_stay_whole_and_a_repeated_call_counts_once(recorded):
    by_path, calls = recorded
    assert {"nn.functional.scaled_dot_product_attention", "lstm"} <= by_path.keys()
    assert not {"bmm", "softmax", "sigmoid"} & {spec.operator for spec in calls}
    assert [spec.path for spec in calls].count("nn.functional.linear") == 1


def test_every_recorded_call_survives_json_and_runs(recorded):
    for spec in recorded[1]:
        assert from_json(json.loads(json.dumps(to_json(spec)))) == spec
        assert all(one.isfinite().all() for one in observe(spec.make(0), CPU).fetched.values())


def test_a_replay_has_the_real_strides_and_judges_both_passes(recorded):
    call = recorded[0]["nn.functional.scaled_dot_product_attention"].make(0)
    placed = list(place(call, CPU)[0].values())
    assert [(one.stride(), one.storage_offset()) for one in placed[:3]] == [((216, 4, 24, 1), at) for at in (0, 8, 16)]
    assert list(observe(call, CPU).outputs) == [*(f"the gradient of x{place}" for place in range(3)), "result 0"]


def test_a_tensor_that_is_passed_twice_stays_one_and_a_write_has_both_forms(recorded):
    by_path, _ = recorded
    assert len(by_path["Tensor.mul"].make(0).tensors) == 1
    assert (by_path["Tensor.relu_"].make(0).mode, by_path["Tensor.relu"].make(0).mode) == ("in_place", "backward")


@pytest.mark.parametrize(
    ("tensor", "holds"),
    [
        (torch.rand(99) + 0.5, lambda made: made.min() > 0.4),
        (torch.arange(99) * 3, lambda made: made[0] == 0 and made[-1] == 294 and (made.diff() > 0).all()),
        (torch.arange(99).roll(5), lambda made: len(made.unique()) == 99),
        (torch.arange(99) % 7 + 2, lambda made: (made.min(), made.max()) == (2, 8)),
        (
            torch.full((30, 30), -torch.inf).triu(1),
            lambda made: made.softmax(-1).isfinite().all() and made.isinf().any(),
        ),
    ],
    ids=["positive", "offsets", "permutation", "indices", "mask"],
)
def test_made_values_keep_what_makes_the_real_ones_valid(tensor, holds):
    kind, *parameters = values_of(tensor)
    assert holds(getattr(portable, kind)(tensor.shape, tensor.dtype, 0, *parameters))


def test_untied_values_have_no_tie_in_any_window():
    windows = portable.untied_values((2, 9, 9, 40), torch.bfloat16, 0).unfold(1, 6, 1).unfold(2, 6, 1).unfold(3, 6, 1)
    assert bool(windows.flatten(-3).sort().values.diff().all())
