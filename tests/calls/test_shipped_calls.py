"""The recorded calls and the generated combinations, as data."""

import itertools

import pytest
import torch

from torchvet.backend.loader import find_adapter
from torchvet.backend.registry import Spec
from torchvet.results.cases import RECORDED_PATH, recorded_cases
from torchvet.testing import recorded
from torchvet.testing.combinations import FAMILIES
from torchvet.testing.combinations.rows import covering_array


@pytest.mark.parametrize(("name", "strength"), [("conv2d", 2), ("scaled_dot_product_attention", 2), ("sort", 3)])
def test_an_array_covers_every_combination(name, strength):
    options = FAMILIES[name].options
    rows = covering_array(options, strength, seed=1)
    for names in itertools.combinations(options, strength):
        assert {tuple(row[one] for one in names) for row in rows} == set(itertools.product(*map(options.get, names)))


def test_no_combination_is_spent_on_a_dtype_that_the_backend_lacks():
    class Narrow(find_adapter(Spec("cpu"))):
        def absent_dtypes(self):
            return {"bfloat16", "float64"}

        def autocast_dtypes(self):
            return ()

    calls = list(FAMILIES["linear"].calls(Narrow(), 2, seed=0))
    assert {one.dtype for call in calls for one in call.tensors} == {torch.float32, torch.float16}
    assert {call.autocast for call in calls} == {None}


def test_the_recorded_calls_are_small_and_cover_twenty_architectures():
    assert RECORDED_PATH.stat().st_size < 2 * 10**6
    assert len({case.partition("-")[0] for case in recorded_cases()}) >= 20


@pytest.mark.parametrize(("case", "size"), [("qwen2-inference-float32", 151_936), ("gpt2-long_training-float32", 1024)])
def test_real_sizes_survive(case, size):
    assert any(size in one.shape for call in recorded.calls_of(case) for one in call.tensors)
