"""Long loops, and waits that must return."""

import statistics
import threading
import time

import pytest
import torch

from torchvet.checks import level, tick
from torchvet.testing.timing import seconds, stall_limit, undisturbed
from torchvet.workloads.models import CLASSES, training_step

WARM_UP = 5


@pytest.fixture(autouse=True)
def quiet():
    with undisturbed():
        yield


def trainer(device):
    net = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Tanh(), torch.nn.Linear(16, CLASSES)).to(device)
    optimizer = torch.optim.SGD(net.parameters(), 0.01, momentum=0.9)
    return lambda: training_step(net, optimizer, torch.randn(4, 16), torch.randint(CLASSES, (4,)))


def warm_timer(backend, device):
    train = trainer(device)

    def time_a_step():
        return seconds(lambda: backend.synchronize(train()))

    for _ in range(WARM_UP):
        time_a_step()
    return time_a_step


@pytest.mark.parametrize("steps", [1100, pytest.param(20_000, marks=level("full"))], ids=["short", "long"])
def test_no_step_of_a_warm_loop_stalls(backend, device, allowance, measured, steps):
    """No step of a warm training loop stalls for many seconds, and steps do not stall for one second time and again."""
    time_a_step = warm_timer(backend, device)
    usual = statistics.median(time_a_step() for _ in range(9))
    once, often = stall_limit(allowance, 1 / 30) + 50 * usual, 0.75 + 50 * usual
    deadline, longest, stalls = time.monotonic() + 2 * allowance, 0.0, []
    for number in range(steps):
        took = time_a_step()
        assert took < once, f"step {number} took {took:.1f} s, where {usual:.4f} s is usual"
        if took > often:
            stalls.append(number)
        # A loaded machine may hold any process up now and then.
        assert len(stalls) < 3 + number // 2000, f"steps {stalls} each took over {often:.1f} s; {usual:.4f} s is usual"
        longest = max(longest, took)
        if time.monotonic() > deadline:
            break
    measured.update({"steps": number + 1, "usual step, seconds": usual, "longest step, seconds": longest})


def test_steps_do_not_get_slower(backend, device, measured):
    """After hundreds of steps, a training step is about as fast as at the start."""
    time_a_step, control = warm_timer(backend, device), trainer(torch.device("cpu"))

    def fastest():
        """Load only adds time. A step on the CPU, timed in turn, shows if the whole machine has slowed."""
        return map(min, zip(*[(time_a_step(), seconds(control)) for _ in range(30)], strict=True))

    early, early_control = fastest()
    for _ in range(400):
        time_a_step()
    for _ in range(3):
        late, late_control = fastest()
        if late < 3 * early * max(1.0, late_control / early_control) + 0.002:
            measured["late over early"] = round(late / early, 2)
            return
    pytest.fail(f"a step took {early * 1000:.1f} ms at the start, and {late * 1000:.1f} ms some 500 steps later")


@level("quick")
def test_synchronize_returns_at_once_when_idle(backend, device, measured):
    """With nothing queued, synchronize returns within a tenth of a second."""
    result = torch.ones(8).to(device) + 1
    seconds(backend.synchronize, result)
    measured["seconds"] = took = statistics.median(seconds(backend.synchronize) for _ in range(9))
    assert took < 0.1, f"with nothing to wait for, synchronize takes {took:.2f} s"


def test_a_deep_queue_drains(backend, device, allowance):
    """Thousands of operators can be queued with no wait in between, and then synchronize returns."""
    total, one = torch.zeros(64).to(device), torch.ones(64).to(device)
    backend.synchronize(total + one)

    def work():
        for _ in range(2500):
            total.add_(one)
        backend.synchronize(total)

    took, limit = seconds(work), stall_limit(allowance, 1 / 3)
    assert took < limit, f"2500 small additions took {took:.1f} s, and {limit:g} s are allowed"
    assert total.cpu().tolist() == [2500] * 64, f"2500 additions of 1 gave {total[0].item()}"


def test_a_backward_hook_may_wait_for_the_device(device):
    """Reading a gradient back inside a backward hook, which may run on the engine's own thread, does not deadlock."""
    weight, seen = torch.ones(8).to(device).requires_grad_(), []
    for _ in range(10):
        hidden = weight * 2
        hidden.register_hook(lambda gradient: seen.append(gradient.sum().item()))
        (hidden * 3).sum().backward()
        tick()
    assert seen == [24] * 10, f"the hook saw {seen}"


def test_threads_may_wait_for_the_device_at_once(device):
    """Threads that each upload, compute and read back at the same time all finish."""
    totals, errors = [], []

    def work():
        try:
            ones = torch.ones(64, 64)
            totals.append(sum((ones.to(device) + 1).cpu()[0, 0].item() for _ in range(50)))
        except Exception as error:
            errors.append(error)

    seconds(work)
    threads = [threading.Thread(target=work, daemon=True) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()  # a deadlock is left to the supervisor, which also replaces the stuck process
    if errors:
        raise errors[0]
    assert totals == [100] * 4, f"the threads' totals are {totals}"
