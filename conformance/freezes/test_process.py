"""The start and the end of a process."""

import torch
from torch.utils.data import DataLoader

from torchvet.testing.timing import seconds, stall_limit
from torchvet.workloads.models import MODELS, Numbered, training_step


def print_a_tensor(backend):
    return str((torch.ones(2).to(backend.device(backend.index)) + 1).cpu())


def test_the_first_result_comes_promptly(fresh_process, allowance, measured):
    """A new process has its first result from the device within half the timeout, beyond the time to import torch."""
    measured["seconds"] = took = round(seconds(fresh_process, print_a_tensor), 2)
    limit = stall_limit(allowance, 1 / 2)
    if took > limit:
        # An adapter that sets the environment takes two starts.
        limit += 2 * seconds(lambda: fresh_process(print_a_tensor, on_cpu=True))
    assert took <= limit, f"the first result took {took:.1f} s, and {limit:.1f} s are allowed"


def stop_in_the_middle_of_training(backend):
    device, pinning = backend.device(backend.index), backend.pinning()
    net = MODELS["mlp"].build().to(device)
    optimizer = torch.optim.SGD(net.parameters(), 0.01, momentum=0.9)
    batches = iter(DataLoader(Numbered(400), 4, num_workers=1, **(pinning.loader_options if pinning else {})))
    backend.synchronize(training_step(net, optimizer, *next(batches)))
    loss = training_step(net, optimizer, *next(batches))
    # The adapter's class lives as long as a script's globals would.
    type(backend).left_behind = kept = [net, optimizer, batches, loss.to("cpu", non_blocking=True)]
    if streams := backend.streams():
        with streams.use(streams.create(device)):
            kept.append(torch.ones(256, 256, device=device).square())


def test_the_interpreter_exits_with_work_in_flight(fresh_process):
    """A script that ends with live tensors, queued work and a running loader exits by itself, with status 0."""
    fresh_process(stop_in_the_middle_of_training, until_exit=True)
