"""Putting the sound device into torch. It cannot be taken out again."""

import torch

from torchvet.sim import autocast, devices, memory, module, operators, profiles, rng, streams, timeline
from torchvet.sim.allocator import allocators
from torchvet.sim.internals import DEVICE_TYPE, backend, dispatch, overrides
from torchvet.sim.storage import HiddenBacking


def is_done() -> bool:
    return hasattr(torch, DEVICE_TYPE)


def install(profile: profiles.Profile) -> None:
    profiles.activate(profile)
    for allocator in allocators:
        allocator.capacity = profile.capacity or allocator.capacity
    if profile.hides_memory and HiddenBacking.is_possible():
        memory.backing = HiddenBacking()
    devices.guard_against_fork()
    backend.register(module.build(), is_forked=devices.is_forked, around_backward=timeline.backward_pass)
    backend.route_accelerator_calls(
        current=devices.current_index, select=devices.select, synchronize=streams.synchronize
    )
    overrides.override_storage(allocate=memory.new_storage, resize=memory.resize_storage)
    overrides.override_default_index(devices.current_index)
    overrides.override_new()
    overrides.override_generator(rng.Generator.on)
    overrides.override_from_dlpack()
    if "float64" in profile.refused_dtypes:
        overrides.print_without_float64()
    operators.install()
    dispatch.pass_through(dispatch.AUTOCAST)
    if profile.full_runtime:
        overrides.override_record_stream(streams.record_stream)
        overrides.override_runtime_class("Stream", streams.Stream, streams.Stream)
        overrides.override_runtime_class("Event", streams.Event, lambda device=None, **kinds: streams.Event(**kinds))
        backend.route_accelerator_runtime(getattr(torch, DEVICE_TYPE))
        autocast.install()
