"""Copies that do not block. All are queued first and read once, since reading after each would hide a race."""

import pytest
import torch

from torchvet.checks import level, requires
from torchvet.testing.blockers import CASTS, blocked_by, cast
from torchvet.testing.races import assert_waits, delay_of
from torchvet.testing.timing import undisturbed

# Drivers take other paths for a few bytes, for what fits a staging buffer, and for what does not.
LENGTHS = (2, 1000, 2**16, 2**21 + 2)
LAYOUTS = {
    "plain": lambda x: x,
    "int64": lambda x: cast(x, torch.int64),
    "transposed": lambda x: x.view(2, -1).t(),
    "offset": lambda x: x[1:],
}
HOST_MEMORY = [pytest.param(False, id="pageable"), pytest.param(True, id="pinned", marks=requires("pinning"))]


def numbers(length, number):
    return torch.arange(length, dtype=torch.float32) + number


def cases():
    """Each kind of copy comes several times in a row, so that one staging buffer for them all would show."""
    for length in LENGTHS:
        for name, lay_out in LAYOUTS.items():
            if length < LENGTHS[-1] or name == "plain":
                for number in range(3 if length == LENGTHS[-1] else 6):
                    yield f"{name} copy {number} of {length} elements", length, number, lay_out


@pytest.fixture
def delay(backend):
    blocked_by(CASTS)  # its first try reads back, which would end a race
    with undisturbed():
        yield delay_of(backend, 0.005)


@pytest.fixture
def on_host(backend, pinned):
    return backend.pinning().pin if pinned else lambda tensor: tensor


@level("quick")
@pytest.mark.parametrize("pinned", HOST_MEMORY)
def test_an_upload_outlives_its_source(device, oracle, delay, on_host):
    """A non-blocking upload delivers its values though the source is dropped at once and its memory is reused."""
    uploaded, expected = {}, {}
    delay()
    for name, length, number, lay_out in cases():
        uploaded[name] = lay_out(on_host(numbers(length, number))).to(device, non_blocking=True)
        on_host(torch.full((length,), -1.0))
    for name, length, number, lay_out in cases():
        expected[name] = lay_out(numbers(length, number))
    oracle.assert_equal(uploaded, expected, "the uploads")


@pytest.mark.parametrize("pinned", HOST_MEMORY)
def test_a_blocking_upload_is_done_with_its_source(device, oracle, delay, on_host):
    """The source of a blocking upload may be overwritten as soon as the call returns."""
    for length in LENGTHS:
        buffer, uploaded = on_host(torch.empty(length)), []
        targets = [torch.empty(length, device=device) for _ in range(2)]
        delay()
        for number in range(2):
            uploaded.append(buffer.copy_(numbers(length, number)).to(device, copy=True))
        for number, target in enumerate(targets, start=2):
            uploaded.append(target.copy_(buffer.copy_(numbers(length, number))))
        buffer.fill_(-1)
        oracle.assert_equal(uploaded, [numbers(length, number) for number in range(4)], f"uploads of {length}")


@pytest.mark.parametrize("pinned", HOST_MEMORY)
def test_an_upload_keeps_its_place_in_the_queue(device, oracle, delay, on_host):
    """A non-blocking upload into a tensor comes after the kernels queued before it, and before those queued later."""
    for length in LENGTHS:
        sources = [on_host(numbers(length, number)) for number in range(3)]
        target, seen = torch.zeros(length).to(device), []
        for source in sources:
            target.copy_(source, non_blocking=True)
            seen.append(target * delay())
        oracle.assert_equal(seen, sources, f"what kernels saw of {length} elements")


@level("quick")
def test_downloads_are_complete_after_synchronize(backend, device, oracle, delay):
    """After synchronize, each non-blocking download has the values that its source had when it was queued."""
    sources = {name: numbers(length, number).to(device) for name, length, number, _ in cases()}
    one, downloaded = delay(), {}
    for name, _, _, lay_out in cases():
        source = sources.pop(name).mul_(one)
        downloaded[name] = lay_out(source).to("cpu", non_blocking=True, copy=True)
        source.zero_()
    backend.synchronize(source)
    # The last comes first: it is the likeliest to be missing, and comparing the others would give it time.
    arrived = {name: tensor.clone() for name, tensor in reversed(downloaded.items())}
    expected = {name: lay_out(numbers(length, number)) for name, length, number, lay_out in cases()}
    oracle.assert_equal(arrived, expected, "the downloads")


@requires("streams", "pinning")
def test_copies_on_a_side_stream_can_be_awaited(backend):
    """Waiting for a stream includes its non-blocking copies, as prefetching and offloading assume."""
    pin = backend.pinning().pin

    def upload(race, waits):
        side, target, source = race.sides[0], race.zeros(2**16), pin(torch.ones(2**16))
        with race.on(side):
            race.delay()
            target.copy_(source, non_blocking=True)
        if waits:
            race.main.wait_stream(side)
        return race.sees(race.main, target)

    def download(race, waits):
        side, source, target = race.sides[0], race.zeros(2**16), pin(torch.zeros(2**16))
        race.write_late(side, source)
        with race.on(side):
            target.copy_(source, non_blocking=True)
        if waits:
            side.synchronize()
        has_arrived = bool((target == 1).all())
        backend.synchronize()
        return has_arrived

    scenarios = {
        "a kernel overtook an upload on the stream that it waited for": upload,
        "a download had not arrived when its stream was synchronized": download,
    }
    assert_waits(backend, scenarios)
