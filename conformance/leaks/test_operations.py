"""Single operations, repeated."""

import io
import time
from contextlib import suppress

import pytest
import torch
from torch.nn import functional

from torchvet.checks import requires
from torchvet.testing.memory import assert_no_leak, on_each_side
from torchvet.workloads.models import mlp

pytestmark = on_each_side

# More than the entries of the graph and kernel caches that backends keep, which are 1024 or 2048.
NOVELTIES = 3001


def test_transfers_do_not_leak(backend, device, measured, side):
    """Uploads and downloads leak nothing, whether small or large, blocking or not, strided or cast."""
    large = torch.randn(2**19)

    def step(_):
        small = torch.randn(64, 64)
        for non_blocking in (False, True):
            for source in (small, small.t(), large):
                source.to(device, non_blocking=non_blocking).to("cpu", non_blocking=non_blocking)
        moved = small.to(device, torch.int32)
        moved[0, 0].item()
        moved[0].tolist()

    assert_no_leak(backend, side, step, measured)


def test_common_operators_do_not_leak(backend, device, measured, side):
    """Operators beyond those of the stock models leak nothing, nor does one that raises an error."""
    x, rows = torch.randn(8, 8).to(device), torch.tensor([1, 3, 3]).to(device)

    def step(_):
        image = x.view(1, 1, 8, 8)
        with suppress(RuntimeError):
            x.view(4, 16) + x
        return [
            *(torch.cat([x, x]), torch.stack([x, x]), x.t().contiguous(), x.clone().add_(x), x.repeat(2, 1)),
            *(x[rows], x.index_select(0, rows), torch.where(x > 0, x, -x), x.masked_fill(x > 0, 0), (x > 0).nonzero()),
            *(x.sort().values, x.topk(2).values, x.cumsum(0), x.softmax(1), x.var(0), x.norm(), x.max(1).values),
            *(functional.max_pool2d(image, 2), functional.interpolate(image, scale_factor=2.0), image[0] @ image[0]),
            *(torch.randn(8, device=device), torch.arange(8, device=device), torch.zeros(8, device=device)),
        ]

    assert_no_leak(backend, side, step, measured)


def test_moving_models_does_not_leak(backend, device, measured, side):
    """Building a model, moving it to the device, saving its weights and dropping it leaves nothing on either side."""

    def step(_):
        net = mlp(256).to(device)
        backend.synchronize(*net.parameters())
        torch.save({name: tensor.cpu() for name, tensor in net.state_dict().items()}, io.BytesIO())

    assert_no_leak(backend, side, step, measured)


@pytest.mark.parametrize("novelty", ["shape", "scalar"])
def test_what_is_kept_for_each_novelty_is_bounded(backend, device, measured, allowance, side, novelty):
    """Memory levels off though every step brings a batch size, or a scalar, that was never seen before."""
    weight, durations = torch.randn(4, 4).to(device), []

    def step(number):
        began = time.perf_counter()
        # Sizes come in a scattered order, or the largest so far would itself look like a leak.
        rows = 2 + number * 1009 % NOVELTIES if novelty == "shape" else 2
        result = functional.linear(torch.ones(rows, 4).to(device), weight)
        if novelty == "scalar":
            result = torch.add(result, result, alpha=1 + number / NOVELTIES) * (2 + number / NOVELTIES)
        backend.synchronize(result)
        durations.append(time.perf_counter() - began)
        if number == 200 and min(durations[100:]) * NOVELTIES > allowance / 2:
            pytest.skip("memory is still rising, and the device compiles too slowly to fill a cache within --timeout")

    assert_no_leak(backend, side, step, measured, limit=NOVELTIES - 1)


@requires("streams", "events")
def test_streams_and_events_do_not_leak(backend, device, measured, side):
    """A new stream and event at each step, with a tensor handed from one stream to another, leak nothing."""
    streams = backend.streams()

    def step(_):
        main, helper, event = streams.current(device), streams.create(device), backend.events()()
        with streams.use(helper):
            tensor = torch.ones(4096, device=device)
            event.record()
        main.wait_event(event)
        tensor.record_stream(main)
        return [tensor + 1]

    assert_no_leak(backend, side, step, measured)


@requires("pinning")
def test_pinned_buffers_do_not_leak(backend, device, measured, side):
    """Pinning a new batch at each step and uploading it without blocking leaks nothing."""
    pin = backend.pinning().pin

    def step(number):
        return [pin(torch.ones(2**15 + number % 5 * 1000)).to(device, non_blocking=True)]

    assert_no_leak(backend, side, step, measured)
