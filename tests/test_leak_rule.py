"""Telling leaks from caches, on made-up curves."""

import random
from collections.abc import Callable

import pytest
from hypothesis import given, settings, strategies

from torchvet.memory.leak_rule import Gauge, follow

KB, MB = 2**10, 2**20
WINDOW, LIMIT = 100, 900
THRESHOLD, BUDGET = 16 * KB, 512 * MB
LEAK = 64 * KB

Curve = Callable[[int], float]
repeatable = settings(derandomize=True, database=None, deadline=None)
seeds = strategies.integers(0, 2**32)


def watch(*curves: Curve, window: int = WINDOW, limit: int = LIMIT) -> list[Gauge]:
    steps: list[int] = []

    def gauge_of(curve: Curve) -> Gauge:
        return Gauge("memory", "bytes", lambda: 300 * MB + int(curve(len(steps))), THRESHOLD, BUDGET)

    gauges = [gauge_of(curve) for curve in curves]
    follow(steps.append, gauges, window, limit)
    assert steps == list(range(len(steps)))
    return gauges


def leaks(curve: Curve) -> bool:
    return watch(curve)[0].leaks(WINDOW)


def length(gauge: Gauge) -> int:
    return gauge.readings[-1][0]


def noisy(curve: Curve, amplitude: int, seed: int) -> Curve:
    noise = random.Random(seed)
    return lambda step: curve(step) + noise.uniform(0, amplitude)


def test_a_flat_curve_ends_after_one_window() -> None:
    (gauge,) = watch(lambda step: 0)
    assert (length(gauge), gauge.leaks(WINDOW), gauge.per_step(WINDOW)) == (110, False, 0)


def test_a_steady_leak_is_reported_with_its_rate() -> None:
    (gauge,) = watch(lambda step: step * LEAK)
    assert (length(gauge), gauge.leaks(WINDOW), gauge.per_step(WINDOW)) == (LIMIT, True, LEAK)


def test_a_drift_under_the_threshold_is_measured_and_is_no_leak() -> None:
    (gauge,) = watch(lambda step: step * KB)
    assert (gauge.leaks(WINDOW), gauge.per_step(WINDOW)) == (False, KB)


@repeatable
@given(period=strategies.integers(1, WINDOW), phase=strategies.integers(0, WINDOW), seed=seeds)
def test_a_leak_in_lumps_is_caught(period: int, phase: int, seed: int) -> None:
    assert leaks(noisy(lambda step: (step + phase) // period * period * LEAK, MB, seed))


@repeatable
@given(moment=strategies.integers(1, LIMIT), fall=strategies.integers(MB, 200 * MB))
def test_one_release_does_not_hide_a_leak(moment: int, fall: int) -> None:
    assert leaks(lambda step: step * LEAK - fall * (step >= moment))


@pytest.mark.parametrize("moment", [55, 450, 815, 850])
def test_one_release_does_not_hide_a_leak_that_is_just_over_the_threshold(moment: int) -> None:
    assert leaks(lambda step: step * 1.5 * THRESHOLD - 2 * MB * (step >= moment))


@repeatable
@given(full_at=strategies.integers(1, LIMIT - WINDOW), size=strategies.integers(KB, 500 * MB))
def test_a_cache_that_fills_is_no_leak(full_at: int, size: int) -> None:
    (gauge,) = watch(lambda step: size * min(1, step / full_at))
    assert not gauge.leaks(WINDOW)
    assert length(gauge) <= full_at + WINDOW + 10


def test_a_cache_that_fills_ever_more_slowly_is_no_leak() -> None:
    assert not leaks(lambda step: 100 * MB * (1 - 0.99**step))


def test_a_leak_behind_a_cache_is_caught() -> None:
    assert leaks(lambda step: min(step, 200) * MB + step * LEAK)


@repeatable
@given(seed=seeds, moment=strategies.integers(1, LIMIT), jump=strategies.integers(0, 2000 * MB))
def test_noise_and_one_jump_are_no_leak(seed: int, moment: int, jump: int) -> None:
    assert not leaks(noisy(lambda step: jump * (step >= moment), 4 * MB, seed))


@repeatable
@given(period=strategies.integers(2, 150))
def test_a_pool_that_is_flushed_now_and_then_is_no_leak(period: int) -> None:
    assert not leaks(lambda step: step % period * LEAK)


def test_a_fast_leak_ends_the_run_early() -> None:
    (gauge,) = watch(lambda step: step * 8 * MB, window=3000, limit=18_000)
    assert gauge.leaks(3000)
    assert length(gauge) * 8 * MB < 2 * BUDGET


def test_the_run_goes_on_for_the_gauge_that_rises() -> None:
    flat, rising = watch(lambda step: 0, lambda step: step * LEAK)
    assert (flat.leaks(WINDOW), rising.leaks(WINDOW)) == (False, True)


@pytest.mark.parametrize(("rate", "expected"), [(0, False), (LEAK, True)])
def test_a_short_window_is_read_at_every_step(rate: int, expected: bool) -> None:
    (gauge,) = watch(lambda step: step * rate, window=10, limit=90)
    assert gauge.leaks(10) == expected
    assert len(gauge.readings) == length(gauge)
