"""One call inside a model: rounding is no finding at any scale, and a small error is."""

import pytest
import torch

from torchvet.calls import portable
from torchvet.calls.call import CPU, Call
from torchvet.calls.observation import observe
from torchvet.calls.traits import why_undefined
from torchvet.capabilities import Float32Precision
from torchvet.oracle.call_policy import CallPolicy
from torchvet.oracle.tracer import is_random

aten = torch.ops.aten


def objection(function, *args, device, precision=Float32Precision):
    """`device` turns the CPU's outputs into the device's."""
    call = Call(str(function), function, args, elementwise=len(args) * (torch.Tag.pointwise in function.tags))
    seen = observe(call, CPU)
    outputs = device(*portable.leaves(seen.result))
    seen.outputs = seen.fetched = dict(zip(seen.fetched, outputs, strict=False))
    wrong = CallPolicy(call, precision).judge(seen)
    return wrong and wrong.subject


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
def test_the_bounds_follow_the_data(scale):
    left, right = torch.randn(20, 300) * scale, torch.randn(300, 20)
    assert not objection(aten.mm.default, left, right, device=lambda _: [left.flip(1) @ right.flip(0)])
    assert objection(aten.mm.default, left, right, device=lambda product: [product * 1.002])


def test_what_is_left_of_a_cancellation_is_no_finding():
    terms = torch.randn(8, 5000)
    terms -= terms.mean(1, keepdim=True)
    assert not objection(aten.sum.dim_IntList, terms, [1], device=lambda _: [terms.flip(1).cumsum(1)[:, -1]])
    assert objection(aten.sum.dim_IntList, terms, [1], device=lambda _: [terms[:, 1:].sum(1)])


def test_tf32_is_no_finding_in_rows_far_larger_than_the_rest():
    """As in the gradient of a language model's head, where a few tokens have all the weight."""
    left, right = torch.randn(2000, 32) * 1e-6, torch.randn(32, 768)
    left[:500] *= 1e6

    def is_wrong(factor):
        rounded = [(one.view(torch.int32) & ~0x1FFF).view(torch.float32) for one in (left, right)]
        product, tf32 = torch.mm(*rounded) * factor, Float32Precision(matmul="tf32")
        return objection(aten.mm.default, left, right, device=lambda _: [product], precision=lambda: tf32)

    assert not is_wrong(1.0)
    assert is_wrong(1.02)


@pytest.mark.parametrize("huge", [-1e4, -1e9, torch.finfo().min])
@pytest.mark.parametrize("diagonal", [1, -5], ids=["under half", "most"])
def test_a_mask_of_huge_numbers_excuses_nothing(huge, diagonal):
    scores, mask = torch.randn(9, 9), torch.full((9, 9), huge).triu(diagonal)
    assert objection(aten.add.Tensor, scores, mask, device=lambda total: [total + 0.001])
    assert not objection(aten.add.Tensor, scores, mask, device=lambda total: [total.nextafter(scores)])


def test_a_nan_of_the_device_alone_is_a_finding():
    values = torch.tensor([-1.0, 4.0])
    assert not objection(aten.sqrt.default, values, device=lambda roots: [roots])
    assert objection(aten.sqrt.default, values, device=lambda roots: [torch.full_like(roots, torch.nan)])


def test_of_equal_elements_any_may_be_chosen():
    image = torch.tensor([[[[1.0, 1.0], [0.0, 1.0]]]])

    def pointing_at(place):
        return objection(aten.max_pool2d_with_indices.default, image, [2, 2], device=lambda top, at: [top, at + place])

    assert [pointing_at(place) for place in (1, 2, 3, 4)] == [None, "the input at the indices", None, "the result"]


def test_saved_statistics_are_the_backends_own_affair():
    arguments = (aten.native_layer_norm.default, torch.randn(4, 6), [6], None, None, 1e-5)
    assert not objection(*arguments, device=lambda result, mean, inverse: [result, mean, inverse**-2])
    assert objection(*arguments, device=lambda result, mean, inverse: [result * 1.01, mean, inverse]) == "the result"


@pytest.mark.parametrize(("dtype", "size"), [(torch.float32, 1e-6), (torch.float32, 1e-20), (torch.float16, 1e-3)])
@pytest.mark.parametrize("count", [3, 1000])
def test_small_results_must_keep_their_digits(dtype, size, count):
    values = (torch.randn(count) * size).to(dtype)
    assert objection(aten.tanh.default, values, device=lambda result: [result * 0])
    assert not objection(aten.tanh.default, values, device=lambda result: [result.nextafter(result * 0)])


def test_the_first_of_equal_maxima_must_be_named_since_torch_promises_it():
    assert objection(aten.max.dim, torch.ones(2, 3), 1, device=lambda top, at: [top, at + 2]) == "output 1"


def is_objected_to(call, name, change):
    """`change` turns one of the CPU's answers into the device's."""
    seen = observe(call, CPU)
    seen.fetched[name] = change(seen.fetched[name])
    return CallPolicy(call, Float32Precision).judge(seen)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_ties_may_share_a_gradient_in_any_way_that_keeps_its_sum(dtype):
    rows = torch.randn(40, 1).to(dtype).repeat(1, 6).requires_grad_()
    call = Call("sort", lambda x: x.sort().values, (rows,), mode="backward", upstream="contiguous")
    assert not is_objected_to(call, "the gradient of x0", lambda gradient: gradient.flip(1))
    for change in (torch.zeros_like, lambda one: one * torch.nan, lambda one: one.flip(0)):
        assert is_objected_to(call, "the gradient of x0", change)
    assert is_objected_to(call, "result 0", lambda values: values + torch.tensor([9, -9] * 3, dtype=dtype))


def test_a_division_chooses_nothing():
    call = Call("div.no_rounding_mode", lambda x: x / 2, (torch.ones(9, requires_grad=True),), mode="backward")
    assert is_objected_to(call, "the gradient of x0", lambda gradient: gradient.flip(0))


@pytest.mark.parametrize("function", [aten.triu.default, aten._to_copy.default, aten.t.default])
def test_a_kernel_that_moves_data_keeps_an_infinity(function):
    mask = torch.full((4, 4), -torch.inf)
    assert objection(function, mask, device=lambda moved: [moved * 0])
    assert not objection(aten.cumsum.default, mask, 0, device=lambda sums: [sums * 0])


def test_the_notes_of_an_embedding_bag_are_the_backends_own():
    inputs = torch.randn(9, 4), torch.arange(6), torch.tensor([0, 3])
    function = aten._embedding_bag_forward_only.default
    assert not objection(function, *inputs, device=lambda bags, *_: [bags])
    assert objection(function, *inputs, device=lambda bags, *_: [bags + 1])


@pytest.mark.parametrize(("error", "subject"), [(0, "output 1"), (100, "output 0")])
def test_a_narrowed_index_hides_no_wrong_value(error, subject):
    assert objection(aten.max.dim, torch.randn(4, 5), 1, device=lambda top, at: [top + error, at.int()]) == subject


@pytest.mark.parametrize(("rate", "draws"), [(0.0, False), (0.1, True)])
def test_attention_is_random_only_with_dropout(rate, draws):
    function = aten._scaled_dot_product_flash_attention_for_cpu.default
    assert is_random(Call(str(function), function, (*[torch.ones(1, 1, 2, 2)] * 3, rate))) == draws


@pytest.mark.parametrize(
    ("rows", "value", "is_open"), [([0, 0], torch.ones(2), True), ([0, 1], torch.ones(2), False), ([0, 0], 1, False)]
)
def test_two_writes_to_one_element_have_no_right_answer(rows, value, is_open):
    call = Call("__setitem__", torch.Tensor.__setitem__, (torch.zeros(3), torch.tensor(rows), value))
    assert bool(why_undefined(call)) == is_open
