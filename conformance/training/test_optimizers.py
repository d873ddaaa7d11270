"""Optimizers against the CPU's.

Both sides are fed the same gradients, since Adam and its kin blow up any difference in those near zero.
"""

import copy
from functools import partial

import pytest
import torch
from torch import nn, optim

from torchvet.checks import level, may_refuse, tick

STEPS = 3
SHAPES = [(6, 5), (33,)]
OPTIMIZERS = {
    "sgd": (optim.SGD, [{"momentum": 0.9}, {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}]),
    "adam": (optim.Adam, [{}, {"amsgrad": True, "betas": (0.8, 0.5), "eps": 0.1, "weight_decay": 0.1}]),
    "adamw": (optim.AdamW, [{"weight_decay": 0.2}, {"maximize": True}]),
    "rmsprop": (optim.RMSprop, [{}, {"centered": True, "momentum": 0.5, "alpha": 0.9}]),
    "adagrad": (optim.Adagrad, [{"lr_decay": 0.1, "initial_accumulator_value": 0.5}]),
    "adadelta": (optim.Adadelta, [{"eps": 0.1}]),
    "adamax": (optim.Adamax, [{}]),
    "nadam": (optim.NAdam, [{}]),
    "radam": (optim.RAdam, [{}]),
}


def problem(shapes=SHAPES, steps=STEPS):
    """Starting values, and the gradients of each step. These shrink, so that a running maximum matters."""

    def away_from_zero(shape):
        return (torch.rand(shape) + 0.5) * (torch.randint(2, shape) * 2 - 1)

    gradients = [[away_from_zero(shape) * 2 / step for shape in shapes] for step in range(1, steps + 1)]
    return [torch.randn(shape) for shape in shapes], gradients


def feed(optimizer, parameters, gradients):
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = torch.empty_like(parameter).copy_(gradient)
    optimizer.step()


def trainable(values):
    return [nn.Parameter(value.clone()) for value in values]


def outcome(optimizer, parameters, values):
    return {
        "updates": [parameter.detach() - value for parameter, value in zip(parameters, values, strict=True)],
        # Counters are left out: torch keeps them on the CPU or the device as it sees fit.
        "state": [
            {name: part for name, part in optimizer.state[parameter].items() if torch.is_tensor(part) and part.dim()}
            for parameter in parameters
        ],
    }


def optimize(build, values, gradients):
    parameters = trainable(values)
    optimizer = build(parameters, lr=0.25)
    for step in gradients:
        feed(optimizer, parameters, step)
    return outcome(optimizer, parameters, values)


def compare(oracle, names, inputs, **common):
    def each_variant(*inputs):
        return {
            f"{name} {options}": optimize(partial(OPTIMIZERS[name][0], **options, **common), *inputs)
            for name in names
            for options in OPTIMIZERS[name][1]
        }

    oracle.compare(each_variant, *inputs, depth=STEPS, synchronize=True)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[level("quick")] * (name in ("sgd", "adam", "adamw"))) for name in OPTIMIZERS]
)
def test_optimizer_steps_are_right(oracle, name):
    """From the same gradients, an optimizer makes the CPU's updates and keeps the CPU's state."""
    compare(oracle, [name], problem(steps=7 if name == "radam" else STEPS))  # RAdam adapts from its sixth step


@pytest.mark.parametrize("foreach", [False, True], ids=["one_by_one", "foreach"])
def test_optimizer_implementation_is_right(oracle, foreach):
    """The per-tensor and the multi-tensor implementations of the common optimizers are both right."""
    compare(oracle, ["sgd", "adam", "adamw", "rmsprop"], problem(), foreach=foreach)


@pytest.mark.parametrize("name", ["sgd", "adam", "adamw"])
def test_fused_optimizer_is_right(device, oracle, name):
    """Where an optimizer accepts `fused=True`, it makes the CPU's updates and keeps the CPU's state."""
    ones = [torch.ones(4).to(device)]
    with may_refuse(f"fused {name}"):
        optimize(partial(OPTIMIZERS[name][0], fused=True), ones, [ones])
    compare(oracle, [name], problem(), fused=True)


def test_optimizer_reaches_every_element_of_every_parameter(oracle):
    """A step updates all of a long parameter and all of many small ones, which kernels take in batches."""
    inputs = problem([(2**17 + 3,), *[(5,)] * 130], steps=1)
    oracle.compare(partial(optimize, partial(optim.SGD, momentum=0.9, foreach=True)), *inputs, synchronize=True)


def test_optimizer_updates_parameters_that_are_not_contiguous(oracle):
    """Adam updates a transposed parameter, whose state has its strides too."""

    def transposed(values, gradients):
        return optimize(optim.Adam, [value.t() for value in values], [[one.t() for one in step] for step in gradients])

    oracle.compare(transposed, *problem([(6, 5)]), depth=STEPS, synchronize=True)


def test_each_step_uses_the_current_learning_rate_of_its_group(backend, oracle):
    """Parameter groups keep their own learning rates, and follow a schedule from one step to the next."""

    def scheduled(wait, values, gradients):
        parameters = trainable(values)
        optimizer = optim.Adam([{"params": parameters[:1], "lr": 0.5}, {"params": parameters[1:]}], lr=0.2)
        schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        for step in gradients:
            feed(optimizer, parameters, step)
            schedule.step()
            wait()  # so that a device that builds graphs meets the same one again
        return outcome(optimizer, parameters, values)

    inputs = problem([(33,), (33,)], steps=4)
    oracle.compare(partial(scheduled, backend.synchronize), *inputs, reference=partial(scheduled, tick), depth=4)


def test_optimizer_continues_from_state_made_on_the_cpu(oracle):
    """An optimizer that loads the state of one that ran on the CPU takes the step that one would have taken."""
    values, gradients = problem()
    parameters = trainable(values)
    earlier = optim.Adam(parameters, lr=0.25)
    for step in gradients[:-1]:
        feed(earlier, parameters, step)

    def resume(values, step):
        parameters = trainable(values)
        optimizer = optim.Adam(parameters)
        optimizer.load_state_dict(copy.deepcopy(earlier.state_dict()))
        feed(optimizer, parameters, step)
        return outcome(optimizer, parameters, values)

    oracle.compare(resume, values, gradients[-1], synchronize=True)


def test_gradient_clipping_is_right(oracle):
    """Clipping by norm or by value gives the CPU's norm and gradients, and leaves small gradients alone."""
    clips = {
        "norm": partial(nn.utils.clip_grad_norm_, max_norm=1.0),
        "norm, not reached": partial(nn.utils.clip_grad_norm_, max_norm=1000.0),
        "largest element": partial(nn.utils.clip_grad_norm_, max_norm=1.0, norm_type=torch.inf),
        "value": partial(nn.utils.clip_grad_value_, clip_value=0.5),
    }

    def clipped(clip, gradients):
        parameters = trainable(gradients)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient.clone()
        return {"norm": clip(parameters), "gradients": [parameter.grad for parameter in parameters]}

    gradients = [torch.randn(shape) for shape in SHAPES]
    oracle.compare(lambda x: {name: clipped(clip, x) for name, clip in clips.items()}, gradients, synchronize=True)
