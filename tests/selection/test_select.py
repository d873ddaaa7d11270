"""From results, through a rules file, to a choice. The machine's devices are made up."""

import pytest
from machines import CROSSES_AT_8, VERSIONS, check, device, ladder, results, rung, work

from torchvet import BackendUnavailable, TorchvetError
from torchvet.results.records import TimedCall
from torchvet.results.vocabulary import CallWork
from torchvet.selection import inventory
from torchvet.selection.build_rules import derive
from torchvet.selection.eligibility import Job
from torchvet.selection.saved_rules import save
from torchvet.selection.select import decide

CUDA, DML = device("cuda"), device("dml")
MATMUL = "tensors::test_matmul_is_right"
GRADIENTS = "training::test_loss_and_gradients_are_right[mlp]"


@pytest.fixture
def choose(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHVET_HOME", str(tmp_path))

    def choose(devices, measured=(), job=None, *, request="auto", mode="training", precision="float32"):
        def find(sources):
            return [one for one in devices if one.source in sources or "all" in sources]

        monkeypatch.setattr(inventory, "find", find)
        if measured:
            save(derive(measured), None)
        return decide(request, Job(mode, precision, job, job.memory if job else 0), None)

    return choose


@pytest.mark.parametrize(
    ("present", "taken"),
    [(["dml", "mps", "xpu", "cuda"], "cuda"), (["mps"], "mps"), (["dml", "npu", "vulkan"], "cpu"), ([], "cpu")],
)
def test_without_rules_only_the_usual_backends_are_taken(choose, present, taken):
    choice = choose([device(name) for name in present])
    assert (choice.device.label, choice.warnings) == (taken, [])
    assert "unmeasured" in choice.reason


@pytest.mark.parametrize("gpu", [CUDA, DML], ids=["cuda", "dml"])
@pytest.mark.parametrize(("size", "wins"), [(0.01, False), (3, False), (7, True), (1000, True)])
def test_the_crossover_decides(choose, gpu, size, wins):
    choice = choose([gpu], [results(gpu, ladder(CROSSES_AT_8))], work(size))
    assert choice.device.label == (gpu.backend if wins else "cpu")
    assert f"is {'faster' if wins else 'slower'} than the CPU" in choice.reason


def test_a_family_goes_by_its_own_ladder_and_an_unmeasured_one_by_the_others(choose):
    measured = [results(DML, ladder(CROSSES_AT_8) + ladder({8: 0.1, 16: 0.1}, family="recurrent"))]
    assert choose([DML], measured, work(16, "recurrent")).device.label == "cpu"
    assert choose([DML], measured, work(16, "dense")).device.label == "dml"
    assert choose([DML], [results(DML, ladder(CROSSES_AT_8))], work(16, "attention")).device.label == "dml"


def test_inconclusive_evidence_keeps_the_default(choose):
    noisy = ladder({1: 0.7, 2: 2.0}, spread=3)
    assert choose([CUDA], [results(CUDA, noisy)], work(2)).device.label == "cuda"
    assert choose([DML], [results(DML, noisy)], work(2)).device.label == "cpu"


def test_a_ladder_cut_short_below_the_crossover_keeps_the_default_for_larger_models(choose):
    measured = [results(CUDA, ladder({1: 0.2, 2: 0.7}))]
    assert [choose([CUDA], measured, job).device.label for job in (work(1), work(500), None)] == ["cpu", "cuda", "cuda"]


def test_a_device_needs_the_tier_for_the_mode(choose):
    measured = [results(DML, ladder(CROSSES_AT_8), tier="inference")]
    assert "has not earned the tier training" in choose([DML], measured, work(16)).reason
    assert choose([DML], measured, work(16), mode="inference").device.label == "dml"
    assert choose([DML], measured, work(16), precision="autocast").device.label == "cpu"


@pytest.mark.parametrize(
    ("evidence", "is_taken_away"),
    [
        ({"checks": [check(MATMUL, "fail", reproduced=True)]}, True),
        ({"checks": [check(MATMUL, "timeout", reproduced=True)]}, True),
        ({"rungs": [rung(1, verdict="wrong", failure="wrong", reproduced=True)]}, True),
        ({"checks": [check(MATMUL, "crash", reproduced=False)]}, False),
        ({"checks": [check(MATMUL, "notrun")]}, False),
        ({"checks": [check("leaks::test_anything", "fail", reproduced=True)]}, False),
        ({"rungs": [rung(1, failure="crash", reproduced=False)]}, False),
        ({"rungs": [rung(1, failure="workload")]}, False),
        ({"tier": None}, False),
    ],
)
def test_only_a_reproduced_defect_takes_the_default_away_and_it_warns(choose, evidence, is_taken_away):
    choice = choose([CUDA], [results(CUDA, **evidence)])
    assert (choice.device.label, len(choice.warnings)) == (("cpu", 1) if is_taken_away else ("cuda", 0))


def test_a_defect_in_training_leaves_inference(choose):
    measured = [results(CUDA, checks=[check(GRADIENTS, "fail", reproduced=True)])]
    assert GRADIENTS in choose([CUDA], measured).warnings[0]
    assert choose([CUDA], measured, mode="inference").device.label == "cuda"


def test_a_model_that_will_not_fit_is_not_sent(choose):
    choice = choose([device("cuda", total_memory=2**30)], job=work(100, memory=2**31))
    assert (choice.device.label, "will not fit" in choice.reason) == ("cpu", True)
    ran_out = [results(DML, [*ladder(CROSSES_AT_8), rung(32, failure="memory")])]
    assert choose([DML], ran_out, work(20, memory=20_000)).device.label == "dml"
    assert "will not fit" in choose([DML], ran_out, work(20, memory=40_000)).reason


@pytest.mark.parametrize(
    ("now", "cause"),
    [
        ([device("dml", versions={**VERSIONS, "torch": "2.5.0"})], "torch was 2.4.1 and is 2.5.0"),
        ([device("dml", versions={**VERSIONS, "driver": "32.0"})], "driver was 31.0 and is 32.0"),
        ([device("dml", "Other GPU")], "was Acme GPU and is Other GPU"),
        ([], "no longer available"),
    ],
)
def test_stale_rules_are_noticed_and_not_used(choose, now, cause):
    choice = choose(now, [results(DML, ladder(CROSSES_AT_8))], work(16))
    assert choice.device.label == "cpu"
    assert cause in choice.reason
    assert cause in choice.warnings[0]


def test_rules_from_another_machine_or_a_simulation_are_not_used(choose):
    choice = choose([DML], [results(DML, ladder(CROSSES_AT_8), machine="elsewhere")])
    assert (choice.device.label, "another machine" in choice.warnings[0]) == ("cpu", True)
    sim = device("sim", simulated=True)
    assert choose([sim], [results(sim, ladder(CROSSES_AT_8), simulated=True)]).device.label == "cpu"


def test_the_faster_of_two_winners_is_taken(choose):
    second = device("dml", device_index=1, is_default=False)
    measured = [results(DML, ladder(CROSSES_AT_8)), results(second, ladder({8: 4.0, 16: 9.0}))]
    assert choose([DML, second], measured, work(16)).device.label == "dml:1"


@pytest.mark.parametrize(
    ("names", "best"),
    [
        (["Intel(R) UHD Graphics 770", "AMD Radeon RX 6800"], 1),
        (["AMD Radeon(TM) Graphics", "Intel(R) Arc(TM) A770 Graphics"], 1),
        (["Intel(R) Arc(TM) Graphics", "NVIDIA GeForce GTX 1060"], 1),
        (["Microsoft Basic Render Driver", "AMD Radeon 780M"], 1),
    ],
)
def test_gpu_takes_a_discrete_one_first(choose, names, best):
    devices = [device("dml", name, device_index=index, is_default=not index) for index, name in enumerate(names)]
    assert choose(devices, request="gpu").device.device_index == best


def test_gpu_is_an_error_where_all_are_software(choose):
    with pytest.raises(BackendUnavailable, match="vulkan runs on the CPU"):
        choose([device("vulkan", "llvmpipe (LLVM 15)")], request="gpu")


def test_a_name_is_that_backend_or_says_why_not(choose):
    assert choose([DML], [results(DML, ladder({1: 0.1}))], work(1), request="DirectML").device.label == "dml"
    with pytest.raises(BackendUnavailable, match="xpu is unavailable: no driver"):
        choose([device("xpu", problem="no driver")], request="xpu")
    with pytest.raises(TorchvetError, match=r"there is no dml:3; this machine has dml:0 \(Acme GPU\)"):
        choose([DML], request="dml:3")


def test_timed_calls_decide_before_the_ladders_and_outlive_a_run_without_them(choose):
    def product(flops, kind="product"):
        return CallWork(kind, kind, kind, "float32", True, 1, flops, 0, 0)

    measured = results(DML, ladder({8: 0.1, 16: 0.1}))
    measured.timed_calls["float32"] = [
        TimedCall(work=product(0, "step"), cpu_seconds=1e-6, device_seconds=1e-6),
        *(TimedCall(work=product(10**n), cpu_seconds=10 ** (n - 10), device_seconds=1e-3) for n in (4, 7, 10)),
    ]
    small, large = (work(8)._replace(calls=[product(flops)]) for flops in (10**5, 10**9))
    assert choose([DML], [measured], small).device.label == "cpu"
    choice = choose([DML], [results(DML)], large)
    assert choice.device.label == "dml" and "about 100 times faster" in choice.reason
