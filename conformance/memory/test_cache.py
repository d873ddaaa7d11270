"""The allocator's cache, and memory as the driver sees it."""

import psutil
import pytest
import torch

from torchvet.checks import level, requires, unsupported
from torchvet.memory.gauges import steady_reading
from torchvet.testing.memory import MB, quiet_memory
from torchvet.testing.races import delay_of

GB = 1024 * MB
NO_FIGURE = "the backend has neither a count of reserved memory nor a reading from its driver"


@pytest.fixture
def memory(backend):
    with quiet_memory(backend) as memory:
        yield memory


def figures(memory):
    return memory.held() or unsupported(NO_FIGURE)


def test_held_memory_covers_live_tensors(backend, memory):
    """Reserved memory, and the driver's figure, are never less than what live tensors take."""
    figures(memory)
    blocks = []
    for size in (MB // 2, 8 * MB, 96 * MB):
        blocks.append(memory.block(size))
        live = max(sum(block.nbytes for block in blocks), memory.read() if backend.memory_stats() else 0)
        for name, held in figures(memory).items():
            assert held >= live, f"{name} is {held:,} bytes, with {live:,} allocated"


def test_freed_memory_is_used_again(memory):
    """Making and dropping a tensor over and over takes no new memory from the driver after the first few times."""
    figures(memory)
    for size in (MB // 2, 12 * MB):
        for _ in range(4):
            memory.block(size)
        before = figures(memory)
        for _ in range(24):
            memory.block(size)
        for name, held in figures(memory).items():
            rise = held - before[name]
            assert rise <= 12 * size, f"24 tensors of {size:,} bytes, one at a time, raised {name} by {rise:,}"


@requires("cache_release")
def test_emptying_the_cache_gives_memory_back(memory):
    """Emptying the cache returns the memory of dropped tensors, large and small, to the driver."""
    # An allocator may keep one spare block, of up to 256 MiB.
    for size, count in ((384 * MB, 1), (MB, 384)):
        before = figures(memory)
        blocks = [memory.block(size) for _ in range(count)]
        del blocks
        memory.release()
        for name, held in figures(memory).items():
            rise = held - before[name]
            assert rise <= 256 * MB, f"{name} is still up by {rise:,} bytes after {count} x {size:,} were released"


@requires("cache_release")
def test_emptying_the_cache_spares_live_tensors(backend, oracle, memory):
    """Emptying the cache harms neither the tensors that lay between dropped ones nor work that is still queued."""
    delay = delay_of(backend, 0.005)
    sizes = [size for size in (1024, MB // 4, 3 * MB) for _ in range(4)]
    blocks = [memory.block(size, float(number)) for number, size in enumerate(sizes)]
    results = [block * delay() for block in blocks[1::4]]
    del blocks[1::2]
    backend.cache_release()()
    newcomers = [memory.block(size, -1.0) for size in sizes]
    expected = [torch.full((size // 4,), float(number)) for number, size in enumerate(sizes)]
    oracle.assert_equal(blocks, expected[::2], "the live tensors")
    oracle.assert_equal(results, expected[1::4], "the queued results")
    del newcomers


@requires("memory_stats")
def test_free_memory_falls_by_what_is_taken(device, memory):
    """The device's free memory lies between zero and its total, and falls when a large tensor is made."""
    free_and_total, size, falls = memory.part("free_and_total"), 256 * MB, []
    free, total = free_and_total(device)
    assert 0 <= free <= total and total > 0, f"{free:,} bytes are free, of {total:,}"
    if free < 2 * size:
        pytest.skip("too little of the device's memory is free")
    # Other programs move the figure too, so it must rest before and after, and one good attempt is enough.
    for _ in range(3):
        memory.release()
        before = steady_reading(lambda: free_and_total(device)[0], slack=4 * MB)
        block = memory.block(size)
        after = steady_reading(lambda: free_and_total(device)[0], slack=4 * MB)
        del block
        if before is not None and after is not None:
            falls.append(before - after)
            if size / 2 <= falls[-1] <= size + GB:
                return
    if len(falls) < 2:
        pytest.skip("other programs keep moving the device's free memory")
    pytest.fail(f"a tensor of {size:,} bytes lowered the free memory by {falls[0]:,}")


@level("full")
@requires("memory_stats")
def test_one_tensor_can_take_much_of_the_free_memory(backend, device, memory):
    """One tensor of half the free memory, up to a little over 4 GiB, can be made, and written and read at both ends."""
    size = min(memory.part("free_and_total")(device)[0] // 2, 4 * GB + 64 * MB)
    if backend.device_kind(backend.index) != "discrete":
        size = min(size, psutil.virtual_memory().available // 4)
    block = torch.empty(size // 4, device=device)
    block[:4].fill_(1)
    block[-4:].fill_(2)
    if size > 4 * GB:
        block[-4 - GB : -GB].fill_(3)  # an offset of 32 bits would find the last elements here
    ends = block[:4].tolist(), block[-4:].tolist()
    assert ends == ([1] * 4, [2] * 4), f"the ends of a tensor of {size:,} bytes hold {ends}"


@level("full")
def test_more_than_the_device_holds_can_pass_through_it(backend, memory):
    """Tensors that add up to twice the device's memory can be made one after another, which takes no counter to see."""
    total = backend.total_memory(backend.index)
    if not total or backend.device_kind(backend.index) != "discrete":
        pytest.skip("this needs a device with memory of its own, and of known size")
    size = min(total // 16, GB)
    for number in range(2 * total // size):
        assert memory.block(size, float(number))[-1].item() == number
