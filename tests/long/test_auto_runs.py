"""From `torchvet run` to `select_device`, on a device with planted costs and on a stand-in for DirectML."""

import json

import pytest
from bench_planted import ADAPTER as PLANTED
from support import STAND_INS, assert_one_clear_message, needs_sim

pytestmark = needs_sim
# Simulated: the MLP is slower than on the CPU at size 2, and faster from size 4.
COSTS = {"TORCHVET_SIM_COSTS": "latency=1e-3,startup=5", "OMP_NUM_THREADS": "1"}
SELECTING = """
import json, sys, torch, torchvet

def linear(width):
    return torch.nn.Linear(width, width), torch.ones(width, width)

def show(choice):
    loaded = [name for name in ("torchvet.sim.install", "torch_directml", "torch_npu") if name in sys.modules]
    print(json.dumps({"backend": choice.backend, "device": str(choice.device), "why": choice.reason, "loaded": loaded}))
"""


def selections(project, *lines, env):
    run = project.python(project.write("program.py", SELECTING, *lines), env=env)
    assert run.status == 0, run.output
    return [json.loads(line) for line in run.output.splitlines() if line.startswith("{")]


@pytest.fixture(scope="module")
def measured(shared_project):
    adapter = shared_project.write("planted.py", PLANTED)
    return shared_project.torchvet(
        "run", "--backend", adapter, "--level=quick", "--workload=mlp", "--budget=1000", "--out=made", env=COSTS
    )


def test_run_checks_times_reports_and_saves_rules(measured):
    assert measured.status == 0, measured.output
    matrix = (measured.folder / "made" / "matrix.md").read_text()
    assert matrix.count("|  | planted |") == 1  # the checks and the times meet in one column
    assert "| Tier: training | earned |" in matrix
    assert "| mlp training, float32, size 2 |" in matrix
    assert "mlp training, float32: faster than the CPU from size 4 on" in measured.output
    assert "where select_device looks by default" in measured.output


def test_the_bench_finds_the_planted_crossover_and_start(measured):
    records = measured.records("bench", "made/bench.jsonl")
    assert [record["verdict"] for record in records] == ["slower", "slower", "faster", "faster"]
    last = records[-1]
    assert last["stopped"] == "faster"
    assert last["cold_start"] > 5
    assert last["payback_steps"] == pytest.approx(last["cold_start"] / (last["cpu_times"][0] - 1 / last["rate"]), abs=2)


def test_auto_follows_the_saved_rules_and_loads_only_what_it_takes(shared_project, measured):
    small, large, unknown = selections(
        shared_project,
        "show(torchvet.select_device('auto', *linear(8)))",
        "show(torchvet.select_device('auto', *linear(512)))",
        "show(torchvet.select_device())",
        env=COSTS,
    )
    assert (small["device"], small["loaded"]) == ("cpu", [])
    assert "planted is slower than the CPU" in small["why"]
    assert (large["backend"], large["device"], unknown["backend"]) == ("planted", "sim:0", "planted")


def test_a_measured_model_is_remembered(shared_project, measured):
    first, second = selections(
        shared_project,
        "show(torchvet.select_device('auto', *linear(200), measure=True))",
        "show(torchvet.select_device('auto', *linear(200)))",
        env=COSTS,
    )
    assert "was measured with this model (faster" in first["why"]
    assert "was measured earlier with this model (faster" in second["why"]


def test_the_shell_selects_too(shared_project, measured):
    def select(size):
        run = shared_project.torchvet("select", "--workload=cnn", f"--size={size}", "--json", env=COSTS)
        return json.loads(run.output)

    assert [select(size)["device"] for size in (1, 32)] == ["cpu", "sim:0"]


def test_directml_is_the_best_gpu_but_never_auto_unmeasured(project):
    project.write("torch_npu.py", "import os; os.abort()")
    auto, gpu = selections(
        project, "show(torchvet.select_device())", "show(torchvet.select_device('gpu'))", env=STAND_INS
    )
    assert (auto["backend"], auto["loaded"], "unmeasured" in auto["why"]) == ("cpu", [], True)
    assert gpu["device"] == "privateuseone:1"
    assert "torch_npu" not in gpu["loaded"]


def test_discovery_is_cached(project):
    adapter = project.adapter("def load(self): open('loads', 'a').write('x')")
    counts = []
    for _ in range(2):
        assert project.torchvet("select", adapter).output.startswith("acme\n")
        counts.append(len((project.folder / "loads").read_text()))
    assert counts[0] == counts[1] > 0


def test_a_damaged_rules_file_is_named(project):
    assert_one_clear_message(project.torchvet("select", "--rules", project.write("r.json", "{")), "r.json", "not JSON")
