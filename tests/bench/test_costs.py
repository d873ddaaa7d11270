"""The cost model. The times are made up, by a formula that the fit does not know."""

import pytest
import torch
from torch import nn

from torchvet import Workload
from torchvet.analysis.cost_fit import fit_costs
from torchvet.analysis.costs import CostModel
from torchvet.bench.plan import Plan, real_models
from torchvet.results.records import BenchRecord, TimedCall
from torchvet.results.vocabulary import CallWork, Work
from torchvet.workloads.estimate import estimate
from torchvet.workloads.zoo.jobs import REAL_BUILDERS

# The device is slow to start a call, and quick to run it.
LAUNCH, RATE = {"cpu": 1e-5, "device": 1e-3}, {"cpu": 1e10, "device": 1e12}


def call(kind="product", flops=0, times=1, **fields):
    return CallWork(kind, kind, kind, "float32", True, times, flops, flops // 100, 0)._replace(**fields)


def seconds(side, *calls):
    return sum(one.times * (LAUNCH[side] + one.flops / RATE[side]) for one in calls)


def timed(work, wait=0.0):
    return TimedCall(work=work, cpu_seconds=seconds("cpu", work), device_seconds=seconds("device", work) + wait)


def step(*calls, batch_size=8):
    return Work(1, 1, 1, 1, "dense", calls, batch_size)


def whole(name, work, slowdown):
    times = {"cpu_times": [seconds("cpu", *work.calls)], "device_times": [slowdown * seconds("device", *work.calls)]}
    kind = {"mode": "training", "precision": "float32", "verdict": "slower"}
    return BenchRecord(backend="", workload=name, size=1, work=work._asdict(), cold_start=5, **kind, **times)


TIMED = [
    TimedCall(work=call("step"), cpu_seconds=1e-6, device_seconds=1e-6),
    *(timed(call(kind, 10**power, times=4)) for kind in ("product", "function") for power in (3, 5, 7, 9, 10)),
]
WHOLES = [step(call(flops=10**power, times=20)) for power in (4, 6, 8, 9, 10)]


def calibrated(slowdown=1.0, **options):
    return fit_costs(TIMED, [whole(f"model{n}", one, slowdown) for n, one in enumerate(WHOLES)], **options)


@pytest.mark.parametrize("flops", [10**4, 3 * 10**7, 5 * 10**9])
def test_a_step_costs_the_sum_of_its_calls(flops):
    work = step(call(flops=flops, times=30))
    found = CostModel.unpacked(calibrated().packed()).estimate(work, "float32")
    assert found.device_seconds == pytest.approx(seconds("device", *work.calls), rel=0.05)
    assert found.cpu_seconds == pytest.approx(seconds("cpu", *work.calls), rel=0.05)
    assert found.low < found.speedup < found.high and not found.unmeasured


def test_whole_models_correct_a_device_that_is_not_the_sum_of_its_calls():
    work = step(call(flops=10**8, times=30))
    assert calibrated(0.5).estimate(work, "float32").device_seconds == pytest.approx(
        0.5 * seconds("device", *work.calls), rel=0.15
    )


def test_whole_models_that_disagree_widen_the_interval():
    mixed = fit_costs(TIMED, [whole(f"model{n}", one, 3 ** (n % 2)) for n, one in enumerate(WHOLES)])
    assert mixed.speedup_error > 1.5 * calibrated().speedup_error


def test_the_batch_from_which_it_wins_and_the_steps_that_pay_back():
    costs, small, large = calibrated(), step(call(flops=10**6, times=30)), step(call(flops=10**9, times=30))
    assert 88 <= costs.winning_batch(small, "float32") <= 128  # the truth is 89
    assert costs.estimate(small, "float32").payback_steps is None
    assert costs.estimate(large, "float32").payback_steps == 2


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        (call(flops=10**13), "product at this size"),
        (call("other", 10**9, operator="svd"), "svd"),
        (call(flops=10**9, dtype="float64"), "calls in float64"),
    ],
)
def test_outside_what_was_measured_it_says_so(odd, words):
    costs = calibrated()
    found = costs.estimate(step(odd), "float32")
    assert found.unmeasured == [words] and found.speedup_error > 2 * costs.speedup_error


def test_a_call_that_goes_to_the_cpu_costs_the_cpus_time():
    work = step(call("function", 10**9, kernel="elu", operator="elu"))
    plain = calibrated().estimate(work, "float32")
    for found in (
        calibrated(fallbacks=["elu"]).estimate(work, "float32"),
        calibrated().estimate(work, "float32", ["elu"]),
    ):
        assert found.speedup < 1.1 < plain.speedup and found.fallback_share > 0.9


def test_too_few_timed_calls_give_no_estimate():
    assert fit_costs(TIMED[:1], []).estimate(step(call(flops=10)), "float32") is None


def counted(model, batch, optimizer=None):
    job = Workload(model, [batch], lambda model, x: model(x)[0].sum(), optimizer)
    calls = estimate([job], batch, training=True)[1].calls
    return {kind: [one for one in calls if one.kind == kind] for kind in {one.kind for one in calls}}


def test_calls_are_counted_by_family_with_their_work():
    model = nn.Sequential(nn.Conv2d(4, 4, 3, groups=4), nn.ReLU(), nn.Tanh(), nn.Flatten(), nn.Linear(144, 10))
    found = counted(model, torch.ones(2, 4, 8, 8), torch.optim.AdamW)
    assert found.keys() == {
        "depthwise",
        "arithmetic",
        "chained_function",
        "view",
        "product",
        "reduction",
        "adam",
        "upload",
    }
    assert found["product"] == [CallWork("linear", "addmm", "product", "float32", True, 1, 2 * 2 * 1440, 308, 1450)]
    assert sum(one.times for one in found["adam"]) == 4


def test_attention_stays_whole_and_a_recurrent_layer_counts_each_step():
    found = counted(nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True), torch.ones(2, 8, 16))
    assert [one.flops for one in found["attention"]] == [2 * 2 * 2 * 8 * 8 * 16] and "softmax" not in found
    assert sum(one.times for one in found["product"]) == 4
    assert [one.times for one in counted(nn.LSTM(8, 8, 2, batch_first=True), torch.ones(3, 5, 8))["lstm"]] == [10]


def test_the_default_bench_has_the_calls_and_a_real_model_of_each_kind():
    ladders = {one.workload: one.mode for one in Plan.of().ladders({})}
    assert ladders["distilgpt2"] == "inference" and ladders.keys() >= {"calls", "mlp", "resnet18", "minilm", "nbeats"}
    assert Plan.of(sizes="64").workloads == ("mlp", "cnn", "transformer", "lstm")
    assert set(real_models()) == REAL_BUILDERS.keys()


def test_the_calls_are_timed_in_float32_too():
    assert [one.precision for one in Plan.of(["calls"], precisions=["autocast"]).ladders({})] == ["float32", "autocast"]


@pytest.mark.parametrize("flops", [-1, 10**400])
def test_counts_that_cannot_be_are_damage(flops):
    with pytest.raises(ValueError, match="negative or huge"):
        TimedCall(work=call(flops=flops))


def test_a_sparse_operand_is_counted():
    links = torch.eye(4).to_sparse()
    job = Workload(
        nn.Linear(4, 4), [(links, torch.ones(4, 4))], lambda model, x: torch.sparse.mm(x[0], model(x[1])).sum()
    )
    assert "product" in {one.kind for one in estimate([job], job.train_data[0], training=True)[1].calls}
