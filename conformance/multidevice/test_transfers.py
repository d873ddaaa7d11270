"""Tensors moving between devices. Only core dtypes are used: a machine's devices may differ in the others."""

import io
import itertools

import pytest
import torch

from torchvet.checks import level, requires, unsupported
from torchvet.testing.races import BUSY_SECONDS, delay_of
from torchvet.testing.samples import BASE_SHAPE, CORE_DTYPES, VIEWS, extremes, numbered, whole_numbers
from torchvet.testing.subcases import check_each


@level("quick")
@pytest.mark.usefixtures("other_device")
def test_copies_between_every_pair_are_right(backend, oracle):
    """A tensor copied from any device to any other arrives there unchanged, and independent of its source."""

    def check(pair):
        source, target = pair
        for values in (numbered(257, 1031), *map(extremes, CORE_DTYPES)):
            sent = values.to(source)
            expected, arrived = sent.cpu(), sent.to(target)
            sent.zero_()
            assert arrived.device == target, f"it arrived on {arrived.device}"
            oracle.assert_equal(arrived, expected)

    devices = [backend.device(index) for index in range(backend.device_count())]
    check_each({f"{one} to {other}": (one, other) for one, other in itertools.permutations(devices, 2)}, check)


def test_copies_between_devices_honour_layout_and_dtype(device, other_device, oracle):
    """A copy between devices reads a view, converts its dtype and writes a view, like any other copy."""

    def check(view):
        values, expected = numbered(*BASE_SHAPE), torch.zeros(BASE_SHAPE, dtype=torch.int64)
        source, target = view(values.to(device)), expected.to(other_device)
        oracle.assert_equal(source.to(other_device), view(values), "the moved view")
        view(target).copy_(source)
        view(expected).copy_(view(values))
        oracle.assert_equal(target, expected, "the target's base")

    check_each(VIEWS, check)


@pytest.mark.parametrize("non_blocking", [False, True], ids=["blocking", "non-blocking"])
def test_copy_is_ordered_with_work_on_both_devices(backend, device, other_device, oracle, non_blocking):
    """A tensor passed back and forth between busy devices, with no wait in between, takes every step along."""
    values, shuffle = whole_numbers(256, 256), torch.eye(256)[torch.randperm(256)]

    def relay(places, delays):
        shuffles, tensor = [shuffle.to(place) for place in places], values.to(places[0])
        for turn in (1, 0) * 4:
            tensor = tensor.to(places[turn], non_blocking=non_blocking) @ shuffles[turn] + delays[turn]()
        return tensor

    delays = [delay_of(backend, BUSY_SECONDS, place) for place in (device, other_device)]
    oracle.assert_equal(relay([device, other_device], delays), relay(["cpu", "cpu"], [lambda: 1] * 2))


@requires("current_device")
def test_integer_names_a_device_of_the_backend(backend, device, oracle):
    """A bare integer as the destination of `to` means that device of this backend, whatever the dtype."""
    if device.type == "privateuseone":
        unsupported("torch gives bare integers only to a backend that has registered a name")
    for index, dtype in itertools.product(range(backend.device_count()), CORE_DTYPES):
        values = torch.tensor([0, 1, 70_001]).to(dtype)
        moved = values.to(index)
        assert moved.device == backend.device(index), f"to({index}) put {dtype} on {moved.device}"
        oracle.assert_equal(moved, values)


def test_checkpoint_remembers_and_remaps_devices(device, other_device, oracle):
    """Saved tensors return each to its own device, or to the one that `map_location` gives for it."""
    values, file = list(numbered(2, 9)), io.BytesIO()
    torch.save([values[0].to(device), values[1].to(other_device)], file)
    swap = {str(device): str(other_device), str(other_device): str(device)}
    for location, expected in [(None, [device, other_device]), (swap, [other_device, device])]:
        file.seek(0)
        loaded = torch.load(file, map_location=location)
        assert [tensor.device for tensor in loaded] == expected, f"with map_location={location}"
        oracle.assert_equal(loaded, values)
