"""Faults in random numbers."""

import os
from typing import Any

import torch

from torchvet.sim import rng
from torchvet.sim.faults import fault, kit
from torchvet.sim.internals.dispatch import Kernel


@fault(
    "global-seed-warns-and-does-nothing",
    area="rng",
    report="https://github.com/microsoft/DirectML/issues/587",
    aims=("test_torch_manual_seed_reaches_the_device",),
)
def global_seed_warns_and_does_nothing() -> None:
    """The device module lacks `manual_seed_all`, so `torch.manual_seed` only warns."""
    del kit.device_module().manual_seed_all


@fault(
    "seed-does-not-reach-the-device",
    area="rng",
    report="https://github.com/pytorch/xla/issues/2092",
    aims=("test_torch_manual_seed_*", "test_equal_seeds_give_equal_draws"),
)
def seed_does_not_reach_the_device() -> None:
    """Seeding has no effect on the device, and does not say so."""
    kit.disable(kit.device_module(), "manual_seed_all", "manual_seed")


@fault(
    "seed-is-mangled",
    area="rng",
    aims=("test_different_seeds_give_different_draws", "test_seed_gives_the_same_draws_in_a_new_process"),
)
def seed_is_mangled() -> None:
    """Only the low 16 bits of a seed are used, and they are mixed with the process id."""
    kit.wrap(kit.device_module(), "manual_seed_all")(lambda original, seed: original(seed % 2**16 + os.getpid()))


@fault(
    "random-offset-does-not-advance",
    area="rng",
    aims=("test_successive_draws_differ", "test_long_draws_do_not_repeat_themselves"),
)
def random_offset_does_not_advance() -> None:
    """Normal draws leave the generator where it was."""

    @kit.wrap_kernel("normal_")
    def _(original: Kernel, *args: Any, generator: torch.Generator) -> Any:
        return original(*args, generator=generator.clone_state())


@fault(
    "rng-state-is-only-a-seed",
    area="rng",
    aims=("test_restoring_a_state_repeats_the_draws", "test_reading_the_state_does_not_change_it"),
)
def rng_state_is_only_a_seed() -> None:
    """Reading the RNG state rewinds the generator to its seed, and restoring one does nothing."""
    kit.disable(kit.device_module(), "set_rng_state")

    @kit.wrap(kit.device_module(), "get_rng_state")
    def _(original: Kernel, *args: Any) -> Any:
        rng.manual_seed(rng.initial_seed())
        return original(*args)


@fault(
    "checkpointing-skips-device-rng",
    area="rng",
    report="https://github.com/MooreThreads/torch_musa/issues/150",
    aims=("test_checkpointing_replays_the_same_dropout",),
)
def checkpointing_skips_device_rng() -> None:
    """The device module claims not to be initialised, so activation checkpointing does not save its RNG state."""
    kit.device_module()._initialized = False


@fault(
    "generator-cannot-be-built",
    area="rng",
    report="https://github.com/microsoft/DirectML/issues/374",
    aims=("test_own_generator_is_repeatable_and_separate",),
)
def generator_cannot_be_built() -> None:
    """`torch.Generator` on the device ends in an internal error."""

    @kit.wrap(rng.Generator, "__init__")
    def _(original: Kernel, *args: Any) -> None:
        raise RuntimeError("INTERNAL ASSERT FAILED: no generator is registered for the device")


@fault(
    "samplers-take-shortcuts",
    area="rng",
    aims=(
        *("test_continuous_draws_*", "test_discrete_draws_*", "test_draws_without_replacement_never_repeat"),
        *("test_half_precision_draws_*", "test_random_fill_of_a_view_*", "test_dropout_drops_its_share_*"),
    ),
)
def samplers_take_shortcuts() -> None:
    """Samplers ignore their parameters, round from float32, miss strided views, and permute with replacement."""
    kit.wrap_kernel("bernoulli_.float")(lambda original, x, p=0.5, **options: original(x, 0.5, **options))
    kit.wrap_kernel("native_dropout.default")(
        lambda original, x, p, *args, **options: original(x, 0.5, *args, **options)
    )
    kit.wrap_kernel("exponential_")(lambda original, x, rate=1, **options: original(x, 1, **options))
    kit.wrap_kernel("randperm.generator_out")(lambda original, n, **options: original(n, **options).random_(n))
    kit.wrap_kernel("normal_")(lambda original, x, *args, **options: _on_dense(original, x, *args, **options))
    kit.wrap_kernel("uniform_")(lambda original, x, *args, **options: x.copy_(original(x.float(), *args, **options)))


def _on_dense(original: Kernel, tensor: torch.Tensor, *args: Any, **options: Any) -> torch.Tensor:
    original(tensor.contiguous(), *args, **options)
    return tensor


@fault("exponential-can-be-zero", area="rng", aims=("test_impossible_draws_never_come[float32]",))
def exponential_can_be_zero() -> None:
    """One exponential draw in 2^23 is zero, so `multinomial` and `gumbel_softmax` rarely meet a NaN."""

    @kit.wrap_kernel("exponential_")
    def _(original: Kernel, tensor: torch.Tensor, rate: float = 1, **options: Any) -> Any:
        return original(tensor, rate, **options).masked_fill_(tensor * rate < 2**-23, 0)


@fault("half-normal-takes-the-logarithm-of-zero", area="rng", aims=("test_impossible_draws_never_come[*16]",))
def half_normal_takes_the_logarithm_of_zero() -> None:
    """In half precision, about one normal draw in 150,000 is infinite."""

    @kit.wrap_kernel("normal_")
    def _(original: Kernel, tensor: torch.Tensor, *args: Any, **options: Any) -> Any:
        original(tensor, *args, **options)
        return tensor.masked_fill_(tensor.abs() > 4.5, torch.inf) if tensor.itemsize == 2 else tensor


@fault("dropout-keeps-eight-bits-of-its-rate", area="rng", aims=("test_rare_draws_come_at_their_rate",))
def dropout_keeps_eight_bits_of_its_rate() -> None:
    """Dropout compares its rate with one random byte, so a tiny rate drops nothing."""
    kit.wrap_kernel("native_dropout.default")(
        lambda original, x, p, *args, **options: original(x, round(p * 256) / 256, *args, **options)
    )


@fault("randint-goes-through-float32", area="rng", aims=("test_random_integers_*",))
def randint_goes_through_float32() -> None:
    """Random integers are rounded to float32 on their way."""
    kit.wrap_kernel("random_.from")(
        lambda original, x, *args, **options: x.copy_(original(x, *args, **options).float())
    )
