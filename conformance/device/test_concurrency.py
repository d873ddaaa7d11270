"""Using the device from other threads and other processes."""

import multiprocessing
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from torchvet.testing.samples import whole_numbers


def test_tensors_pass_between_threads(device, oracle):
    """A new thread can compute on the device with another thread's tensors, and its results outlive it."""
    values = whole_numbers(16, 16)
    mine = values.to(device) + 1
    with ThreadPoolExecutor(1) as thread:
        theirs = thread.submit(lambda: mine @ values.to(device)).result()
    oracle.assert_equal(theirs + mine, (values + 1) @ values + values + 1)


def test_threads_compute_side_by_side(device, oracle):
    """Threads that upload, compute and download at the same time each get their own results."""
    work = whole_numbers(4, 12, 32, 32)
    start = threading.Barrier(len(work))

    def square_each(matrices):
        start.wait()
        return torch.stack([(placed @ placed + 1).cpu() for placed in (one.to(device) for one in matrices)])

    with ThreadPoolExecutor(len(work)) as threads:
        results = list(threads.map(square_each, work))
    oracle.assert_equal(torch.stack(results), work @ work + 1)


def square(backend, rows):
    matrix = torch.tensor(rows).to(backend.device(backend.index))
    return (matrix @ matrix).cpu().tolist()


def test_spawned_process_shares_the_device(device, oracle, fresh_process):
    """A new process can use the device while this one holds tensors there, and leaves them intact."""
    values = whole_numbers(8, 8)
    held = values.to(device)
    oracle.assert_equal(torch.tensor(fresh_process(square, values.tolist())), values @ values)
    oracle.assert_equal(held, values, "this process's tensor")


def test_forked_child_works_or_refuses(device, oracle, allowance):
    """In a forked child the device either gives right results or refuses, and never hangs."""
    if "fork" not in multiprocessing.get_all_start_methods():
        pytest.skip("this system cannot fork")
    # Tiny, since the CPU's own thread pool does not survive a fork.
    values = torch.tensor([1.0, 2.0, 3.0])
    held = values.to(device)
    oracle.assert_equal(held + held, values * 2)
    context = multiprocessing.get_context("fork")
    answers, child_end = context.Pipe(duplex=False)

    def attempt():
        try:
            child_end.send((held + values.to(device)).cpu().tolist())
        except Exception:
            child_end.send("refused")

    deadline = allowance / 8
    child = context.Process(target=attempt)
    with answers, child_end:
        child.start()
        child.join(deadline)
        status = child.exitcode
        child.kill()
        child.join()
        answer = answers.recv() if answers.poll() else None
    assert status is not None, f"the child was still blocked after {deadline:.0f} s"
    # An abort is how some system libraries, such as those of macOS, refuse to run after a fork.
    if status != -signal.SIGABRT:
        assert status == 0, f"the child died with status {status}"
        assert answer in ("refused", [2.0, 4.0, 6.0]), f"the child computed {answer}, not [2.0, 4.0, 6.0]"
    oracle.assert_equal(held + held, values * 2, "the parent's result after the fork")
