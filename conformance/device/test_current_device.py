"""The current device: what a device without an index stands for."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from torchvet.checks import requires, unsupported

pytestmark = requires("current_device")


@pytest.fixture
def current(backend):
    part = backend.current_device()
    yield part
    part.set(backend.index)


@pytest.fixture
def use(current):
    return current.use or unsupported("the backend has no context that selects a device")


def test_unindexed_device_is_the_current_one(current, device, other_device):
    """Selecting a device makes it the current one, and tensors asked for without an index go there."""
    for selected in (other_device, device):
        current.set(selected.index)
        assert current.get() == selected.index
        for tensor in (torch.ones(2, device=device.type), torch.ones(2).to(device.type)):
            assert tensor.device == selected, f"with {selected} current, a new tensor is on {tensor.device}"


def test_selecting_an_absent_device_is_refused(backend, current):
    """Selecting an index past the last device raises an error, and leaves the current device as it was."""
    with pytest.raises(Exception):  # noqa: B017 (its class varies by vendor)
        current.set(backend.device_count())
        torch.ones(2, device=backend.device_type).cpu()  # some runtimes look at the index on first use
    assert current.get() == backend.index


def test_device_contexts_nest_and_restore(current, use, device, other_device):
    """Each device context selects its device, and on leaving restores the one that was current before it."""
    for outer, inner in [(device, other_device), (other_device, device)]:
        current.set(outer.index)
        with use(inner.index):
            assert current.get() == inner.index
            with use(outer.index):
                assert current.get() == outer.index
            assert current.get() == inner.index, "the inner context did not restore the device"
        assert current.get() == outer.index, "the outer context did not restore the device"


def test_device_context_restores_after_an_error(current, use, device, other_device):
    """An exception passes through a device context, which still restores the device."""
    with pytest.raises(KeyError), use(other_device.index):
        raise KeyError
    assert current.get() == device.index, "the context left its device selected"


def test_work_elsewhere_keeps_the_current_device(backend, current, device, other_device):
    """Using another device's tensors does not change which device is current."""

    def unchanged_by(step, result=None):
        assert current.get() == device.index, f"{step} on {other_device} changed the current device"
        return result

    weight = unchanged_by("an upload", torch.ones(3, 3).to(other_device)).requires_grad_()
    unchanged_by("a factory", torch.zeros(3, device=other_device))
    loss = unchanged_by("a product", (weight @ weight).sum())
    unchanged_by("a backward pass", loss.backward())
    unchanged_by("a wait", backend.synchronize(loss))
    unchanged_by("a download", weight.grad.cpu())


def test_current_device_belongs_to_its_thread(current, device, other_device):
    """A thread that selects a device does not change the current device of another."""

    def select():
        current.set(other_device.index)
        return torch.ones(2, device=device.type).device

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(select).result() == other_device
        assert current.get() == device.index, "another thread changed this one's current device"
        assert torch.ones(2, device=device.type).device == device
