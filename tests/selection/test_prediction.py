"""Matching a model's calls with what results show. The results are made up; the models and their calls are real."""

import pytest
import torch
from machines import CROSSES_AT_8, check, device, ladder, results, rung, work
from torch import nn
from torch.utils.checkpoint import checkpoint

import torchvet
from torchvet import Workload
from torchvet.analysis.evidence import evidence_of
from torchvet.analysis.prediction import Evidence, Trigger
from torchvet.results import facts
from torchvet.results.cases import RECORDED, recorded_cases
from torchvet.results.records import Symptom
from torchvet.results.vocabulary import CallWork
from torchvet.selection import inventory
from torchvet.selection.build_rules import derive
from torchvet.selection.eligibility import Job
from torchvet.selection.job_calls import record
from torchvet.selection.job_size import sized
from torchvet.selection.saved_rules import save
from torchvet.selection.select import decide
from torchvet.selection.step_calls import step_calls

BATCH = torch.randn(4, 8)


def mlp(activation):
    return nn.Sequential(nn.Linear(8, 8), activation(), nn.Linear(8, 8))


def calls_of(model, batch=BATCH, mode="training", precision="float32"):
    return sized(Job(mode, precision), model, batch, measure=False)[0].calls()


def measured(gpu, operator="elu", conditions=("backward",), kind="wrong"):
    """Every model and every call of an MLP is right, but for one defect."""
    symptom = Symptom(kind=kind, message="wrong", operator=operator, conditions=conditions, narrowed=True)
    right = [line for line in calls_of(mlp(nn.ReLU)) if not line.startswith("every-step")]
    checks = [
        *(check(f"{RECORDED}[{case}]", "pass") for case in recorded_cases()),
        check(f"{RECORDED}[gat-training-float32]", "fail", symptoms=[symptom], right_calls=right),
    ]
    return results(gpu, ladder(CROSSES_AT_8), checks=checks)


def test_a_model_is_right_wrong_or_unknown_by_its_own_calls():
    evidence = evidence_of([measured(device("dml"))])
    assert evidence.predict(calls_of(mlp(nn.ReLU))).verdict == "right"
    wrong = evidence.predict(calls_of(mlp(nn.ELU)))
    assert (wrong.verdict, wrong.hits[0].layer) == ("wrong", "1, a ELU")
    assert evidence.predict(calls_of(mlp(nn.ELU), mode="inference")).verdict == "unknown"
    unknown = evidence.predict(calls_of(mlp(nn.Mish)))
    assert (unknown.verdict, [line.split()[0] for line in unknown.uncovered]) == ("unknown", ["mish"])


def test_a_weights_gradient_is_a_sum_over_the_whole_batch():
    evidence = evidence_of([measured(device("dml"), "linear", ["over=65535"])])
    tokens = torch.empty(256, 512, 8)
    assert evidence.predict(calls_of(mlp(nn.ReLU), tokens)).verdict == "wrong"
    assert not evidence.predict(calls_of(mlp(nn.ReLU), tokens, "inference")).hits


@pytest.mark.parametrize(
    "line",
    [
        "conv2d dtype=float16",
        "conv2d dtype=float32 backward",
        "conv2d dtype=float32 with:groups",
        "conv2d dtype=float32 non-contiguous",
        "conv2d dtype=float32 over=65535",
        "conv3d dtype=float32",
    ],
)
def test_what_was_not_tried_is_never_right(line):
    evidence = Evidence([], ["conv2d dtype=float32 rank=4 over=256"])
    assert evidence.predict({"conv2d dtype=float32 rank=3 over=1024": ""}).verdict == "right"
    assert evidence.predict({line: ""}).verdict == "unknown"


def test_where_a_defects_conditions_are_not_all_the_nearest_call_decides():
    right, failed, both = "pad dtype=float32 rank=2", "pad dtype=float32 rank=5", "pad dtype=float32 rank=3"
    others = [f"{right} over={length}" for length in (64, 256, 1024)]
    evidence = Evidence([Trigger("pad", "wrong", "pad", [], [failed, both])], [right, both, *others])
    assert [evidence.predict({line: ""}).verdict for line in (right, failed, both)] == ["right", "wrong", "unknown"]


def test_a_shorter_right_call_does_not_excuse_a_long_one():
    trigger = Trigger("linear", "wrong", "linear", ["over=16384"], ["linear dtype=float32 over=65535"])
    evidence = Evidence([trigger], ["linear dtype=float32 with:bias over=16384"])
    assert evidence.predict({"linear dtype=float32 with:bias over=65535": ""}).verdict == "wrong"


def test_no_call_is_right_where_facts_do_not_explain_a_common_wrong_answer():
    right, both = "batch_norm dtype=float32 rank=4 over=4096", "batch_norm dtype=float32 rank=4"
    evidence = Evidence([Trigger("batch_norm", "wrong", "batch_norm", [], [both])], [right, both])
    assert evidence.predict({right: ""}).verdict == "unknown"


def test_a_certain_wrong_answer_comes_before_an_error_that_has_exceptions():
    elu, near, far = "elu dtype=float32", "mm dtype=float32 rank=2", "mm dtype=float16 rank=2"
    triggers = [Trigger("elu", "wrong", "elu", [], [elu]), Trigger("mm", "raises", "mm", [], [near])]
    verdicts = [Evidence(triggers, right).predict({elu: "", near: ""}).verdict for right in ([far], [])]
    assert verdicts == ["wrong", "does-not-run"]


def test_tied_weights_count_where_moving_a_model_unties_them():
    model = mlp(nn.ReLU)
    model[2].weight = model[0].weight
    found = measured(device("dml"))
    untied = check("training::test_moving_a_module_keeps_tied_weights_tied", "fail", message="they are two")
    assert evidence_of([found]).predict(calls_of(model)).verdict == "unknown"
    found.checks[untied.id] = untied
    assert evidence_of([found]).predict(calls_of(model)).verdict == "wrong"


def test_recording_leaves_the_model_and_the_generator_alone():
    model = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout())
    before = {name: one.clone() for name, one in model.state_dict().items()}, torch.get_rng_state()
    assert "dropout-in-training" in calls_of(model)
    torch.testing.assert_close((dict(model.state_dict()), torch.get_rng_state()), before)
    assert not model[0]._forward_hooks and model[0].weight.grad is None


@pytest.fixture
def choose(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHVET_HOME", str(tmp_path))

    def choose(gpu, activation, request="auto", **options):
        monkeypatch.setattr(inventory, "find", lambda sources: [gpu])
        job = Job("training", options.get("precision", "float32"), work(100))
        return decide(
            request, job._replace(calls=lambda: calls_of(mlp(activation), **options)) if activation else job, None
        )

    return choose


@pytest.mark.parametrize("name", ["dml", "cuda"])
def test_auto_takes_a_device_with_exceptions_only_for_a_model_that_is_right_on_it(choose, name):
    gpu = device(name)
    save(derive([measured(gpu)]), None)
    assert choose(gpu, nn.ReLU).device.label == name
    wrong = choose(gpu, nn.ELU)
    assert wrong.device.label == "cpu" and "gradient of ELU" in wrong.reason
    # cuda is the default for lack of anything against it.
    assert {choose(gpu, one).device.label for one in (nn.Mish, None)} == {"cuda" if name == "cuda" else "cpu"}


def test_a_later_quick_run_does_not_forget_what_the_models_showed(choose):
    gpu = device("dml")
    save(derive([measured(gpu)]), None)
    save(derive([results(gpu, ladder(CROSSES_AT_8))]), None)
    assert [choose(gpu, one).device.label for one in (nn.ReLU, nn.ELU, None)] == ["dml", "cpu", "cpu"]


def test_a_defect_of_half_precision_counts_under_autocast(choose):
    gpu = device("cuda")
    save(derive([measured(gpu, "linear", ["dtype=float16"])]), None)
    assert choose(gpu, nn.ReLU).device.label == "cuda"
    assert "silently wrong in float16" in choose(gpu, nn.ReLU, precision="autocast").reason


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = torch.jit.trace(nn.ReLU(), BATCH)

    def forward(self, x):
        return self.inner(x)


class Checkpointed(nn.Module):
    def forward(self, x):
        return checkpoint(torch.relu, x, use_reentrant=True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("layer", [Scripted, Checkpointed])
def test_calls_that_the_recorder_cannot_see_are_unknown(layer):
    prediction = evidence_of([measured(device("dml"))]).predict(calls_of(mlp(layer)))
    assert prediction.verdict == "unknown"
    assert any(line.startswith("unrecorded") for line in prediction.uncovered)


def test_an_optimizer_that_cannot_be_recorded_hides_no_defect():
    job = torchvet.Workload(mlp(nn.ELU), [BATCH], lambda model, batch: model(batch).mean(), torch.optim.LBFGS)
    assert evidence_of([measured(device("dml"))]).predict(calls_of(job)).verdict == "wrong"


@pytest.mark.parametrize(
    "trouble",
    [
        check("tensors::test_float32_survives_a_round_trip[3x5]", "fail", reproduced=True),
        check("memory::test_reused_memory_does_not_show_through", "fail", reproduced=True),
        check("training::test_model_learns", "unsupported"),
        rung(32, verdict="wrong", failure="wrong", reproduced=True),
    ],
    ids=["transfer", "memory", "refused step", "benchmark"],
)
def test_trouble_that_no_call_explains_keeps_every_model_away(choose, trouble):
    gpu = device("mps")
    found = measured(gpu)
    (found.checks if hasattr(trouble, "id") else found.benches)[getattr(trouble, "id", "rung")] = trouble
    assert evidence_of([found]).predict(calls_of(mlp(nn.ReLU))).verdict != "right"
    save(derive([found]), None)
    assert choose(gpu, nn.ReLU).device.label == "cpu"


def test_a_call_that_was_both_right_and_wrong_keeps_the_device_away(choose):
    gpu = device("cuda")
    found = measured(gpu, "relu", [])
    [symptom] = found.checks[f"{RECORDED}[gat-training-float32]"].symptoms
    symptom.calls = [line for line in calls_of(mlp(nn.ReLU)) if line.startswith("relu")]
    save(derive([found]), None)
    assert "may meet" in choose(gpu, nn.ReLU).reason


def test_no_series_of_smaller_runs_turns_exceptions_into_a_plain_tier(choose):
    gpu = device("dml")
    for run in (measured(gpu), results(gpu, ladder(CROSSES_AT_8), tier=None), results(gpu, ladder(CROSSES_AT_8))):
        save(derive([run]), None)
    assert choose(gpu, None).device.label == "cpu"


def lines_of(function, *batch):
    """In training, with a weight of four elements."""
    model = nn.ParameterList([torch.ones(4)])
    workload = torchvet.Workload(model, [batch], lambda model, batch: function(model[0], *batch).sum())
    return [facts.parse(line) for line in step_calls(workload, [batch], torch.device("cpu"), training=True)]


LABELS = torch.tensor([0, 1, 2] * 10)
ROWS = torch.empty(256, 300, 4)


@pytest.mark.parametrize(
    ("operator", "fact", "function", "having", "lacking"),
    [
        ("add", "over=65535", torch.add, ROWS, ROWS[:200]),
        ("layer_norm", "over=65535", lambda w, x: nn.functional.layer_norm(x, (4,), w), ROWS, ROWS[:200]),
        ("gather", "repeated-indices", lambda w, i: w.gather(0, i), LABELS[:4], LABELS[:3]),
        ("to", "into=float16", lambda w, like: w.type_as(like), ROWS.half(), ROWS.double()),
        (
            "cross_entropy",
            "ignored-targets",
            lambda w, labels: nn.functional.cross_entropy(w.expand(30, 4), labels),
            LABELS.masked_fill(LABELS == 2, -100),
            LABELS,
        ),
    ],
)
def test_facts_tell_apart_calls_that_kernels_do(operator, fact, function, having, lacking):
    found = [
        any(one.operator == operator and fact in one.words for one in lines_of(function, batch))
        for batch in (having, lacking)
    ]
    assert found == [True, False]


def test_a_dtype_that_the_backend_lacks_does_not_run_but_leaves_autocast_its_other_half(choose):
    found = measured(gpu := device("cuda"))
    found.backend.absent_dtypes = ["float64", "bfloat16"]
    prediction = evidence_of([found]).predict(calls_of(mlp(nn.ReLU).double(), BATCH.double()))
    assert (prediction.verdict, prediction.hits[0].title) == ("does-not-run", "The backend has no float64")
    save(derive([found]), None)
    assert choose(gpu, nn.ReLU, precision="autocast").device.label == "cuda"


@pytest.mark.parametrize(("wrong", "taken"), [("elu", "mps"), ("softmax", "cpu")])
def test_a_benchmark_that_meets_a_known_defect_keeps_only_models_with_that_operator_away(choose, wrong, taken):
    found = measured(gpu := device("mps"))
    trouble = {"verdict": "wrong", "failure": "wrong", "reproduced": True, "wrong_operators": [wrong]}
    found.benches["rung"] = rung(1, family="convolutional", **trouble)
    save(derive([found]), None)
    assert choose(gpu, nn.ReLU).device.label == taken
    assert evidence_of([found]).predict({f"{wrong} dtype=float32 backward": ""}).verdict == "wrong"
    assert decide("auto", Job("training", "float32"), None).device.label == "cpu"


@pytest.mark.parametrize(
    ("kind", "family", "failure", "verdict"),
    [("attention", "attention", "error", "unknown"), ("lstm", "recurrent", "wrong", "wrong")],
)
def test_a_benchmark_that_fails_speaks_against_the_models_with_its_layer(kind, family, failure, verdict):
    found, line = measured(device("dml")), f"{kind} dtype=float32 backward"
    found.checks["layer"] = check("operators::test_layer", "pass", right_calls=[line])
    assert evidence_of([found]).predict({line: ""}).verdict == "right"
    found.benches["rung"] = failed = rung(1, family=family, failure=failure, reproduced=failure == "wrong" or None)
    calls = [CallWork(name, name, name, "float32", True, 1, 0, 0, 0) for name in (kind, "linear")]
    failed.work = failed.work.model_copy(update={"calls": calls})
    evidence = evidence_of([found])
    assert (evidence.predict({line: ""}).verdict, evidence.predict(calls_of(mlp(nn.ReLU))).verdict) == (
        verdict,
        "right",
    )


def test_sizing_a_workload_with_a_loader_draws_no_random_number():
    loader = torch.utils.data.DataLoader(BATCH, 2, shuffle=True)
    workload, state = Workload(mlp(nn.ReLU), loader, lambda model, batch: model(batch).sum()), torch.get_rng_state()
    sized(Job("training", "float32"), workload, None, measure=False)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(("name", "trait"), [("gpt2", "tied-weights"), ("lora", "frozen-parameters")])
def test_a_built_in_architecture_has_its_traits_in_training(name, trait):
    assert [trait in record(name, None, mode, counts=False)[0] for mode in ("training", "inference")] == [True, False]
