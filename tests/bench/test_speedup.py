"""Verdicts from times, and when a ladder stops."""

import math
import random

import pytest

from torchvet.analysis.speedup import PROCESSES, ROUNDS, Speedup
from torchvet.bench.plan import Ladder, Plan
from torchvet.bench.size_sweep import Sweep

SAMPLES = PROCESSES * ROUNDS


def by_process(*times):
    return [time for time in times for _ in range(ROUNDS)]


@pytest.mark.parametrize(
    ("device_times", "verdict"),
    [
        ([0.5, 0.52, 0.48, 0.5] * PROCESSES, "faster"),
        ([2.0, 2.1, 1.9, 2.2] * PROCESSES, "slower"),
        ([0.95] * SAMPLES, "inconclusive"),
        ([0.1, 2.0, 0.2, 1.5] * PROCESSES, "inconclusive"),
        (by_process(0.4, 0.5, 1.0), "inconclusive"),
    ],
    ids=["half the time", "twice the time", "within the margin", "noisy rounds", "processes that disagree"],
)
def test_a_verdict_needs_the_whole_interval_past_the_margin(device_times, verdict):
    speedup = Speedup.of([1.0] * SAMPLES, device_times)
    assert speedup.verdict == verdict
    assert speedup.estimate == pytest.approx(1 / math.prod(device_times) ** (1 / SAMPLES))


def test_a_busy_spell_that_slows_both_sides_changes_nothing():
    load = by_process(1, 5, 2)
    assert Speedup.of(load, [time / 2 for time in load]) == pytest.approx((2, 2, 2))


def test_the_interval_covers_the_truth_when_whole_processes_are_lucky():
    noise = random.Random(0)

    def times():
        luck = by_process(*(noise.gauss(0, 0.2) for _ in range(PROCESSES)))
        return [math.exp(one + noise.gauss(0, 0.1)) for one in luck]

    speedups = [Speedup.of(times(), times()) for _ in range(1000)]
    assert sum(one.low <= 1 <= one.high for one in speedups) >= 950
    assert sum(one.verdict == "faster" for one in speedups) <= 10


def climbed(cpu, device, *, stops_when_decisive=True):
    """Up a ladder on which a step's time is a function of the size."""
    climb = Sweep(Ladder("mlp", "training", "float32", (1, 2, 4, 8, 16, 32)))
    while not climb.stopped:
        rung = climb.next_rung()
        rung.samples.append({"cpu_times": [cpu(rung.size)] * ROUNDS, "device_times": [device(rung.size)] * ROUNDS})
        climb.judge(stops_when_decisive=stops_when_decisive)
    return climb.stopped, climb.rungs[-1].size


def test_a_device_that_is_slow_only_to_launch_is_followed_to_its_crossover():
    assert climbed(lambda size: size**3, lambda size: 200 + size**3 / 50) == ("faster", 16)


def test_a_device_that_falls_further_behind_is_given_up():
    assert climbed(lambda size: size**3, lambda size: 3 * size**3) == ("never", 2)


def test_a_device_that_gains_fast_is_followed_though_the_gap_grows():
    # Up to size 8, these are milliseconds of xla on the workload `elementwise`.
    cpu = {1: 0.99, 2: 1.35, 4: 4.11, 8: 29, 16: 600, 32: 2400}
    device = {1: 4.42, 2: 5.44, 4: 9.85, 8: 46.8, 16: 190, 32: 760}
    assert climbed(cpu.get, device.get) == ("faster", 32)


def test_a_device_whose_gain_levels_off_is_given_up():
    assert climbed(lambda size: size**3, lambda size: 20 + 2 * size**3) == ("never", 8)


def test_a_whole_ladder_ignores_decisive_rungs():
    assert climbed(lambda size: size**3, lambda size: 1, stops_when_decisive=False) == ("top", 32)


def test_the_default_plan_is_training_in_float32_and_the_full_one_is_everything():
    assert [ladder[:3] for ladder in Plan.of(sizes="1").ladders({})] == [
        (name, "training", "float32") for name in ("mlp", "cnn", "transformer", "lstm")
    ]
    full = {ladder[:3] for ladder in Plan.of(full=True).ladders({})}
    assert {("lstm", "inference", "autocast"), ("matmul", "primitive", "autocast")} <= full
    assert {("dataloader", "training", "float32"), ("download", "primitive", "float32")} <= full
