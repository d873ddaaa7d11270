"""`torchvet bench` and `torchvet run`. No test judges a time, except against a delay that it planted."""

import math

import pytest

from torchvet.bench.statistics import ROUNDS, Speedup


def test_run_checks_times_and_reports(project):
    run = project.torchvet("run", "--backend=cpu", "--level=quick", "--sizes=1,2", "--out=made")
    assert run.status == 0, run.output
    benches = run.records("bench", "made/bench.jsonl")
    assert [(bench["size"], len(bench["cpu_times"]), len(bench["device_times"])) for bench in benches] == [
        (1, ROUNDS, ROUNDS),
        (2, ROUNDS, ROUNDS),
    ]
    matrix = (project.folder / "made" / "matrix.md").read_text()
    assert matrix.count("|  | cpu |") == 1  # the checks and the times meet in one column
    assert "| Tier: training | earned |" in matrix
    assert "| mlp training, float32, size 2 |" in matrix


def test_the_wait_for_the_device_is_timed(project):
    adapter = project.adapter("def synchronize(self, *outputs): __import__('time').sleep(0.15)")
    run = project.torchvet("bench", "--backend", adapter, "--sizes=1", "--out=out.jsonl")
    [bench] = run.records("bench")
    assert min(bench["device_times"]) >= 0.15
    assert run.status == 0


def test_wrong_and_crashing_devices_get_no_speed(project):
    adapter = project.adapter(
        """
        def manual_seed(self, size):
            import torch
            if size == 2:
                segfault()
            gelu, calls = torch.nn.functional.gelu, []
            # The device computes first.
            torch.nn.functional.gelu = lambda x, **_: gelu(x) * (1.01 if len(calls.append(1) or calls) == 1 else 1)
        """
    )
    run = project.torchvet("bench", "--backend", adapter, "--sizes=1,2", "--out=out.jsonl")
    assert [(bench["verdict"], bench["speedup"]) for bench in run.records("bench")] == [
        ("wrong", None),
        ("failed", None),
    ]
    assert run.status == 1


@pytest.mark.parametrize(
    ("device_times", "verdict"),
    [
        ([0.5, 0.52, 0.48, 0.5, 0.51, 0.49, 0.5], "faster"),
        ([2.0, 2.1, 1.9, 2.0, 2.0, 2.2, 2.0], "slower"),
        ([0.95] * 7, "inconclusive"),
        ([0.1, 2.0, 0.2, 1.5, 0.3, 1.8, 0.2], "inconclusive"),
    ],
    ids=["half the time", "twice the time", "within the margin", "noisy"],
)
def test_a_verdict_needs_the_whole_interval_past_the_margin(device_times, verdict):
    speedup = Speedup.of([1.0] * 7, device_times)
    assert speedup.verdict == verdict
    assert speedup.estimate == pytest.approx(1 / math.prod(device_times) ** (1 / 7))
