"""The allocator's counters, against allocations of known size."""

import gc

import pytest
import torch
from torch import nn

from torchvet.checks import level, may_refuse, requires
from torchvet.testing.memory import KB, MB, most_for, quiet_memory
from torchvet.workloads.models import MODELS, mlp, training_step

pytestmark = requires("memory_stats")

# Ways to make a tensor of `n` bytes.
MAKERS = {
    "a factory": lambda n, device: torch.ones(n // 4, device=device),
    "an upload": lambda n, device: torch.ones(n // 4).to(device),
    "an operator": lambda n, device: torch.ones(n // 4, device=device) * 2,
    "a clone": lambda n, device: torch.ones(n // 4, device=device).clone(),
    "a tensor of bytes": lambda n, device: torch.ones(n, dtype=torch.uint8).to(device),
}


@pytest.fixture
def memory(backend):
    with quiet_memory(backend) as memory:
        yield memory


@level("quick")
@pytest.mark.parametrize(("size", "count"), [(16 * KB, 64), (24 * MB, 1)], ids=["small", "large"])
def test_allocated_follows_live_tensors(backend, device, memory, size, count):
    """The count of allocated bytes rises by the size of new tensors, however they are made, and falls when they go."""
    total = size * count
    for name, make in MAKERS.items():
        backend.synchronize(make(size, device))  # a library may keep a workspace from its first call
        before = memory.read()
        tensors = [make(size, device) for _ in range(count)]
        backend.synchronize(*tensors)
        rise = memory.read() - before
        assert total <= rise <= most_for(total), f"{total:,} bytes from {name} raised the count by {rise:,}"
        del tensors
        left = memory.read() - before
        assert abs(left) < size / 2, f"after {total:,} bytes from {name} came and went, the count is off by {left:,}"


def test_views_share_their_base_and_keep_it(memory):
    """Views take no memory, and their base's is given back with the last of them, not before."""
    size, before = 16 * MB, memory.read()
    base = memory.block(size)
    with_base = memory.read()
    views = [base.view(1024, -1).t(), base.detach(), base.expand(3, -1), base[1:]]
    assert memory.read() - with_base < size / 2, "views were counted as if they were copies"
    del base, views[:-1]
    assert memory.read() - before >= size - KB, "the base was written off while a view of it lives"
    views.clear()
    assert memory.read() - before < size / 2, "the base was not given back with its last view"


def test_resizing_a_storage_moves_the_count(memory):
    """A storage that is resized to nothing gives its memory back and can take it again, as sharded training needs."""
    size = 16 * MB
    storage = memory.block(size).untyped_storage()
    full = memory.read()
    with may_refuse("resizing a storage"):
        storage.resize_(0)
    empty = memory.read()
    assert full - empty >= size, f"emptying a storage of {size:,} bytes gave back {full - empty:,}"
    storage.resize_(size)
    rise = memory.read() - empty
    assert size <= rise <= most_for(size), f"growing it to {size:,} bytes again took {rise:,}"


def test_the_peak_remembers_until_it_is_reset(backend, device, memory):
    """The peak includes a temporary that lived between two readings, and a reset brings it down to what is live."""
    reset = memory.part("reset_peak")
    kept = memory.block(8 * MB)
    for size in (32 * MB, 4 * MB):  # the smaller comes second, when only a true reset lets it show
        live = memory.read()
        reset(device)
        after_reset = memory.read("peak")
        assert after_reset <= live + MB, f"after a reset the peak is {after_reset:,} bytes, with {live:,} allocated"
        assert memory.read() == live, "resetting the peak changed the count of allocated bytes"
        memory.block(size)
        rise = memory.read("peak") - live
        assert size <= rise <= most_for(size), f"a temporary of {size:,} bytes raised the peak by {rise:,}"
    backend.synchronize(kept)


def test_activations_are_kept_only_for_backward(backend, device, memory):
    """A forward pass keeps no activations without gradients, and backward frees those that were kept for it."""
    size = 2 * MB
    weight = torch.ones(size // 4).to(device).requires_grad_()

    def forward():
        hidden = weight
        for _ in range(6):
            hidden = hidden.tanh()
        return hidden.sum()

    forward().backward()
    before = memory.read()
    with torch.no_grad():
        loss = forward()
    backend.synchronize(loss)
    kept = memory.read() - before
    assert kept < size, f"a forward pass without gradients kept {kept:,} bytes"
    loss = forward()
    loss.backward()
    backend.synchronize(loss)
    kept = memory.read() - before
    assert kept < 2 * size, f"{kept:,} bytes of activations outlived the backward pass"


def test_memory_comes_back_without_the_collector(backend, device, memory):
    """A trained model's memory comes back when it is dropped or moved to the CPU, with no garbage collection."""

    def trained():
        model = mlp(512).to(device)
        optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
        backend.synchronize(training_step(model, optimizer, torch.randn(8, 512), torch.randint(10, (8,))))
        return model

    trained()
    before, was_collecting = memory.read(), gc.isenabled()
    gc.disable()
    try:
        for name, dispose in {"dropped": lambda _: None, "moved to the CPU": nn.Module.cpu}.items():
            remains = dispose(trained())
            backend.synchronize()
            left = memory.part("allocated")(device) - before
            assert left < MB / 2, f"{left:,} bytes are still allocated after a model was {name}"
            del remains
    finally:
        if was_collecting:
            gc.enable()


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS.keys())
def test_a_small_model_trains_in_little_memory(backend, device, memory, model, measured):
    """A training step that needs under 1 MB on the CPU peaks under 512 MB on the device, workspaces included."""
    before = memory.read()
    memory.part("reset_peak")(device)
    net = model.build().to(device)
    backend.synchronize(training_step(net, torch.optim.SGD(net.parameters(), 0.01), *model.batch()))
    measured["peak bytes"] = rise = memory.read("peak") - before
    assert rise < 512 * MB, f"the step raised the peak by {rise:,} bytes"
