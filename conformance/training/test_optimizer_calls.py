"""Random sequences of optimizer calls, against a model of what they should do."""

import copy
from functools import partial

import numpy
import pytest
import torch
from hypothesis import strategies
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule
from torch import nn
from torch.utils._pytree import tree_map_only

from torchvet.testing.optimizer_model import (
    IMPLEMENTATIONS,
    OPTIONS,
    Weight,
    as_tensor,
    eighths,
    require_implementation,
)
from torchvet.testing.strategies import explore

# The first group, and those that may be added. Equal shapes let a mix-up between two parameters go through.
GROUPS = [[(6, 5), (33,), (33,)], [(6, 5), (1,)], [(2, 3, 4)]]
# Parameters that take no part in a backward pass, as in a branch that is skipped.
some_unused = strategies.sets(strategies.integers(0, 5), max_size=2)
a_rate = strategies.sampled_from([0.25, 0.0625, 0.0])


class Training(RuleBasedStateMachine):
    """Only `look` reads from the device, so that the work of the other calls can queue up."""

    def __init__(self, backend, oracle, kind, implementation):
        super().__init__()
        self.backend, self.device, self.oracle, self.kind = backend, backend.device(backend.index), oracle, kind
        self.options = OPTIONS[kind] | IMPLEMENTATIONS[implementation]
        if kind == "SGD" and implementation == "fused":
            self.options["momentum"] = 0  # torch cannot start the momentum of some parameters later than the rest
        self.random = numpy.random.default_rng(0)
        self.weights, self.parameters, self.rates, self.saved = [], [], [], None
        self.optimizer = self.build([self.new_group(0.125)])

    def build(self, groups):
        return getattr(torch.optim, self.kind)(groups, lr=1.0, **self.options)

    def new_group(self, lr):
        weights = [Weight(eighths(self.random, shape)) for shape in GROUPS[len(self.rates)]]
        parameters = [nn.Parameter(as_tensor(weight.value).to(self.device)) for weight in weights]
        self.weights += [(len(self.rates), weight) for weight in weights]
        self.parameters += parameters
        self.rates.append(lr)
        return {"params": parameters, "lr": lr}

    def pairs(self):
        return zip(self.parameters, (weight for _, weight in self.weights), strict=True)

    @rule(unused=some_unused)
    def backward(self, unused):
        loss = 0
        for number, (parameter, weight) in enumerate(self.pairs()):
            if number not in unused:
                slope = eighths(self.random, weight.value.shape)
                loss = loss + (parameter * as_tensor(slope).to(self.device)).sum()
                weight.accumulate(slope)
        loss.backward()

    @rule()
    def step(self):
        self.optimizer.step()
        self.backend.end_step()
        for group, weight in self.weights:
            weight.step(self.kind, self.rates[group], self.options)

    @rule(set_to_none=strategies.booleans())
    def zero_grad(self, set_to_none):
        self.optimizer.zero_grad(set_to_none)
        for _, weight in self.weights:
            weight.zero_grad(set_to_none)

    @rule(unused=some_unused, set_to_none=strategies.booleans())
    def train(self, unused, set_to_none):
        self.backward(unused)
        self.step()
        self.zero_grad(set_to_none)

    @rule(group=strategies.integers(0, len(GROUPS) - 1), lr=a_rate)
    def set_lr(self, group, lr):
        group %= len(self.rates)
        self.optimizer.param_groups[group]["lr"] = self.rates[group] = lr

    @precondition(lambda self: len(self.rates) < len(GROUPS))
    @rule(lr=a_rate)
    def add_param_group(self, lr):
        self.optimizer.add_param_group(self.new_group(lr))
        self.saved = None

    @rule(on_cpu=strategies.booleans())
    def save(self, on_cpu):
        def copied(tensor):
            return tensor.detach().to("cpu", copy=True) if on_cpu else tensor.detach().clone()

        checkpoint = tree_map_only(torch.Tensor, copied, (self.parameters, self.optimizer.state_dict()))
        self.saved = checkpoint, copy.deepcopy((self.weights, self.rates))

    @rule(into_a_new_optimizer=strategies.booleans())
    def load(self, into_a_new_optimizer):
        if self.saved is None:
            self.save(on_cpu=True)
        (values, state), (self.weights, self.rates) = self.saved
        self.saved = None  # the optimizer takes its tensors over
        if into_a_new_optimizer:
            self.optimizer = self.build([{"params": group["params"]} for group in self.optimizer.param_groups])
        self.optimizer.load_state_dict(state)
        with torch.no_grad():
            for parameter, value in zip(self.parameters, values, strict=True):
                parameter.copy_(value)
        self.zero_grad(set_to_none=True)

    @rule(on_cpu=strategies.booleans(), into_a_new_optimizer=strategies.booleans())
    def roll_back(self, on_cpu, into_a_new_optimizer):
        self.save(on_cpu)
        self.train(unused=set(), set_to_none=True)
        self.load(into_a_new_optimizer)

    @rule()
    def look(self):
        self.backend.synchronize()
        seen, expected = {}, {}
        for number, (parameter, weight) in enumerate(self.pairs()):
            state = self.optimizer.state.get(parameter, {})
            seen[number] = {"value": parameter, "gradient": parameter.grad, **state}
            wanted = {"value": weight.value, "gradient": weight.gradient, **weight.state}
            wanted["step"] = weight.steps if "exp_avg" in wanted else None
            expected[number] = {name: as_tensor(part) for name, part in wanted.items() if part is not None}
        # Terms of size one may cancel, so an offset keeps the scale of a single element from vanishing.
        seen, expected = tree_map_only(torch.Tensor, lambda part: part.detach().cpu() + 4, (seen, expected))
        self.oracle.assert_close(seen, expected, f"under {self.kind}, parameter", depth=4)

    def teardown(self):
        self.train(unused=set(), set_to_none=False)
        self.look()


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_any_sequence_of_optimizer_calls_is_right(backend, device, oracle, implementation):
    """Steps, missing gradients, new groups, new rates and checkpoints, in any order, give the right weights."""
    for kind in OPTIONS:
        require_implementation(device, kind, implementation)
        explore(partial(Training, backend, oracle, kind, implementation), sequences=10, steps=20)
