"""The verdict on one call: what sound hardware may do differently passes, and small errors do not."""

import warnings
from contextlib import contextmanager

import pytest
import torch

import torchvet
from torchvet.calls.call import Call, LeftOut, Refused, Right, Wrong
from torchvet.capabilities import Float32Precision, watch_warnings
from torchvet.testing.operators.placement import Placement
from torchvet.testing.operators.trial import Trial

FULL = Float32Precision()
TF32 = Float32Precision(matmul="tf32", convolution="tf32")


class Host(torchvet.Backend):
    name = "cpu"

    def device(self, index=None):
        return torch.device("cpu")


def judged(name, on_cpu, on_device, *args, precision=FULL, **fields):
    """The judge watches only the device's calls, and that is how these two are told apart."""
    kernels = [on_cpu]

    @contextmanager
    def watching():
        kernels.append(on_device)
        try:
            yield
        finally:
            kernels.pop()

    call = Call(name, lambda *args: kernels[-1](*args), args, **fields)
    return Trial(Host(), lambda: precision)(call, watching)


def kind(finding):
    return finding.kind if isinstance(finding, Wrong) else type(finding)


def tf32_matmul(left, right):
    return torch.matmul(*((one.view(torch.int32) & -(1 << 13)).view(torch.float32) for one in (left, right)))


def raising(error):
    def kernel(*args):
        raise error

    return kernel


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("kernel", "verdict"),
    [
        (lambda x: x.double().exp().float().nextafter(x), Right),
        (lambda x: x.exp() * 1.001, "values"),
        (lambda x: x.exp().double(), "form"),
        (lambda x: x.exp().flatten(), "form"),
        (lambda x: (x.exp(), x), "count"),
        (lambda x: x.exp_().clone(), "changed"),
        (raising(RuntimeError("illegal memory access")), "raises"),
        (raising(NotImplementedError("no kernel")), Refused),
    ],
)
def test_dtype_shape_values_and_inputs_are_compared(kernel, verdict):
    assert kind(judged("exp", torch.exp, kernel, torch.randn(4, 5), elementwise=1)) == verdict


def test_the_error_seen_is_recorded():
    finding = judged("exp", torch.exp, lambda x: x.exp() * (1 + 2**-20), torch.rand(50) + 8, elementwise=1)
    assert finding.error == pytest.approx(2**-20, rel=0.2)
    assert 0 < finding.cpu_error < 2**-23


def test_tf32_passes_only_where_it_is_the_default():
    operands = torch.randn(16, 64), torch.randn(64, 16)
    assert kind(judged("matmul", torch.matmul, tf32_matmul, *operands, precision=TF32)) == Right
    assert kind(judged("matmul", torch.matmul, tf32_matmul, *operands)) == "values"
    assert kind(judged("matmul", torch.matmul, lambda a, b: a @ b * 1.05, *operands, precision=TF32)) == "values"


def test_a_sample_of_which_tf32_leaves_no_digit_is_left_out_and_a_tame_one_is_judged():
    def verdict(shift, precision):
        def solve(matrix, product=torch.matmul):
            return torch.linalg.inv(product(matrix, torch.eye(8)))

        matrix = torch.rand(8, 1) @ torch.rand(1, 8) + shift * torch.eye(8)
        return kind(judged("linalg.inv", solve, lambda x: 3 * solve(x, tf32_matmul), matrix, precision=precision))

    assert [verdict(1e-4, TF32), verdict(1e-4, FULL), verdict(1.0, TF32)] == [LeftOut, "values", "values"]


@pytest.mark.parametrize(("logit", "verdict"), [(1e4, LeftOut), (1.0, "distribution")])
def test_a_random_result_is_left_out_only_where_tf32_would_change_its_distribution(logit, verdict):
    def attend(scores, first=1.0):
        return torch.nn.functional.dropout((scores @ torch.eye(2)).softmax(1)[:, 0] * first)

    scores = torch.full((200, 2), logit)
    assert kind(judged("attention", attend, lambda x: attend(x, 0.0), scores, precision=TF32)) == verdict


def test_tf32_excuses_no_operator_without_a_product():
    finding = judged("sum", torch.sum, lambda x: x.sum() * 1.001, torch.rand(100), precision=TF32)
    assert kind(finding) == "values"


def test_ties_may_be_broken_either_way():
    def from_the_end(x):
        values, indices = x.flip(0).sort(stable=True)
        return values, len(x) - 1 - indices

    def one_index_twice(x):
        return x.sort().values, torch.tensor([1, 1, 0, 2])

    tied = torch.tensor([2.0, 1.0, 2.0, 1.0])
    assert kind(judged("sort", torch.sort, from_the_end, tied)) == Right
    assert kind(judged("sort", torch.sort, one_index_twice, tied)) == "values"


@pytest.mark.parametrize(("change", "verdict"), [(torch.neg, Right), (torch.t, "values"), (torch.fliplr, "values")])
def test_eigenvectors_are_judged_by_their_product(change, verdict):
    def kernel(x):
        values, vectors = torch.linalg.eigh(x)
        return values, change(vectors)

    half = torch.randn(5, 5)
    assert kind(judged("linalg.eigh", torch.linalg.eigh, kernel, half + half.T)) == verdict


@pytest.mark.parametrize(
    ("kernel", "verdict"),
    [
        (lambda x: torch.randn(x.shape, dtype=torch.float64).float(), Right),
        (lambda x: torch.randn_like(x) * 1.3, "distribution"),
        (lambda x: (torch.rand_like(x) - 0.5) * 12**0.5, "distribution"),
        (lambda x: torch.randn(x.shape, generator=torch.Generator().manual_seed(0)), "distribution"),
    ],
)
def test_random_operators_are_judged_by_distribution(kernel, verdict):
    assert kind(judged("randn_like", torch.randn_like, kernel, torch.empty(2000))) == verdict


@pytest.mark.parametrize(
    ("kernel", "verdict"),
    [
        (raising(ValueError("in other words")), Right),
        (lambda left, right: left.sum(), "accepts"),
        (raising(NotImplementedError("no kernel")), Refused),
    ],
)
def test_an_error_input_must_be_rejected_by_a_kernel_that_exists(kernel, verdict):
    assert kind(judged("dot", torch.dot, kernel, torch.ones(2), torch.ones(3), mode="error")) == verdict


def placements(watch, *kernels):
    class Acme(Host):
        def device(self, index=None):
            return torch.device("meta")

        def fallback_watch(self):
            return watch

    placement = Placement(Acme())
    for kernel in kernels:

        def run(kernel=kernel):
            with placement.watching():
                kernel(torch.ones(2))

        placement.begin()
        run()
        placement.confirm(run)
        yield placement.verdict


def announcing_once(message):
    pending = [message]

    def kernel(x):
        if pending:
            warnings.warn(pending.pop(), stacklevel=1)
        return x.cos()

    return kernel


def test_without_a_signal_the_placement_is_unknown():
    assert [*placements(None, torch.sin)] == ["unknown"]


def test_a_fallback_that_is_announced_once_is_still_seen_later():
    cos = announcing_once("aten::cos falls back")
    assert [*placements(watch_warnings("falls back"), cos, torch.sin, cos)] == ["fallback", "device", "fallback"]


def test_after_a_single_announcement_without_a_name_nothing_is_known():
    cos = announcing_once("something falls back")
    assert [*placements(watch_warnings("falls back"), cos, cos)] == ["fallback", "unknown"]
