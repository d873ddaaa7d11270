"""Loops of training and inference. Host and device get separate verdicts; the host's covers handles and threads."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from torchvet.checks import level, requires
from torchvet.testing.memory import assert_no_leak, on_each_side
from torchvet.workloads.models import CLASSES, MODELS, mlp, training_step

pytestmark = on_each_side


def trainer(device, model):
    net = model.build().to(device)
    optimizer = torch.optim.SGD(net.parameters(), 0.01, momentum=0.9)
    return lambda _: [training_step(net, optimizer, *model.batch(4))]


@pytest.mark.parametrize("name", MODELS)
def test_training_does_not_leak(backend, device, measured, side, name):
    """Memory, handles and threads level off in a training loop with a new batch at each step."""
    # The cheapest model runs longest: a leak of 4 KB a step takes 512 steps to fill one of the allocator's pages.
    window = 600 if name == "mlp" else 100
    assert_no_leak(backend, side, trainer(device, MODELS[name]), measured, window=window)


def test_training_with_validation_does_not_leak(backend, device, measured, side):
    """Nothing leaks with Adam, dropout, clipping, a schedule, uneven batches, logging and validation in between."""
    net = nn.Sequential(nn.Linear(32, 32), nn.Dropout(0.1), nn.ReLU(), nn.Linear(32, CLASSES)).to(device)
    # With these betas the bias corrections soon stop changing, and a graph device stops compiling.
    optimizer = torch.optim.AdamW(net.parameters(), betas=(0.1, 0.1))

    def step(number):
        inputs, labels = (part.to(device) for part in MODELS["mlp"].batch((8, 5)[number % 2]))
        optimizer.param_groups[0]["lr"] = (1e-3, 1e-4)[number % 2]
        optimizer.zero_grad(set_to_none=number % 2 == 0)
        loss = functional.cross_entropy(net.train()(inputs), labels)
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
        backend.synchronize(loss)
        loss.item()
        if number % 2:
            with torch.no_grad():
                (net.eval()(inputs).argmax(1) == labels).sum().item()

    assert_no_leak(backend, side, step, measured)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad], ids=lambda m: m.__name__)
def test_inference_does_not_leak(backend, device, measured, side, mode):
    """Forward passes that no backward pass follows leak nothing, in any grad mode."""
    nets = {name: MODELS[name].build().to(device).eval() for name in ("mlp", "cnn")}

    def step(number):
        with mode():
            for name, net in nets.items():
                net(MODELS[name].inputs((4, 3)[number % 2]).to(device)).detach().cpu()

    assert_no_leak(backend, side, step, measured)


@requires("autocast")
def test_mixed_precision_does_not_leak(backend, device, measured, side):
    """Training under autocast leaks nothing, with the gradient scaler where there is one."""
    net, scaling = mlp().to(device), backend.grad_scaler()
    optimizer, scaler = torch.optim.SGD(net.parameters(), 0.01), scaling and scaling(init_scale=256.0)

    def step(_):
        inputs, labels = (part.to(device) for part in MODELS["mlp"].batch(4))
        optimizer.zero_grad()
        with torch.autocast(device.type, backend.autocast_dtypes()[0]):
            loss = functional.cross_entropy(net(inputs), labels)
        if scaler:
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        else:
            loss.backward()
            optimizer.step()
        return [loss]

    assert_no_leak(backend, side, step, measured)


@requires("cache_release")
def test_emptying_the_cache_does_not_leak(backend, device, measured, side):
    """A training loop that empties the cache at each step leaks nothing."""
    train = trainer(device, MODELS["mlp"])

    def step(number):
        train(number)
        backend.cache_release()()

    assert_no_leak(backend, side, step, measured)


@level("full")
def test_a_long_run_does_not_leak(backend, device, measured, side):
    """Nothing leaks over thousands of training steps, not even in rare lumps or after a late start."""
    assert_no_leak(backend, side, trainer(device, MODELS["mlp"]), measured, window=3000)
