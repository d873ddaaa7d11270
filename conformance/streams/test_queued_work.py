"""Synchronize, and the order of work on one queue. These need no streams."""

import statistics

import torch

from torchvet.checks import level
from torchvet.testing.races import delay_of
from torchvet.testing.timing import seconds, undisturbed


def test_synchronize_leaves_no_work_behind(backend, measured):
    """Once synchronize has returned on heavy work, reading the result back takes next to no time."""
    with undisturbed():
        delay, shares = delay_of(backend, 0.03), []

        def work():
            results.append(delay())
            backend.synchronize(*results)

        for _ in range(7):
            results = []
            waited = seconds(work)
            first_read = seconds(results[0].cpu)
            bare_read = seconds(results[0].cpu)
            assert results[0].item() == 1, f"the queued work gave {results[0].item()}, not 1"
            shares.append(max(0.0, first_read - 2 * bare_read) / (waited + first_read))
    measured["share left"] = left = round(statistics.median(shares), 3)
    assert left < 0.2, f"{left:.0%} of the work was still to do when synchronize returned"


def test_reading_back_waits_for_queued_work(backend, device):
    """Every blocking way to read a tensor gives the values that the queued work leaves, with no synchronize."""
    readers = {
        "cpu()": lambda x: x.cpu()[-1].item(),
        "item()": lambda x: x[-1].item(),
        "tolist()": lambda x: x[-4:].tolist()[-1],
        "bool()": lambda x: float(bool(x[-1])),
        "copy_()": lambda x: torch.zeros(x.shape).copy_(x)[-1].item(),
        "to() with a cast": lambda x: x.to("cpu", torch.int32)[-1].item(),
        "nonzero()": lambda x: len(x[-4:].nonzero()) / 4,
    }
    if pinning := backend.pinning():
        readers["copy_() to pinned memory"] = lambda x: pinning.pin(torch.zeros(x.shape)).copy_(x)[-1].item()
    with undisturbed():
        delay = delay_of(backend, 0.005)
        for length in (4, 2**19):
            for name, read in readers.items():
                target = torch.zeros(length).to(device)
                seen = read(target.add_(delay()))
                assert seen == 1, f"{name} of {length} elements gave {seen}, not the 1 that was being written"


@level("quick")
def test_writes_in_a_row_keep_their_own_values(device, oracle):
    """Numbers that are written to one element after another, and read only at the end, each land in their place."""

    def compute(assigned, filled, copied):
        for index in range(len(assigned)):
            assigned[index] = index + 2
        for index in range(len(filled)):
            filled[index].fill_(index + 2)
        for index in range(len(copied)):
            copied[index].copy_(torch.tensor(index + 2.0))
        return {"assigned": assigned, "filled": filled, "copied": copied}

    oracle.compare(compute, torch.zeros(24), torch.zeros(24, dtype=torch.int32), torch.zeros(24), exact=True)


@level("quick")
def test_a_long_queue_runs_in_order(oracle):
    """Hundreds of dependent operators, whose temporaries are dropped while still queued, run once each and in order."""

    def compute(x, y):
        for _ in range(100):
            larger = torch.maximum(x, y)
            x.sub_(y)
            x, y = y, larger - x.abs()
            y = y + 1
        return x, y

    oracle.compare(compute, *torch.randint(1000, (2, 4096)).float(), exact=True)
