"""The same wrong answer fails `check`, `bench` and `doctor` alike, and the sound device passes all three."""

import pytest
from support import needs_sim

pytestmark = needs_sim

ADAPTER = """
import torch, torchvet

class Faulty(torchvet.Backend):
    name, device_type = "faulty", "sim"

    def load(self):
        from torchvet import sim
        from torchvet.sim.faults import kit

        sim.load()

        @kit.wrap_kernel("{operator}")
        def _(original, x, *args, **kwargs):
            y = original(x, *args, **kwargs)
            return {answer}
"""
JOB = """
import torch, torchvet

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 400)

    def forward(self, x):
        hidden = self.linear(x)
        # Only the first term counts for much in the loss, so no whole step shows an error in the others.
        small, half = (hidden * 1e-6).tanh(), (hidden * 1e-3).half().tanh().float()
        return hidden + 1e-3 * (hidden.tanh() + small + half + hidden.max(1, keepdim=True).values).float()

def build():
    return torchvet.Workload(Net(), [torch.randn(250, 8)], lambda model, batch: model(batch).square().mean())
"""
WITH_DROPOUT = """
import torch, torchvet

def loss(model, batch):
    hidden = torch.nn.functional.dropout(model(batch).tanh())
    return torch.nn.functional.dropout(hidden * 2, inplace=True).square().mean()

def build():
    return torchvet.Workload(torch.nn.Linear(8, 40), [torch.randn(25, 8)], loss)
"""
SPOILED = "y.flatten().index_put((y.argmax()[None],), y.max() * 1.01).view_as(y)"
# Each has the operator, its answer, and a check of the suite at level standard.
ANSWERS = {
    "small values become zeros": ("tanh.default", "y * (y.abs() > 1e-5)", "test_small_values[tanh-float32]"),
    "so do those of float16": (
        "tanh.default",
        "y * (y.abs() > 0.01) if y.dtype == torch.float16 else y",
        "test_small_values[tanh-float16]",
    ),
    "6e-5 off": ("tanh.default", "y * (1 + 6e-5)", "test_forward[tanh-float32]"),
    "a wrong index": (
        "max.dim",
        "y[0], (y[1] + 1) % max(1, x.shape[args[0]] if x.dim() else 1)",
        "test_forward[max.reduction_with_dim-float32]",
    ),
    "one of 100,000 is 1% off": (
        "tanh.default",
        f"{SPOILED} if y.numel() >= 100_000 else y",
        "test_long_tensors[tanh-1]",
    ),
    "float64 for float32": (
        "tanh.default",
        "y.double() if y.dtype == torch.float32 else y",
        "test_forward[tanh-float32]",
    ),
}


def verdicts(project, operator, answer, checks):
    backend = f"--backend={project.write('faulty.py', ADAPTER.format(operator=operator, answer=answer))}"
    project.write("job.py", JOB)
    check = project.torchvet("check", backend, *(f"operators::{name}" for name in checks), "--out=check.jsonl")
    bench = project.torchvet("bench", backend, "--workload=job.py:build", "--out=bench.jsonl")
    doctor = project.torchvet("doctor", backend, "job.py:build", "--steps=18", "--slow=100", "--out=doctor.jsonl")
    return (
        (check.status, {one["outcome"] for one in check.records("check", "check.jsonl")}),
        (
            bench.status,
            [(one["failure"], one["message"].split("(")[0]) for one in bench.records("bench", "bench.jsonl")],
        ),
        (
            doctor.status,
            [(one["kind"], one["measured"].get("operator")) for one in doctor.records("finding", "doctor.jsonl")],
        ),
    )


@pytest.mark.parametrize("name", ANSWERS)
def test_a_wrong_answer_fails_every_command(project, name):
    operator, answer, check = ANSWERS[name]
    assert verdicts(project, operator, answer, [check]) == (
        (1, {"fail"}),
        (1, [("wrong", f"aten.{operator}")]),
        (1, [("divergence", f"aten.{operator}")]),
    )


def test_an_answer_that_is_one_rounding_off_passes_every_command(project):
    checks = {check for *_, check in ANSWERS.values()}
    found = verdicts(project, "tanh.default", "y.nextafter(torch.zeros_like(y))", checks)
    assert found == ((0, {"pass"}), (0, [(None, "")]), (0, []))


@pytest.mark.parametrize(
    ("operator", "answer"),
    [
        ("native_dropout.default", "y[0] * 0, y[1]"),
        ("bernoulli_.float", "y.fill_(1)"),
        # Right in the steps that are judged, and NaN in a few of those that are timed.
        (
            "tanh.default",
            "y * torch.nan if 4 < vars(torch).setdefault('calls', iter(range(9**9))).__next__() < 8 else y",
        ),
    ],
    ids=["dropout's values", "its mask", "a later NaN"],
)
def test_what_the_first_step_without_dropout_cannot_show_fails_the_bench_and_the_doctor(project, operator, answer):
    backend = f"--backend={project.write('faulty.py', ADAPTER.format(operator=operator, answer=answer))}"
    project.write("job.py", WITH_DROPOUT)
    bench = project.torchvet("bench", backend, "--workload=job.py:build", "--out=bench.jsonl")
    doctor = project.torchvet("doctor", backend, "job.py:build", "--steps=18", "--slow=100", "--out=out.jsonl")
    assert [one["failure"] for one in bench.records("bench", "bench.jsonl")] == ["wrong"], bench.output
    assert [(one["kind"], one["cause"]) for one in doctor.records("finding")] == [("divergence", "backend")], (
        doctor.output
    )


NORMED = """
import torch, torchvet

def build():
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GroupNorm(2, 8))
    return torchvet.Workload(model, [torch.randn(25, 8)], lambda model, batch: model(batch).exp().mean())
"""
# Each call of the optimizer is right, but it leaves the device's weights out.
NO_UPDATE = """
        step = torch.optim.SGD.step
        torch.optim.SGD.step = lambda own: step(own) if own.param_groups[0]["params"][0].is_cpu else None
"""


@pytest.mark.parametrize(("more", "named"), [("", ["group_norm"]), (NO_UPDATE, [])], ids=["alone", "with another"])
def test_the_bench_blames_a_wrong_layer_only_if_the_rest_of_the_step_is_right(project, more, named):
    project.write("faulty.py", ADAPTER.format(operator="native_group_norm.default", answer="y[0] * 1.1, *y[1:]") + more)
    project.write("job.py", NORMED)
    run = project.torchvet("bench", "--backend=faulty.py", "--workload=job.py:build", "--out=out.jsonl")
    [record] = run.records("bench")
    assert (record["verdict"], record.get("wrong_operators", [])) == ("wrong", named), run.output
