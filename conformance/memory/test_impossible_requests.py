"""Requests for a pebibyte. No device has that much and no host can address it, so they are safe to try anywhere."""

import os
import sys
import threading
from contextlib import contextmanager, suppress

import psutil
import pytest
import torch

from torchvet.checks import unsupported
from torchvet.errors import one_line
from torchvet.memory.gauges import memory_of
from torchvet.testing.memory import MB, quiet_memory
from torchvet.testing.samples import numbered
from torchvet.testing.subcases import check_each
from torchvet.workloads.models import MODELS, loss_and_gradients

# The result has this many rows, and one more column. Only the result is large: no step on the way to it is.
# A size that is cut to 32 bits comes to 64 MiB, which a device grants, so that such a defect shows.
ROWS = 2**24
MOST_GROWTH = 2048 * MB


def resized(rows, kept):
    return kept.clone().resize_(rows, rows + 1)


def column(rows, kept):
    return torch.ones(rows, 1, device=kept.device)


REQUESTS = {
    "factory": {
        "empty": lambda rows, kept: torch.empty(rows, rows + 1, device=kept.device),
        "zeros": lambda rows, kept: torch.zeros(rows, rows + 1, device=kept.device),
        "new_full": lambda rows, kept: kept.new_full((rows, rows + 1), 2.0),
    },
    "result": {
        "a broadcast sum": lambda rows, kept: column(rows, kept) + column(rows + 1, kept).view(1, -1),
        "a product": lambda rows, kept: column(rows, kept) @ column(rows + 1, kept).view(1, -1),
    },
    "resize": {"resize_": resized},
}


@contextmanager
def bounded_growth():
    """End the process if the backend starts to gather the request piece by piece, which would fill the machine."""
    process, done = psutil.Process(), threading.Event()
    most = memory_of(process) + MOST_GROWTH

    def watch():
        while not done.wait(0.02):
            if memory_of(process) > most:
                print(f"An impossible request has taken over {MOST_GROWTH // MB} MiB.", file=sys.stderr, flush=True)
                os.abort()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


@pytest.mark.parametrize("way", REQUESTS)
def test_an_impossible_request_raises_and_does_no_harm(backend, device, oracle, way):
    """A request for more memory than any device has raises, earlier tensors keep their values, and training goes on."""
    values = numbered(64, 65)
    kept = values.to(device) + 1

    def complete(request, rows):
        """Some devices take memory only when a tensor is computed or read."""
        result = request(rows, kept)
        backend.synchronize(result)
        result[-1, -1].item()
        return result.shape

    def check(request):
        try:
            complete(request, 100)
        except Exception as error:  # the error for the large one would then say nothing
            unsupported(f"blocked, since a small request of this kind raises: {one_line(error)}")
        queued = kept * 2
        try:
            with bounded_growth():
                shape = complete(request, ROWS)
        except (RuntimeError, MemoryError):
            pass
        else:
            raise AssertionError(f"a request for 1 PiB gave a tensor of shape {tuple(shape)}, and no error")
        with suppress(RuntimeError, MemoryError):  # a device that builds graphs reports it again at the next wait
            backend.synchronize()
        memory.settle()
        oracle.assert_equal([kept, queued], [values + 1, (values + 1) * 2], "an earlier tensor")

    with quiet_memory(backend) as memory:
        check_each(REQUESTS[way], check)
    model = MODELS["mlp"]
    oracle.compare(loss_and_gradients, model.build(), *model.batch(), uses=model.uses, depth=model.depth)
