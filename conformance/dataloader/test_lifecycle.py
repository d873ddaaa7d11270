"""Workers that come and go. Loaders pin their batches where the backend can."""

import gc
import multiprocessing
import sys
import time

import pytest
import torch
from torch.utils.data import DataLoader

from torchvet.checks import tick
from torchvet.testing.datasets import Fatal, upload_all
from torchvet.testing.memory import assert_no_leak, on_each_side
from torchvet.testing.timing import undisturbed
from torchvet.workloads.models import Numbered, mlp, training_step

EPOCH = 8
WORKERS = {
    "no-workers": {},
    "new-workers": {"num_workers": 1},
    "persistent-workers": {"num_workers": 2, "persistent_workers": True, "prefetch_factor": 4},
}


@pytest.fixture
def options(backend):
    pinning = backend.pinning()
    return pinning.loader_options if pinning else {}


def test_an_abandoned_iterator_takes_its_workers_with_it(device, options, allowance):
    """Dropping an iterator in the middle of an epoch ends its workers."""
    with undisturbed():
        before = set(multiprocessing.active_children())
        batches = iter(DataLoader(Numbered(400), 4, num_workers=1, **options))
        upload_all([next(batches), next(batches)], device)
        workers = set(multiprocessing.active_children()) - before
        assert workers, "the loader started no worker"
        del batches
        gc.collect()
    for worker in workers:
        worker.join(allowance / 4)
        assert not worker.is_alive(), f"the worker is still running {allowance / 4:g} s after its iterator was dropped"


def test_a_worker_that_dies_raises_an_error(device, oracle, options):
    """The death of a worker is an error in the loop, not a hang or a short epoch, and the device works afterwards."""
    kept = torch.arange(8.0).to(device)
    try:
        # torch raises this error from a signal handler, so nothing else is done meanwhile.
        count = len(list(DataLoader(Fatal(8), 4, num_workers=1, **options)))
    except (RuntimeError, OSError, EOFError):
        oracle.assert_equal(kept + 1, torch.arange(1.0, 9.0), "a tensor from before")
    else:
        pytest.fail(f"the epoch ended without an error, after {count} of 2 batches")


def test_loaders_can_start_while_others_run(device, oracle, options, allowance):
    """Loaders start and finish, again and again, while another one is prefetching and the device is in use."""
    outer, inner = Numbered(16 * 4, width=4096), Numbered(6)
    # Where workers are spawned, each start costs an import of torch, and there is time for only a few.
    deadline = time.monotonic() + allowance / 12
    for number, batch in enumerate(DataLoader(outer, 4, num_workers=1, prefetch_factor=4, **options)):
        moved = upload_all([batch], device)
        if number < 2 or time.monotonic() < deadline:
            batches = upload_all(DataLoader(inner, 3, num_workers=1, **options), device)
            oracle.assert_equal(batches, inner.batches(3), f"inner loader {number}")
        oracle.assert_equal(moved[0][0][0], outer[4 * number][0], f"outer batch {number}")


@on_each_side
@pytest.mark.parametrize("workers", WORKERS.values(), ids=WORKERS.keys())
def test_memory_is_flat_over_epochs(backend, device, measured, options, side, workers):
    """Memory, handles and threads of the whole process tree level off over epochs of training from a loader."""
    loader = DataLoader(Numbered(EPOCH * 4, width=4096), 4, shuffle=True, **workers, **options)
    net = mlp().to(device)
    optimizer = torch.optim.SGD(net.parameters(), 0.01)

    def epoch(_):
        for inputs, labels in loader:
            moved = inputs.to(device, non_blocking=True)
            backend.synchronize(training_step(net, optimizer, moved[:, :32], labels))
            tick()

    # Where tensors are shared through files, as on macOS, torch keeps a socket open for each worker that it spawned.
    by_files = sys.platform != "win32" and torch.multiprocessing.get_sharing_strategy() == "file_system"
    spawns = multiprocessing.get_start_method() != "fork" and not loader.persistent_workers
    lost = loader.num_workers if by_files and spawns else 0
    assert_no_leak(backend, side, epoch, measured, window=10, limit=90, batches=EPOCH, torch_handles=lost)
