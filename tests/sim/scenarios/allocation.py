"""The allocator, and the absence of leaks."""

import gc
import tracemalloc

import torch
from pytest import raises

sim = torch.sim
MIB = 2**20


def allocate(nbytes: int) -> torch.Tensor:
    return torch.empty(nbytes, dtype=torch.uint8, device="sim:1")


def counters() -> tuple[int, int, int]:
    return sim.memory_allocated(1), sim.memory_reserved(1), sim.mem_get_info(1)[0]


def check_counters_follow_allocations() -> None:
    gc.collect()
    sim.empty_cache()
    sim.reset_peak_memory_stats(1)
    other = sim.memory_allocated(0)
    allocated, reserved, free = before = counters()
    block = allocate(64 * MIB)
    address = block.data_ptr()
    assert counters() == (allocated + 64 * MIB, reserved + 64 * MIB, free - 64 * MIB)
    del block
    assert counters() == (allocated, reserved + 64 * MIB, free - 64 * MIB)
    assert allocate(64 * MIB).data_ptr() == address
    view = allocate(513)[1:]
    assert sim.memory_allocated(1) == allocated + 1024
    del view
    sim.empty_cache()
    assert (counters(), sim.memory_allocated(0)) == (before, other)
    assert sim.max_memory_allocated(1) == allocated + 64 * MIB


def check_running_out_is_catchable() -> None:
    gc.collect()
    before = sim.memory_allocated(1)
    with raises(torch.OutOfMemoryError):
        allocate(2**40)
    allocate(900 * MIB)
    sim.set_per_process_memory_fraction(1 / 64, 1)
    sim.empty_cache()
    with raises(torch.OutOfMemoryError):
        allocate(4 * MIB).expand(8, -1) + 1
    sim.set_per_process_memory_fraction(1.0, 1)
    assert sim.memory_allocated(1) == before
    assert allocate(32 * MIB).fill_(1)[-1].item() == 1


def check_a_long_loop_holds_nothing_back_without_the_collector() -> None:
    layer, side = torch.nn.Linear(8, 8, device="sim"), sim.Stream()

    def steps(count: int) -> tuple[int, int]:
        for step in range(count):
            side.wait_stream(sim.current_stream())
            with sim.stream(side), torch.autocast("sim"):
                loss = layer(torch.ones(1 + step % 5, 8).to("sim", non_blocking=True)).sum()
            loss.backward()
            layer.weight.grad.to("cpu", non_blocking=True)
        return sim.memory_allocated(), tracemalloc.get_traced_memory()[0]

    steps(5)
    gc.disable()
    tracemalloc.start()
    try:
        (device_before, host_before), (device_after, host_after) = steps(80), steps(80)
    finally:
        tracemalloc.stop()
        gc.enable()
    assert device_after == device_before
    assert host_after - host_before < 80 * 200
