"""Each device's random number generator."""

import torch

from torchvet.sim import devices, profiles
from torchvet.sim.devices import DeviceLike
from torchvet.sim.internals.tensors import CPU

# With equal seeds a device and the CPU draw different numbers, as real ones do.
_SEED_MASK = 0x5EED_51A1

_generators = [torch.Generator().manual_seed(torch.initial_seed() ^ _SEED_MASK) for _ in range(devices.COUNT)]


def generator(index: int) -> torch.Generator:
    """What the device's operators draw from. Without a full runtime that is the CPU's, as on DirectML."""
    return _generators[index] if profiles.active().full_runtime else torch.default_generator


class Generator(torch.Generator):
    """What `torch.Generator("sim")` gives: a CPU generator, which host kernels can use, under the device's name."""

    device: torch.device = CPU

    @classmethod
    def on(cls, device: torch.device) -> "Generator":
        if not profiles.active().full_runtime:
            raise RuntimeError(f"Device type {device.type} is not supported for torch.Generator()")
        created = cls()
        created.device = devices.at(devices.index_of(device))
        return created


def _seed(index: int, seed: int) -> None:
    _generators[index].manual_seed(int(seed) % 2**64 ^ _SEED_MASK)


def manual_seed(seed: int) -> None:
    _seed(devices.current_index(), seed)


def manual_seed_all(seed: int) -> None:
    for index in range(devices.COUNT):
        _seed(index, seed)


def initial_seed() -> int:
    return _generators[devices.current_index()].initial_seed() ^ _SEED_MASK


def get_rng_state(device: DeviceLike = None) -> torch.Tensor:
    return _generators[devices.index_of(device)].get_state()


def set_rng_state(new_state: torch.Tensor, device: DeviceLike = None) -> None:
    _generators[devices.index_of(device)].set_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(devices.COUNT)]


def set_rng_state_all(new_states: list[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
