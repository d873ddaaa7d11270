"""What checks that measure share: a quiet process, a stopwatch, and limits for a stall."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from torchvet.worker.link import tick

# A loaded machine may hold a process up for nearly this long, however short the user's timeout.
_SHORTEST_STALL = 3.0


@contextmanager
def undisturbed() -> Iterator[None]:
    """Keep what came before a check, and the machine's load, out of its measurements.

    The collector leaves older objects alone: their tensors are not freed halfway, and collecting is cheap.
    The CPU computes on one thread, since a pool that waits for a busy core makes small steps 20 times slower.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        torch.set_num_threads(threads)


def seconds(work: Callable[..., object], *arguments: object) -> float:
    """The wall time of a call, which counts as progress."""
    began = time.perf_counter()
    work(*arguments)
    took = time.perf_counter() - began
    tick()
    return took


def stall_limit(allowance: float, share: float) -> float:
    return max(_SHORTEST_STALL, allowance * share)
