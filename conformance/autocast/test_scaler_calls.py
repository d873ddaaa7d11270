"""Random sequences of scaler calls over two optimizers, against a model of what they should do."""

from functools import partial

import numpy
import pytest
import torch
from hypothesis import strategies
from hypothesis.stateful import RuleBasedStateMachine, rule
from torch import nn

from torchvet.checks import requires
from torchvet.testing.optimizer_model import (
    IMPLEMENTATIONS,
    OPTIONS,
    Weight,
    as_tensor,
    eighths,
    require_implementation,
)
from torchvet.testing.strategies import explore

KIND, RATE, SHAPES = "AdamW", 0.125, [(6, 5), (33,)]
SCALER = {"init_scale": 256.0, "growth_factor": 2.0, "backoff_factor": 0.25, "growth_interval": 2}
an_optimizer = strategies.integers(0, 1)
an_overflow = strategies.sampled_from([None, None, None, numpy.inf, -numpy.inf, numpy.nan])


class Learner:
    """An optimizer, its model, and how far it is in the current round."""

    def __init__(self, device, random, implementation):
        self.weights = [Weight(eighths(random, shape)) for shape in SHAPES]
        self.parameters = [nn.Parameter(as_tensor(weight.value).to(device)) for weight in self.weights]
        self.optimizer = torch.optim.AdamW(self.parameters, RATE, **OPTIONS[KIND], **IMPLEMENTATIONS[implementation])
        self.stage = "idle"

    def overflows(self):
        return not all(numpy.isfinite(weight.gradient).all() for weight in self.weights)


class Scaling(RuleBasedStateMachine):
    """A call first makes those that must come before it. The model's gradients are free of the scale."""

    def __init__(self, backend, oracle, implementation):
        super().__init__()
        self.backend, self.device, self.oracle = backend, backend.device(backend.index), oracle
        self.random = numpy.random.default_rng(0)
        self.learners = [Learner(self.device, self.random, implementation) for _ in range(2)]
        self.scaler = backend.grad_scaler()(**SCALER)
        self.scale, self.clean_rounds = SCALER["init_scale"], 0

    @rule(which=an_optimizer, overflow=an_overflow, place=strategies.integers(0, 59))
    def backward(self, which, overflow=None, place=0):
        learner = self.learners[which]
        if learner.stage in ("unscaled", "stepped"):
            self.update()
        slopes = [eighths(self.random, shape) for shape in SHAPES]
        if overflow is not None:
            slopes[place % 2].flat[place // 2] = overflow
        pairs = zip(learner.parameters, slopes, strict=True)
        self.scaler.scale(sum((one * as_tensor(slope).to(self.device)).sum() for one, slope in pairs)).backward()
        with numpy.errstate(invalid="ignore"):
            for weight, slope in zip(learner.weights, slopes, strict=True):
                weight.accumulate(slope)
        learner.stage = "scaled"

    @rule(which=an_optimizer)
    def unscale(self, which):
        learner = self.learners[which]
        if learner.stage != "scaled":
            self.backward(which)
        self.scaler.unscale_(learner.optimizer)
        learner.stage = "unscaled"
        if not learner.overflows():
            expected = [as_tensor(weight.gradient) for weight in learner.weights]
            self.oracle.assert_close([one.grad for one in learner.parameters], expected, "the unscaled gradients")

    @rule(which=an_optimizer)
    def step(self, which):
        learner = self.learners[which]
        if learner.stage in ("idle", "stepped"):
            self.backward(which)
        self.scaler.step(learner.optimizer)
        learner.stage = "stepped"
        for weight in () if learner.overflows() else learner.weights:
            weight.step(KIND, RATE, OPTIONS[KIND])

    @rule(which=an_optimizer, overflow=an_overflow)
    def train(self, which, overflow):
        self.backward(which, overflow)
        self.update()

    @rule(new_scale=strategies.sampled_from([None, None, 64.0]), set_to_none=strategies.booleans())
    def update(self, new_scale=None, set_to_none=False):
        if all(learner.stage == "idle" for learner in self.learners):
            self.backward(0)
        for which, learner in enumerate(self.learners):
            if learner.stage in ("scaled", "unscaled"):
                self.step(which)
        self.scaler.update(new_scale)
        if new_scale:
            self.scale = new_scale
        elif any(learner.stage == "stepped" and learner.overflows() for learner in self.learners):
            self.scale, self.clean_rounds = self.scale * SCALER["backoff_factor"], 0
        else:
            self.clean_rounds = (self.clean_rounds + 1) % SCALER["growth_interval"]
            self.scale *= 1 if self.clean_rounds else SCALER["growth_factor"]
        for learner in self.learners:
            learner.optimizer.zero_grad(set_to_none)
            learner.stage = "idle"
            for weight in learner.weights:
                weight.zero_grad(set_to_none)

    @rule()
    def resume_from_state_dict(self):
        if any(learner.stage != "idle" for learner in self.learners):
            self.update()
        state, self.scaler = self.scaler.state_dict(), self.backend.grad_scaler()()
        self.scaler.load_state_dict(state)

    @rule()
    def look(self):
        assert self.scaler.get_scale() == self.scale, f"the scale is {self.scaler.get_scale()}, not {self.scale}"
        expected = [[as_tensor(weight.value) for weight in learner.weights] for learner in self.learners]
        self.oracle.assert_close([learner.parameters for learner in self.learners], expected, "the weights", depth=20)

    def teardown(self):
        self.update()
        self.look()


@requires("grad_scaler")
@pytest.mark.parametrize("implementation", ["foreach", "fused"])
def test_any_sequence_of_scaler_calls_is_right(backend, device, oracle, implementation):
    """Whatever the order of overflows, unscaling, steps, updates and checkpoints, scale and weights are right."""
    require_implementation(device, KIND, implementation)
    explore(partial(Scaling, backend, oracle, implementation), sequences=15, steps=15)
