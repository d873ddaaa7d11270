"""A simulated torch device in pure Python, on which faults can be planted. See docs/sim.md.

Each layer imports only from those above it:

    internals/, profiles        torch's private API; what kind of hardware is imitated
    devices, timeline           the current device; the order of queued work
    allocator, storage, memory  addresses and counters; where the bytes live; device tensors
    rng, pinning, streams       what their names say
    kernels/, launch, copies    what an operator computes; how it is run on the device
    operators, autocast         what the dispatcher calls
    module, install             `torch.sim`; putting it all into torch
    faults/, costs              what can be made to go wrong; a planted cost model

Importing this package does not import torch.
"""

import os

from torchvet.sim import profiles

FAULT_VARIABLE = "TORCHVET_SIM_FAULT"
COSTS_VARIABLE = "TORCHVET_SIM_COSTS"


def load() -> None:
    """Register the device for the life of this process, with the profile and faults that the environment names."""
    from torchvet.sim import internals

    internals.require_support()

    from torchvet.sim import faults, install

    if install.is_done():
        return
    chosen = [faults.find(name.strip()) for name in os.environ.get(FAULT_VARIABLE, "").split(",") if name.strip()]
    needed = next((fault.profile for fault in chosen if fault.profile != profiles.DEFAULT), profiles.DEFAULT)
    install.install(profiles.find(os.environ.get(profiles.VARIABLE) or needed))
    for fault in chosen:
        fault.plant()
    if planted := os.environ.get(COSTS_VARIABLE):
        from torchvet.sim import costs

        costs.plant(costs.Costs.parse(planted))


def process_group() -> str | None:
    """Register the device's backend for `torch.distributed`, and return its name."""
    import torch

    if not (profiles.active().full_runtime and torch.distributed.is_available()):
        return None
    from torchvet.sim.internals import collectives

    return collectives.register()
