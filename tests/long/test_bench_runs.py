"""`torchvet bench` and `torchvet run`. No test judges a time, except by a clock or a delay that it planted."""

import json

import pytest
from support import FREEZE, assert_one_clear_message, needs_sim

from torchvet.analysis.speedup import PROCESSES, ROUNDS

JOB = """
import torch, torchvet

class Graph:
    def __init__(self, nodes):
        self.nodes = nodes

def loss(model, batch):
    return model(batch["graph"].nodes).square().mean()

def build(size):
    model = torch.nn.Sequential(torch.nn.Linear(8, 8 * size), torch.nn.Dropout(), torch.nn.ReLU())
    return torchvet.Workload(model, [{"graph": Graph(torch.randn(4, 8))}], loss)
"""
SLOW_LAZY = """
import time, torch._lazy.ts_backend, torchvet

class Slow(torchvet.Backend):
    name = "slow"
    device_type = "lazy"
    module = None

    def load(self):
        torch._lazy.ts_backend.init()

    def synchronize(self, *outputs):
        torch._lazy.mark_step(wait=True)
        time.sleep(0.05)
"""
HOOK = "torchvet.to_device.register(Graph, lambda batch, device: Graph(batch.nodes.to(device)))"


def bench(project, *arguments, **options):
    run = project.torchvet("bench", "--out=out.jsonl", *arguments, **options)
    return run, run.records("bench")


def test_every_kind_of_workload_is_checked_and_timed(project):
    # Not the LSTM: under autocast, torch cannot run it on a CPU that has only AVX2.
    names = ["cnn", "transformer", "dataloader", "matmul", "bandwidth", "latency", "upload", "download"]
    options = [f"--workload={name}" for name in names]
    run, records = bench(project, "--backend=cpu", "--sizes=1", "--mode=inference", "--precision=autocast", *options)
    assert run.status == 0, run.output
    assert [record["workload"] for record in records] == names
    assert {len(record[side]) for record in records for side in ("cpu_times", "device_times")} == {PROCESSES * ROUNDS}
    assert [record["device_dtype"] for record in records] == ["bfloat16"] * 4 + ["float32"] * 4
    assert [record["unit"] for record in records[3:]] == ["FLOP", "B", "operators", "B", "B"]
    assert "process 3 of 3: dataloader inference, autocast" in run.output


def test_a_lazy_device_is_waited_for_and_a_spent_budget_is_named(project):
    adapter = project.write("slow.py", SLOW_LAZY)
    run, [record] = bench(project, "--backend", adapter, "--workload=mlp", "--budget=0.1")
    assert min(record["device_times"]) >= 0.05
    assert (record["stopped"], run.status) == ("budget", 0)
    assert "Stopped: the next size would break the time budget." in run.output


@needs_sim
@pytest.mark.parametrize("fault", ["gradients-are-one-percent-off", "updates-go-to-a-copy"])
def test_a_wrong_answer_is_never_fast(project, fault):
    run, [record] = bench(project, "--backend=sim", "--workload=mlp", env={"TORCHVET_SIM_FAULT": fault})
    assert (record["verdict"], record["reproduced"], record["speedup"], run.status) == ("wrong", True, None, 1)


def test_a_crash_costs_one_ladder(project):
    adapter = project.adapter("def synchronize(self, *outputs): len(outputs) > 1 and segfault()")
    run, records = bench(project, "--backend", adapter, "--workload=mlp", "--workload=latency", "--sizes=1")
    assert [(record["failure"], record["reproduced"]) for record in records] == [("crash", True), (None, None)]
    assert "in synchronize" in records[0]["message"]
    assert run.status == 1


@needs_sim
def test_the_users_workload_climbs_until_the_device_is_full(project):
    project.write("job.py", JOB, HOOK)
    run, records = bench(project, "--backend=sim", "--workload=job.py:build", f"--sizes=1,{2**21},{2**22}")
    assert [(record["size"], record["failure"], record["stopped"]) for record in records] == [
        (1, None, None),
        (2**21, "memory", "memory"),
    ]
    assert records[0]["peak_memory"] > 0
    assert run.status == 0, run.output


@needs_sim
def test_a_batch_that_cannot_move_gets_advice(project):
    project.write("job.py", JOB)
    run, [record] = bench(project, "--backend=sim", "--workload=job.py:build", "--sizes=1")
    assert (record["verdict"], run.status) == ("failed", 1)
    assert "torchvet.to_device.register" in record["message"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("raise ValueError('no data here')", ["ValueError: no data here", "line"]),
        ("return torchvet.Workload(torch.nn.Linear(1, 1), [], print)", ["train_data yields no batches"]),
        ("segfault()", ["crash on the CPU"]),
    ],
    ids=["raises", "no batches", "crashes"],
)
def test_a_broken_workload_ends_the_run_before_any_work(project, body, words):
    project.write("job.py", "import torch, torchvet", FREEZE, f"def build(): {body}")
    run = project.torchvet("bench", "--backend=cpu", "--workload=job.py:build", "--out=out.jsonl")
    assert_one_clear_message(run, "job.py:build", *words)
    assert not (project.folder / "out.jsonl").exists()


@pytest.mark.parametrize(
    ("option", "words"),
    [("--sizes=1,big", "'1,big'"), ("--workload=mpl", "Did you mean mlp?"), ("--workload=no.py:build", "no.py")],
)
def test_bad_options_are_named(project, option, words):
    assert_one_clear_message(project.torchvet("bench", "--backend=cpu", option), words)


def test_pytest_benchmark_saves_and_compares_the_benchs_rounds(project):
    adapter = project.adapter("def synchronize(self, *outputs): __import__('time').sleep(DELAY)")
    source = (project.folder / adapter).read_text()
    options = ("--benchmark-only", "--vet-workload=latency")

    project.write(adapter, source.replace("DELAY", "0.01"))
    run = project.vet(adapter, *options, "--benchmark-json=times.json", "--benchmark-autosave")
    assert run.status == 0, run.output
    [record] = run.records("bench")
    device, cpu = json.loads((project.folder / "times.json").read_text())["benchmarks"]
    assert device["name"] == "speed[acme-latency-primitive-float32-1-device]"
    assert device["stats"]["data"] == pytest.approx(record["device_times"])
    assert cpu["stats"]["data"] == pytest.approx(record["cpu_times"])
    assert device["extra_info"]["verdict"] == record["verdict"]

    project.write(adapter, source.replace("DELAY", "0.2"))
    run = project.vet(adapter, *options, "-k", "device", "--benchmark-compare", "--benchmark-compare-fail=min:99%")
    assert "Performance has regressed" in run.output
    assert run.status != 0


def test_a_conformance_run_holds_no_benchmarks(project):
    run = project.pytest("--backend=cpu", "--collect-only", "-q")
    assert run.status == 0
    assert "speed[" not in run.output
