"""A training loop as a user would time it, with none of the bench's code."""

import copy
import time
from collections.abc import Callable

import torch

from torchvet import Workload

_WARM_UP = 3


def start(job: Workload, device: torch.device, end_step: Callable[[], object]) -> Callable[[float], float]:
    """Warm up. The result times steps for at least so many seconds. Each moves its batch and reads its loss back."""
    assert job.optimizer
    model = copy.deepcopy(job.model).to(device)
    optimizer = job.optimizer(model.parameters())
    [batch] = job.train_data

    def step() -> None:
        optimizer.zero_grad()
        loss = job.loss(model, tuple(one.to(device) for one in batch) if isinstance(batch, tuple) else batch.to(device))
        loss.backward()
        optimizer.step()
        end_step()
        loss.item()

    def seconds_a_step(seconds: float) -> float:
        began, steps = time.perf_counter(), 0
        while not steps or time.perf_counter() - began < seconds:
            step()
            steps += 1
        return (time.perf_counter() - began) / steps

    for _ in range(_WARM_UP):
        step()
    return seconds_a_step
