"""`torch.accelerator`, `torch.Stream` and `torch.Event`, and the device's own module. They must agree."""

from functools import partial

import pytest
import torch

from torchvet.backend import accelerator
from torchvet.checks import requires, unsupported
from torchvet.testing.api import assert_on, crossed
from torchvet.testing.memory import MB, most_for, quiet_memory
from torchvet.testing.races import BUSY_SECONDS, delay_of
from torchvet.testing.samples import numbered
from torchvet.testing.subcases import check_each


@pytest.fixture
def generic(device):
    if not accelerator.serves(device):
        unsupported("torch.accelerator is missing, or does not stand for this device")
    return torch.accelerator


@pytest.fixture
def module(backend):
    return backend.module or unsupported("the backend has no module like torch.<device>")


def spellings(device):
    return {"a device": device, "a string": str(device), "an index": device.index}


def assert_same(seen, expected):
    assert seen == expected, f"it gives {seen!r}, not {expected!r}"


def test_the_accelerator_is_this_device(backend, device, generic):
    """`torch.accelerator` counts, names, selects and waits for the devices that the backend has.

    transformers, diffusers, PEFT and Accelerate find their device through it.
    """

    def selects():
        current = backend.current_device()
        try:
            for index in range(backend.device_count()):
                generic.set_device_index(index)
                assert_same(generic.current_device_index(), index)
                assert_same(current.get() if current else index, index)
                assert_on(backend.device(index), torch.ones(1, device=generic.current_accelerator()))
        finally:
            generic.set_device_index(backend.index)

    def waits():
        delay = delay_of(backend, BUSY_SECONDS)
        for name in (None, *spellings(device).values()):
            downloaded = (torch.ones(3).to(device) + delay()).to("cpu", non_blocking=backend.streams() is not None)
            generic.synchronize(name if name is not None or backend.current_device() else device)
            assert_same(downloaded.tolist(), [2.0] * 3)

    promises = {
        "is_available": lambda: assert_same(generic.is_available(), True),
        "device_count": lambda: assert_same(generic.device_count(), backend.device_count()),
        "get_device_module": lambda: assert_same(torch.get_device_module(), torch.get_device_module(device)),
        "synchronize": waits,
    }
    if hasattr(generic, "set_device_index"):  # it has another name in torch 2.6
        promises["set_device_index"] = selects
    check_each(promises, lambda check: check())


@pytest.mark.alone
@requires("memory_stats")
def test_the_accelerator_counts_memory_as_the_backend_does(backend, device, generic):
    """The memory counters of `torch.accelerator` give the backend's own figures, and its `empty_cache` works.

    Accelerate and transformers measure and free memory through it.
    """
    if not hasattr(generic, "memory_allocated"):
        unsupported("torch.accelerator has no memory counters before torch 2.9")
    stats = backend.memory_stats()
    counters = {"memory_allocated": stats.allocated, "max_memory_allocated": stats.peak}
    counters["memory_reserved"] = stats.reserved

    def check(name):
        generic.empty_cache()
        assert_same(getattr(generic, name)(device), counters[name](device))

    with quiet_memory(backend) as memory:
        held = memory.block(4 * MB)
        check_each({name: name for name, read in counters.items() if read}, check)
        assert held[-1].item() == 1, "emptying the cache changed a live tensor"
        if stats.reserved and backend.cache_release():
            large = memory.block(64 * MB)
            before = stats.reserved(device)
            del large
            memory.settle()
            generic.empty_cache()
            assert stats.reserved(device) < before, "emptying the cache gave no memory back"


@requires("streams")
def test_generic_streams_are_the_backends_streams(backend, device, oracle, generic):
    """A `torch.Stream` can be made current, is then the backend's current stream too, and orders work by its waits.

    Offloading in diffusers and transformers prefetches weights and caches on such streams.
    """
    own, values = backend.streams(), numbered(3, 4)
    main, side = generic.current_stream(device), torch.Stream(device)
    assert side.device == device, f"the stream is on {side.device}"
    assert main.stream_id == own.current(device).stream_id != side.stream_id, "the streams' ids disagree"
    delay = delay_of(backend, BUSY_SECONDS)
    source = values.to(device) + delay()
    side.wait_stream(main)
    generic.set_stream(side)
    try:
        current = generic.current_stream(device).stream_id, own.current(device).stream_id
        doubled = source * 2 * delay()
    finally:
        generic.set_stream(main)
    assert current == (side.stream_id,) * 2, "set_stream did not make the stream current"
    main.wait_stream(side)
    oracle.assert_equal(doubled + 1, (values + 1) * 2 + 1)
    side.synchronize()
    assert side.query(), "the stream is busy after synchronize"


@requires("streams", "events")
def test_generic_events_mark_the_backends_work(backend, device, oracle, generic):
    """A `torch.Event` is complete once it was waited for, and so is the download that was queued before it.

    Generation in transformers waits for its copies with such events.
    """
    values, delay = numbered(3, 4), delay_of(backend, BUSY_SECONDS)

    def recorded(*stream):
        event = torch.Event(device)
        event.record(*stream)
        return event

    ways = {
        "record(stream)": lambda: recorded(generic.current_stream(device)),
        "record_event": lambda: generic.current_stream(device).record_event(),
    }
    if backend.current_device():
        ways["record()"] = recorded

    def check(record):
        downloaded = (values.to(device) + delay()).to("cpu", non_blocking=True)
        event = record()
        event.synchronize()
        oracle.assert_equal(downloaded.clone(), values + 1, "the download")
        assert event.query(), "the event is not complete after synchronize"

    check_each(ways, check)


def test_the_module_takes_every_spelling_of_a_device(backend, device, module):
    """The functions of the device's module give one answer for a device, its string and its index.

    Accelerate passes indices, Lightning devices, and transformers whatever the user gave it.
    """
    answers = {
        "get_device_name": str,
        "get_device_properties": lambda properties: (properties.name, properties.total_memory),
        "mem_get_info": lambda free_and_total: free_and_total[1],
        "memory_allocated": int,
        "max_memory_allocated": int,
        "current_stream": lambda stream: stream,
        "get_rng_state": lambda state: state.tolist(),
    }
    stats = backend.memory_stats()
    if not (stats and stats.free_and_total):  # many Intel GPUs refuse it
        del answers["mem_get_info"]
    offered = {name: name for name in answers if hasattr(module, name)}
    if not offered:
        unsupported("the backend's module has no function that takes a device")
    held = torch.ones(1024).to(device)
    backend.synchronize(held)

    def check(case):
        name, spelling = case
        ask, read = getattr(module, name), answers[name]
        assert read(ask(spelling)) == read(ask(device.index)), "the answer differs from that for the index"

    with quiet_memory(backend):
        check_each(crossed(offered, spellings(device)), check)


def test_the_module_agrees_with_itself(backend, device, module):
    """The module's questions and housekeeping calls work without arguments, and agree with each other.

    Lightning and Accelerate call them at the start and the end of every run, and transformers' Trainer in between.
    """

    def statistics():
        with quiet_memory(backend) as memory:
            held = memory.block(MB)
            figure = module.memory_stats(device)["allocated_bytes.all.current"]
            assert held.nbytes <= figure <= most_for(module.memory_allocated(device)), f"it counts {figure:,} bytes"

    def seeds(seed):
        module.manual_seed(seed)
        assert_same(module.initial_seed(), seed)

    def states():
        saved, expected = module.get_rng_state_all(), torch.rand(9, device=device).tolist()
        assert_same(len(saved), backend.device_count())
        module.set_rng_state_all(saved)
        assert_same(torch.rand(9, device=device).tolist(), expected)

    def moves():
        assert_same(getattr(torch.ones(2), device.type)().device.type, device.type)
        assert_same(getattr(torch.nn.Linear(2, 2), device.type)().weight.device.type, device.type)

    torch.ones(1).to(device).cpu()
    # Each is named after the function without which it is left out.
    promises = {
        "is_available": lambda: assert_same(module.is_available(), True),
        "is_initialized": lambda: assert_same(module.is_initialized(), True),
        "device_count": lambda: assert_same(module.device_count(), backend.device_count()),
        "memory_stats": statistics,
        "initial_seed": partial(seeds, 12345),
        "get_rng_state_all": states,
    }
    promises = {name: check for name, check in promises.items() if hasattr(module, name)}
    for name in (device, device.type) if getattr(torch, device.type, None) is module else ():
        promises[f"get_device_module({name!r})"] = lambda name=name: assert_same(torch.get_device_module(name), module)
    if hasattr(torch.Tensor, device.type) and hasattr(torch.nn.Module, device.type):
        promises[f"Tensor.{device.type}"] = moves
    check_each(promises, lambda check: check())
