"""Generators that the caller owns, as pipelines take them to make a result repeatable."""

import pytest
import torch
from torch import nn

from torchvet.checks import may_refuse, requires, unsupported
from torchvet.testing.api import assert_on
from torchvet.testing.subcases import check_each

SIZE = 64
SAMPLERS = {
    "rand": lambda on, **own: torch.rand(SIZE, device=on, **own),
    "randn": lambda on, **own: torch.randn(SIZE, device=on, **own),
    "randint": lambda on, **own: torch.randint(1000, (SIZE,), device=on, **own),
    "randperm": lambda on, **own: torch.randperm(SIZE, device=on, **own),
    "normal": lambda on, **own: torch.normal(torch.ones(SIZE).to(on), 2.0, **own),
    "bernoulli": lambda on, **own: torch.bernoulli(torch.full((SIZE,), 0.5).to(on), **own),
    "multinomial": lambda on, **own: torch.multinomial(torch.ones(50).to(on), SIZE, replacement=True, **own),
    "multinomial of one": lambda on, **own: torch.multinomial(torch.ones(SIZE, 50).to(on), 1, **own),
    "uniform_": lambda on, **own: torch.zeros(SIZE).to(on).uniform_(**own),
    "normal_": lambda on, **own: torch.zeros(SIZE).to(on).normal_(**own),
    "bernoulli_": lambda on, **own: torch.zeros(SIZE).to(on).bernoulli_(0.5, **own),
    "exponential_": lambda on, **own: torch.zeros(SIZE).to(on).exponential_(**own),
    "random_": lambda on, **own: torch.zeros(SIZE).to(on).random_(1000, **own),
    "kaiming_uniform_": lambda on, **own: nn.init.kaiming_uniform_(torch.zeros(8, 8).to(on), **own),
}


@pytest.fixture
def generator(device):
    with may_refuse("a generator on the device"):
        return torch.Generator(device)


def assert_governs(generator, sample, backend, device):
    """The default generators get another seed each time, so that a draw from them shows."""

    def draws(seed, default_seed):
        backend.manual_seed(default_seed)
        generator.manual_seed(seed)
        results = [sample(device, generator=generator) for _ in range(2)]
        assert_on(device, results)
        return [result.cpu().tolist() for result in results]

    first = draws(1, 10)
    advances, repeats, matters = first[0] != first[1], draws(1, 11) == first, draws(2, 10) != first
    assert advances, "the generator does not advance"
    assert repeats, "the generator's seed does not repeat the draws"
    assert matters, "the generator's seed makes no difference"


def test_a_generator_on_the_device_governs_every_sampler(backend, device, generator):
    """Each random operator that is given a generator draws from that one alone, and advances it.

    diffusers passes one to every scheduler, and transformers to some samplers and initialisers.
    """
    check_each(SAMPLERS, lambda sample: assert_governs(generator, sample, backend, device))


def test_a_generator_of_the_cpu_is_used_or_refused(backend, device):
    """A draw on the device that is given a CPU generator follows it or raises, and never ignores it.

    Users of diffusers pass CPU generators to get the same image on every device.
    """

    def check(sample):
        sample(device).cpu()
        try:
            sample(device, generator=torch.Generator()).cpu()
        except Exception:
            sample(device).cpu()
        else:
            assert_governs(torch.Generator(), sample, backend, device)

    check_each(SAMPLERS, check)


def test_a_generator_keeps_its_seed_and_state(device, generator):
    """A generator names its device and seed, resumes from a saved state, and is independent of other generators.

    diffusers reads `generator.device` and takes one for each image, and Accelerate passes states between processes.
    """

    def draw(source=generator):
        return torch.randn(SIZE, device=device, generator=source).cpu().tolist()

    def names_its_device():
        for name in (device, str(device), device.type):
            assert torch.Generator(device=name).device.type == device.type, f"it is not so for {name!r}"

    def remembers_its_seed():
        for seed in (0, 42, 2**63 - 1):
            assert generator.manual_seed(seed) is generator, "manual_seed does not return the generator"
            draw()
            assert generator.initial_seed() == seed, f"the seed {seed} reads as {generator.initial_seed()}"

    def resumes():
        draw()
        state, expected = generator.get_state(), draw()
        assert_on("cpu", state, "the state")
        for target in (generator, torch.Generator(device)):
            target.set_state(state)
            assert draw(target) == expected, "a restored state gives other draws"

    def is_independent():
        other = torch.Generator(device).manual_seed(5)
        generator.manual_seed(5)
        in_turn = [draw(source) for source in (generator, other, generator, other)]
        assert in_turn[::2] == in_turn[1::2], "two generators with one seed disturb each other"

    promises = {"device": names_its_device, "seed": remembers_its_seed, "state": resumes, "two": is_independent}
    check_each(promises, lambda check: check())


@requires("rng_state")
def test_forked_draws_leave_the_sequence_alone(backend, device):
    """After `torch.random.fork_rng`, the device draws what it would have drawn without the draws inside.

    PEFT and diffusers draw in such a block, and activation checkpointing recomputes in one.
    """
    if device.index is not None and not hasattr(backend.module, "get_rng_state"):
        unsupported("the backend's module has no get_rng_state")
    devices = {"devices": []} if device.index is None else {"devices": [device.index], "device_type": device.type}
    backend.manual_seed(1)
    _, expected = (torch.rand(SIZE, device=device).cpu() for _ in range(2))
    backend.manual_seed(1)
    torch.rand(SIZE, device=device).cpu()  # or a state that holds only the seed would do
    with torch.random.fork_rng(**devices):
        backend.manual_seed(2)
        torch.rand(SIZE, device=device).cpu()
    assert torch.equal(torch.rand(SIZE, device=device).cpu(), expected), "the draws inside changed those after"


def test_distributions_sample_and_score_on_the_device(device, oracle):
    """Common distributions draw valid samples on the device, and give them the CPU's log-probability.

    The forecasting models of transformers end in them, and reinforcement learning samples its actions from them.
    """
    kinds = torch.distributions
    distributions = {
        "Normal": lambda p: kinds.Normal(p, p + 1),
        "Uniform": lambda p: kinds.Uniform(p, p + 2),
        "Laplace": lambda p: kinds.Laplace(p, 2.0),
        "Bernoulli": lambda p: kinds.Bernoulli(p),
        "Categorical(probs)": lambda p: kinds.Categorical(p),
        "Categorical(logits)": lambda p: kinds.Categorical(logits=p),
        "Independent": lambda p: kinds.Independent(kinds.Normal(p, 1.0), 1),
    }
    parameters = torch.rand(3, 5) * 0.6 + 0.2

    def check(make):
        sample = make(parameters.to(device)).sample((SIZE,))
        assert_on(device, sample)
        sample = sample.cpu()
        assert make(parameters).support.check(sample).all(), "a sample lies outside the support"
        assert not (sample == sample[0]).all(), "all samples are the same"
        oracle.compare(lambda p, x: make(p).log_prob(x), parameters, sample, depth=3)

    check_each(distributions, check)
