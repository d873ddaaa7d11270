"""A training loop as a user would time it, with none of the bench's code."""

import copy
import time
from collections.abc import Callable

import torch

from torchvet import Workload

_WARM_UP = 3


def seconds_a_step(job: Workload, device: torch.device, *, seconds: float, end_step: Callable[[], object]) -> float:
    """Over at least `seconds`. Each step moves its batch and reads its loss back."""
    assert job.optimizer
    model = copy.deepcopy(job.model).to(device)
    optimizer = job.optimizer(model.parameters())
    [batch] = job.train_data

    def step() -> None:
        optimizer.zero_grad()
        loss = job.loss(model, tuple(part.to(device) for part in batch))
        loss.backward()
        optimizer.step()
        end_step()
        loss.item()

    for _ in range(_WARM_UP):
        step()
    began, steps = time.perf_counter(), 0
    while steps < 2 or time.perf_counter() - began < seconds:
        step()
        steps += 1
    return (time.perf_counter() - began) / steps
