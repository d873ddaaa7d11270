"""Which stream is current, and that work really goes there."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest
import torch
from torch.nn import functional

from torchvet.checks import requires
from torchvet.testing.races import Race, assert_waits, growing_delays

pytestmark = requires("streams")


def test_a_stream_context_selects_and_restores(backend, device):
    """A context makes its stream current and then restores the one before, when nested and after an error too."""
    streams = backend.streams()
    original, outer, inner = streams.current(device), streams.create(device), streams.create(device)
    assert original != outer and outer != inner and inner != original, "new streams equal one another or the current"
    assert streams.current(device) == original, "creating a stream made it current"
    with streams.use(original):  # a last line of defence for the checks that follow
        with streams.use(outer):
            assert streams.current(device) == outer, "the context's stream is not current"
            with streams.use(inner):
                assert streams.current(device) == inner, "the inner context's stream is not current"
            assert streams.current(device) == outer, "leaving the inner context did not restore the outer stream"
            with suppress(ZeroDivisionError), streams.use(inner):
                raise ZeroDivisionError
            assert streams.current(device) == outer, "an error left the inner stream current"
        assert streams.current(device) == original, "leaving the context did not restore the stream"


def test_each_thread_has_its_own_current_stream(backend, device):
    """A stream context in one thread does not change the current stream of another."""
    streams = backend.streams()
    side = streams.create(device)
    with ThreadPoolExecutor(1) as other_thread:
        before = other_thread.submit(streams.current, device).result()
        with streams.use(side):
            during = other_thread.submit(streams.current, device).result()
    assert during == before, "the other thread's current stream changed"


def test_each_device_has_its_own_current_stream(backend, device, other_device):
    """A stream belongs to the device that it was made for, and its context leaves other devices' streams alone."""
    streams = backend.streams()
    here, there, side = streams.current(device), streams.current(other_device), streams.create(other_device)
    with streams.use(side):
        assert streams.current(other_device) == side, f"a stream made for {other_device} did not become current there"
        assert streams.current(device) == here, f"the current stream of {device} changed"
    assert (streams.current(device), streams.current(other_device)) == (here, there), "the streams were not restored"


def test_work_keeps_its_own_stream_busy(backend):
    """Work that is queued in a stream's context makes that stream busy, not the one outside the context."""
    for delay in growing_delays(backend):
        race = Race(backend, delay)
        with race.on(race.sides[0]):
            result = delay()
        side_is_idle, main_is_idle = race.sides[0].query(), race.main.query()
        backend.synchronize(result)
        if not side_is_idle:
            assert race.sides[0].query(), "the stream is still busy after the device was synchronized"
            return
        assert main_is_idle, "the context's stream is idle, and the stream outside the context is busy"
    pytest.skip("no stream was ever seen to be busy")


def gradient(x):
    weight = torch.ones_like(x).requires_grad_()
    (weight * x).sum().backward()
    return weight.grad


def written_by_index(x):
    result = torch.zeros_like(x)
    result[torch.arange(len(x), device=x.device)] = x
    return result


# Each turns a 32 x 32 matrix of ones into ones, exactly, and zeros into zeros. Libraries keep streams of their own.
OPERATORS = {
    "an elementwise operator": lambda x: x * x,
    "a reduction": lambda x: x.sum(0) / 32,
    "a matrix product": lambda x: x @ x / 32,
    "a linear layer": lambda x: functional.linear(x, x, x[0]) - 32 * x,
    "a convolution": lambda x: functional.conv2d(x.view(1, 16, 8, 8), x.view(64, 16, 1, 1)) / 16,
    "a copy": lambda x: torch.empty_like(x).copy_(x),
    "a strided copy": lambda x: x.t().contiguous(),
    "a cast": lambda x: x.int().float(),
    "cat": lambda x: torch.cat([x, x]),
    "sort": lambda x: x.sort().values,
    "an indexed write": written_by_index,
    "a backward pass": gradient,
    "a download": lambda x: x.cpu(),
    "item()": lambda x: torch.tensor(x[0, 0].item()),
}


def test_operators_run_on_the_current_stream(backend):
    """Every kind of operator, copies and the backward pass included, runs after earlier work on the current stream."""

    def scenario(operator, race, same_stream):
        side, source = race.sides[0], race.zeros(32 * 32)
        race.write_late(side, source)
        with race.on(side if same_stream else race.main):
            result = operator(source.view(32, 32)).cpu()
        backend.synchronize()
        return torch.allclose(result, torch.ones_like(result), atol=0.01)

    scenarios = {f"{name} overtook its own stream": partial(scenario, one) for name, one in OPERATORS.items()}
    assert_waits(backend, scenarios)
