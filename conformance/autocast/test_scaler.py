"""The gradient scaler's whole cycle: scale, unscale, step or skip, and update."""

import pytest
import torch
from torch import nn

from torchvet.checks import level, may_refuse, requires
from torchvet.testing.samples import mixed_loss
from torchvet.workloads.models import MODELS, gradients, loss_and_gradients, mlp

pytestmark = requires("grad_scaler")

SCALE = 1024.0
NON_FINITE = {"inf": torch.inf, "minus_inf": -torch.inf, "nan": torch.nan}


class Trainee:
    """Parameters that start at zero, under SGD at rate 1, and a loss whose gradients the check dictates."""

    def __init__(self, device, sizes=(5, 7, 3), **options):
        self.device = device
        self.parameters = [nn.Parameter(torch.zeros(size).to(device)) for size in sizes]
        self.optimizer = torch.optim.SGD(self.parameters, 1.0, **options)
        self.slopes = [torch.rand(size) + 0.5 for size in sizes]

    def loss(self, spoil=None):
        """`spoil` is the index of a parameter, the index of an element, and the gradient to put there."""
        slopes = [slope.clone() for slope in self.slopes]
        if spoil:
            slopes[spoil[0]][spoil[1]] = spoil[2]
        return sum((one * slope.to(self.device)).sum() for one, slope in zip(self.parameters, slopes, strict=True))

    def cycle(self, scaler, spoil=None):
        self.optimizer.zero_grad()
        scaler.scale(self.loss(spoil)).backward()
        scaler.step(self.optimizer)
        scaler.update()

    def assert_steps_taken(self, oracle, count, when):
        oracle.assert_close(self.parameters, [-count * slope for slope in self.slopes], f"{when}, the parameters")


OVERFLOW = (1, 2, torch.inf)


@pytest.fixture
def make_scaler(backend):
    return lambda **options: backend.grad_scaler()(**{"init_scale": SCALE, **options})


def assert_scale(scaler, expected, when):
    assert scaler.get_scale() == expected, f"{when}, the scale is {scaler.get_scale()}, not {expected}"


@level("quick")
def test_scaler_scales_gradients_and_steps_without_the_scale(device, oracle, make_scaler):
    """Gradients of a scaled loss are larger by the scale, and the step is the one that unscaled ones give."""
    scaler, trainee = make_scaler(), Trainee(device)
    scaler.scale(trainee.loss()).backward()
    scaled = [SCALE * slope for slope in trainee.slopes]
    oracle.assert_close([one.grad for one in trainee.parameters], scaled, "the scaled gradients")
    scaler.step(trainee.optimizer)
    scaler.update()
    trainee.assert_steps_taken(oracle, 1, "after one step")
    assert_scale(scaler, SCALE, "after one clean step")


@level("quick")
@pytest.mark.parametrize("value", NON_FINITE.values(), ids=NON_FINITE.keys())
def test_non_finite_gradient_skips_the_step_and_lowers_the_scale(device, oracle, make_scaler, value):
    """One non-finite element in any parameter's gradient leaves all parameters alone, and halves the scale."""
    scaler, trainee = make_scaler(), Trainee(device, momentum=0.9)
    for count, place in enumerate([(0, 0), (1, 3), (2, -1)], 1):
        trainee.cycle(scaler, (*place, value))
        when = f"after {value} in gradient {place[0]}"
        trainee.assert_steps_taken(oracle, 0, when)
        assert_scale(scaler, SCALE / 2**count, when)
    # Had the momentum taken in a bad gradient, or the alarm stayed on, it would show now.
    trainee.cycle(scaler)
    trainee.assert_steps_taken(oracle, 1, "after the next clean step")


def test_scaler_looks_at_every_element_of_every_gradient(device, oracle, make_scaler):
    """The scaler finds an infinity at the end of a long gradient or in the last of many, and unscales them all."""
    scaler, trainee = make_scaler(), Trainee(device, sizes=(2**17 + 3, *[2] * 130))
    for parameter in (0, -1):
        trainee.cycle(scaler, (parameter, -1, torch.inf))
    assert_scale(scaler, SCALE / 4, "after two overflows")
    trainee.cycle(scaler)
    trainee.assert_steps_taken(oracle, 1, "after two overflows and a clean step")


def test_large_finite_gradients_are_no_overflow(device, oracle, make_scaler):
    """Scaled float32 gradients count as finite even if they are beyond float16, or their sum is beyond float32."""
    scaler, trainee = make_scaler(), Trainee(device, sizes=(64,))
    trainee.slopes[0] *= 1e38 / SCALE
    scaler.scale(trainee.loss()).backward()
    oracle.assert_close(trainee.parameters[0].grad, SCALE * trainee.slopes[0], "the scaled gradient")
    scaler.step(trainee.optimizer)
    scaler.update()
    assert_scale(scaler, SCALE, "after a finite step")
    trainee.assert_steps_taken(oracle, 1, "after a finite step")


def test_scale_grows_after_each_run_of_clean_steps(device, oracle, make_scaler):
    """The scale grows by its factor after each `growth_interval` clean steps, and an overflow restarts the count."""
    scaler = make_scaler(growth_factor=4.0, backoff_factor=0.125, growth_interval=3)
    trainee = Trainee(device)
    # For each step: whether it overflows, and the scale afterwards as a multiple of the first.
    script = [(0, 1), (0, 1), (0, 4), (0, 4), (0, 4), (0, 16), (0, 16), (0, 16), (1, 2), (0, 2), (0, 2), (0, 8)]
    for step, (overflows, multiple) in enumerate(script, 1):
        trainee.cycle(scaler, OVERFLOW if overflows else None)
        assert_scale(scaler, SCALE * multiple, f"after step {step}")
    trainee.assert_steps_taken(oracle, len(script) - 1, "at the end")


def test_gradients_can_be_unscaled_and_clipped_before_the_step(device, oracle, make_scaler):
    """`unscale_` gives the true gradients, accumulated ones too, and the step then uses them as they are."""
    scaler, trainee = make_scaler(init_scale=1000.0), Trainee(device)  # no power of two, so its inverse is rounded
    for _ in range(2):
        scaler.scale(trainee.loss()).backward()
    oracle.assert_close(trainee.parameters[0].grad, 2000 * trainee.slopes[0], "the scaled gradient")
    scaler.unscale_(trainee.optimizer)
    unscaled = [2 * slope for slope in trainee.slopes]
    oracle.assert_close([one.grad for one in trainee.parameters], unscaled, "the unscaled gradients")
    nn.utils.clip_grad_norm_(trainee.parameters, float(torch.cat(trainee.slopes).norm()) / 2)
    scaler.step(trainee.optimizer)
    scaler.update()
    trainee.assert_steps_taken(oracle, 0.5, "after a clipped step")


def test_each_optimizer_skips_on_its_own(device, oracle, make_scaler):
    """With two optimizers and one scaler, an overflow skips only its own optimizer's step, and halves the scale."""
    scaler, trainees = make_scaler(), [Trainee(device), Trainee(device)]
    for spoiled in trainees:
        for trainee in trainees:
            trainee.optimizer.zero_grad()
            scaler.scale(trainee.loss(OVERFLOW if trainee is spoiled else None)).backward()
            scaler.step(trainee.optimizer)
        scaler.update()
    for trainee in trainees:
        trainee.assert_steps_taken(oracle, 1, "after one overflow and one clean step")
    assert_scale(scaler, SCALE / 4, "after two rounds with an overflow each")


def test_scaler_resumes_from_its_state_dict(device, make_scaler):
    """A scaler that loads another's state has its scale, its settings and its count of clean steps."""
    first, trainee = make_scaler(growth_interval=2), Trainee(device)
    trainee.cycle(first, OVERFLOW)
    trainee.cycle(first)
    second = make_scaler()
    second.load_state_dict(first.state_dict())
    assert_scale(second, SCALE / 2, "after loading")
    trainee.cycle(second)
    assert_scale(second, SCALE, "after the second clean step, the first since loading")


def test_scaler_drives_a_fused_optimizer(device, oracle, make_scaler):
    """A fused optimizer, which unscales and skips in its own kernel, does both when a scaler steps it."""
    with may_refuse("a fused optimizer"):
        trial = Trainee(device, fused=True)
        trial.loss().backward()
        trial.optimizer.step()
    scaler, trainee = make_scaler(), Trainee(device, fused=True)
    trainee.cycle(scaler, OVERFLOW)
    trainee.assert_steps_taken(oracle, 0, "after an overflow")
    trainee.cycle(scaler)
    trainee.assert_steps_taken(oracle, 1, "after the next clean step")


@requires("autocast")
def test_scaler_backs_off_until_float16_gradients_fit(device, oracle, make_scaler):
    """With a scale that overflows a float16 backward pass, steps are skipped until it fits; that one is right."""

    def until_it_fits(net, inputs, labels):
        scaler = make_scaler(init_scale=2.0**30, backoff_factor=2.0**-10)
        optimizer = torch.optim.SGD(net.parameters(), 0.5)
        for expected in (2.0**20, 2.0**10, 2.0**10):
            optimizer.zero_grad()
            loss = mixed_loss(torch.float16, device)(net, inputs, labels)
            # Eight times the loss makes the logits' gradients about as large as the scale.
            scaler.scale(loss * 8).backward()
            scaler.step(optimizer)
            scaler.update()
            assert_scale(scaler, expected, "on the way down from 2^30")
        return {"loss": loss, **{name: gradient / 8 for name, gradient in gradients(net).items()}}

    options = {"uses": "matmul", "depth": 6, "rounded_to": torch.float16}
    oracle.compare(until_it_fits, mlp(), *MODELS["mlp"].batch(), reference=loss_and_gradients, **options)


@requires("autocast")
def test_scaling_rescues_gradients_too_small_for_float16(device, oracle, make_scaler):
    """Gradients that would vanish in a float16 backward pass come out right once scaled and unscaled."""
    tiny = 2.0**-24

    def rescued(net, inputs, labels):
        scaler = make_scaler(init_scale=SCALE / tiny)
        loss = mixed_loss(torch.float16, device)(net, inputs, labels)
        scaler.scale(loss * tiny).backward()
        scaler.unscale_(torch.optim.SGD(net.parameters(), 1.0))
        return {"loss": loss, **{name: gradient / tiny for name, gradient in gradients(net).items()}}

    options = {"uses": "matmul", "depth": 6, "rounded_to": torch.float16}
    oracle.compare(rescued, mlp(), *MODELS["mlp"].batch(), reference=loss_and_gradients, **options)
