"""Seeds and saved states decide what the device draws. Its numbers need not be the CPU's."""

import warnings

import pytest
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from torchvet.checks import level, may_refuse, requires
from torchvet.testing.subcases import check_each

# Backends often give these to different libraries, each with a generator of its own.
SAMPLERS = {
    "rand": lambda device: torch.rand(257, device=device),
    "randn": lambda device: torch.randn(257, device=device),
    "randint": lambda device: torch.randint(1000, (257,), device=device),
    "randperm": lambda device: torch.randperm(257, device=device),
    "bernoulli": lambda device: torch.full((257,), 0.5).to(device).bernoulli(),
    "multinomial": lambda device: torch.ones(50).to(device).multinomial(257, replacement=True),
    "dropout": lambda device: functional.dropout(torch.ones(257).to(device)),
}


@pytest.fixture
def seed():
    return int(torch.randint(1, 2**30, ()))


@level("quick")
def test_equal_seeds_give_equal_draws(backend, device, oracle, seed):
    """After the same seed, every kind of random operator repeats its sequence of draws."""

    def check(sample):
        runs = []
        for _ in range(2):
            backend.manual_seed(seed)
            runs.append([sample(device).cpu() for _ in range(2)])
        oracle.assert_equal(*runs, "the repeated draw")

    check_each(SAMPLERS, check)


@level("quick")
def test_successive_draws_differ(backend, device):
    """Each call of a random operator draws new numbers, within a step and from one step to the next."""

    def check(sample):
        draws = []
        for _ in range(3):
            draws += [sample(device), sample(device)]
            backend.synchronize(*draws)
        distinct = len({tuple(draw.cpu().tolist()) for draw in draws})
        assert distinct == len(draws), f"{len(draws)} calls gave {distinct} different results"

    check_each(SAMPLERS, check)


def test_different_seeds_give_different_draws(backend, device, seed):
    """Seeds that differ in one low or high bit, and the seed zero, each start a sequence of their own."""
    # The CPU's generator itself keeps only 32 bits.
    seeds = [0, seed, seed ^ 1 or 2, seed + 2**16, seed + 2**31]
    draws = set()
    for one in seeds:
        backend.manual_seed(one)
        draws.add(tuple(torch.rand(64, device=device).cpu().tolist()))
    assert len(draws) == len(seeds), f"the seeds {seeds} gave {len(draws)} different sequences"


def test_torch_manual_seed_reaches_the_device(device, oracle, seed):
    """`torch.manual_seed` makes the device's draws repeat, without warning that it has no effect."""
    for one in (seed, 0, 2**63 - 1):
        draws = []
        for _ in range(2):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                torch.manual_seed(one)
            complaints = [str(warning.message) for warning in caught if "seed" in str(warning.message).lower()]
            assert not complaints, f"seeding warns: {complaints[0]}"
            draws.append(torch.rand(64, device=device).cpu())
        oracle.assert_equal(*draws, f"the second draw with seed {one}")


def seeded_draw(backend, seed):
    backend.manual_seed(seed)
    return torch.randn(64, device=backend.device(backend.index)).cpu().tolist()


def test_seed_gives_the_same_draws_in_a_new_process(backend, oracle, fresh_process, seed):
    """A seed gives the same draws in every process, so that a run can be reproduced."""
    there, here = fresh_process(seeded_draw, seed), seeded_draw(backend, seed)
    oracle.assert_equal(torch.tensor(there), torch.tensor(here), "the new process's draw")


@requires("rng_state")
def test_restoring_a_state_repeats_the_draws(backend, device, oracle):
    """A state saved in the middle of a sequence resumes it from there, however often it is restored."""
    rng = backend.rng_state()

    def check(sample):
        sample(device).cpu()
        state, host_state = rng.get(device), torch.get_rng_state()
        expected = sample(device).cpu()
        for _ in range(2):
            torch.set_rng_state(host_state)  # an operator that falls back draws on the CPU
            rng.set(state, device)
            oracle.assert_equal(sample(device), expected, "the draw after restoring")

    check_each(SAMPLERS, check)


@requires("rng_state")
def test_reading_the_state_does_not_change_it(backend, device, oracle, seed):
    """Saving the generator's state, as a checkpoint does, has no effect on the draws that follow."""
    runs = []
    for save in (lambda device: None, backend.rng_state().get):
        backend.manual_seed(seed)
        torch.rand(64, device=device).cpu()
        save(device)
        runs.append(torch.rand(64, device=device).cpu())
    oracle.assert_equal(*runs, "the draw after saving")


@requires("rng_state")
@pytest.mark.parametrize("reentrant", [False, True], ids=["non-reentrant", "reentrant"])
def test_checkpointing_replays_the_same_dropout(device, oracle, reentrant):
    """Activation checkpointing recomputes a block with the dropout mask of its forward pass."""
    x = torch.ones(1024).to(device).requires_grad_()
    functional.dropout(x.detach()).cpu()  # or a state that holds only the seed would do
    # The product saves the mask's effect, which the backward pass then has to recompute.
    output = checkpoint(lambda x: functional.dropout(x) * x, x, use_reentrant=reentrant)
    forward = output.detach().cpu()
    output.sum().backward()
    assert 0 < forward.count_nonzero() < 1024, "dropout dropped nothing, or everything"
    oracle.assert_close(x.grad, 2 * forward, "the gradient")


def test_own_generator_is_repeatable_and_separate(backend, device, oracle, seed):
    """A `torch.Generator` on the device repeats its sequence, and leaves the default generator alone."""
    with may_refuse("a generator on the device"):
        generator = torch.Generator(device)

    def draw(generator=None):
        return torch.randn(64, device=device, generator=generator).cpu()

    backend.manual_seed(seed)
    undisturbed = draw()
    backend.manual_seed(seed)
    generator.manual_seed(seed + 1)
    first, second = draw(generator), draw(generator)
    oracle.assert_equal(draw(), undisturbed, "the default generator's draw")
    assert not torch.equal(first, second), "the generator does not advance"
    generator.manual_seed(seed + 1)
    oracle.assert_equal([draw(generator), draw(generator)], [first, second], "the repeated draw")
