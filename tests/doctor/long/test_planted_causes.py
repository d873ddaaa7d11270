"""Each cause, planted in a small job or in the simulated device, is named rightly."""

import pytest
from examine import assert_healthy, examine, the_finding
from support import assert_one_clear_message, needs_sim

pytestmark = needs_sim
# A loaded machine must not look like a slow start.
PATIENT = "--slow=60"
STEPPING = ("training", "validation")
ADAPTER = """
import torchvet
from torchvet import sim

class Acme(torchvet.Backend):
    name = "acme"
    device_type = "sim"

    def load(self):
        sim.load()
        import defect
"""


def broken(project, defect):
    project.write("defect.py", "from torchvet.sim.faults import kit", defect)
    return project.write("acme.py", ADAPTER)


@pytest.mark.parametrize(
    ("job", "backend", "profile"),
    [("healthy", "cpu", ""), ("healthy", "sim", "gpu"), ("healthy", "sim", "dml"), ("healthy_with_habits", "sim", "")],
)
def test_a_healthy_job_has_no_finding(project, job, backend, profile):
    assert_healthy(examine(project, job, PATIENT, backend=backend, profile=profile))


@pytest.mark.parametrize(
    ("job", "backend", "named", "words", "rate"),
    [
        ("keeps_outputs_in_validation", "sim", ("validation", "device", "outputs"), "kept gains 256 KB", 2**18),
        ("keeps_outputs_in_validation", "cpu", ("validation", "main", "outputs"), "kept gains 256 KB", 2**18),
        ("keeps_graphs", "sim", ("training", "main", "graphs"), "losses keeps the autograd graph", None),
        ("sums_graphs", "cpu", ("training", "main", "graphs"), "model.total keeps the autograd graph", None),
        ("keeps_tensors_out_of_sight", "sim", ("training", "device", "tensors"), "On the CPU it grows too", 200_000),
        ("caches", "sim", ("loading", "main", "cache"), "val_data.dataset.cache gains 1", 2**20),
        ("caches_by_decorator", "cpu", ("loading", "main", "cache"), "Decorated.decode gains", 2**20),
        ("caches_in_workers", "cpu", ("loading", "workers", "cache"), "the dataset caches", 2**20),
        ("copies_a_list_into_workers", "cpu", ("loading", "workers", "copy-on-write"), "samples holds 400,000", None),
        ("prefetches", "cpu", ("loading", "workers", "prefetch"), "1 workers, 80 batches each", None),
    ],
)
def test_a_leak_of_the_job(project, job, backend, named, words, rate):
    finding = the_finding(examine(project, job, PATIENT, backend=backend))
    measured = finding["measured"]
    assert (finding["kind"], finding["cause"]) == ("leak", "job")
    assert (measured["phase"], measured["place"], measured["reason"]) == named
    assert words in finding["evidence"]
    assert rate is None or measured["bytes_per_step"] == pytest.approx(rate, rel=0.25)


@pytest.mark.parametrize(
    ("fault", "leaks"),
    [
        ("backward-leaks-4-kb-on-the-device", {"training, on the device": 4096}),
        (
            "synchronize-leaks-on-the-host",
            {f"{one}, in the main process": 6 << 20 for one in STEPPING},
        ),
    ],
)
def test_a_leak_of_the_backend(project, fault, leaks):
    run = examine(project, "healthy_with_habits" if "host" in fault else "healthy", PATIENT, fault=fault)
    findings = run.records("finding")
    assert {one["where"]: one["measured"]["bytes_per_step"] for one in findings} == pytest.approx(leaks, rel=0.2)
    assert {one["cause"] for one in findings} == {"backend"}


def test_a_freeze_in_a_loader_shows_the_workers_stack(project):
    finding = the_finding(examine(project, "freezes_in_a_worker", "--timeout=6", "--startup-timeout=120", PATIENT))
    assert (finding["kind"], finding["where"], finding["cause"]) == ("freeze", "loading val_data", "job")
    assert "waiting for val_data of step" in finding["message"] and "wait_for_the_lock" in finding["evidence"]


def test_a_freeze_of_the_backend_names_the_operator(project):
    freezing = """
        calls = iter(range(30))
        kit.wrap_kernel("softplus_backward")(lambda run, *args: kit.freeze() if next(calls, -1) < 0 else run(*args))
    """
    options = ["--timeout=6", "--startup-timeout=120", PATIENT]
    run = examine(project, "healthy", *options, backend=broken(project, freezing))
    finding = the_finding(run)
    assert (finding["kind"], finding["where"], finding["cause"]) == ("freeze", "training", "backend")
    assert finding["measured"]["operator"] == "aten::softplus_backward" and "the backward pass" in finding["message"]
    assert run.records("diagnosis")[0]["use"] == "cpu"


def test_a_crash_of_the_job_shows_its_line(project):
    finding = the_finding(examine(project, "aborts", PATIENT))
    assert (finding["kind"], finding["where"], finding["cause"]) == ("crash", "training", "job")
    assert "SIGABRT" in finding["message"] and "in loss" in finding["evidence"]


def test_filling_the_memory_shows_the_curve(project):
    finding = the_finding(examine(project, "fills_the_memory", "--max-memory=1GB", PATIENT, backend="cpu"))
    assert (finding["kind"], finding["where"]) == ("crash", "first validation batch")
    sizes = [size for _, size in finding["measured"]["curve"]["points"]]
    assert sizes[0] < 2**29 and sizes[-1] > 2**30


@pytest.mark.parametrize(
    ("job", "fault", "slow", "part", "cause"),
    [("starts_slowly", "", 11, "first batch", "job"), ("healthy", "slow-first-update", 6, "first step", "backend")],
)
def test_a_slow_start_names_its_part(project, job, fault, slow, part, cause):
    finding = the_finding(examine(project, job, f"--slow={slow}", fault=fault))
    assert (finding["kind"], finding["where"], finding["cause"]) == ("freeze", part, cause)


def test_a_stall_that_passes_is_found(project):
    run = examine(project, "healthy", "--slow=2.5", "--steps=108", fault="periodic-stall")
    [stall] = [finding for finding in run.records("finding") if finding["where"] == "training"]
    assert (stall["kind"], stall["cause"]) == ("freeze", "backend") and "stalls for 3" in stall["message"]


def test_each_misplaced_tensor_is_named(project):
    findings = examine(project, "misplaces", PATIENT).records("finding")
    assert [(one["kind"], one["where"]) for one in findings] == [
        ("placement", name) for name in ("batch.images", "model.shift", "batch.labels")
    ]
    assert "return super().forward(images) + self.shift" in findings[1]["evidence"]


def test_a_fallback_has_its_cost(project):
    finding = the_finding(examine(project, "takes_a_median", PATIENT, profile="dml"))
    assert finding["kind"] == "fallback" and "median" in finding["where"]
    assert "2 calls" in finding["evidence"] and 0 < finding["measured"]["share"] < 1


def test_a_missing_operator_is_named(project):
    lacking = """
        @kit.wrap_kernel("softplus", "softplus_backward")
        def _(*args):
            raise NotImplementedError("no such kernel")
    """
    run = examine(project, "healthy", PATIENT, backend=broken(project, lacking))
    found = [(one["kind"], one["where"], one["blocking"]) for one in run.records("finding")]
    assert found == [
        ("fallback", f"aten.{name}.default in model.body.7", True) for name in ("softplus", "softplus_backward")
    ]


def test_a_gradient_that_no_operator_computes_is_found(project):
    cut = 'kit.wrap_operator("layer_norm")(lambda run, values, *args: run(values.detach(), *args))'
    finding = the_finding(examine(project, "healthy", PATIENT, backend=broken(project, cut)))
    assert (finding["kind"], finding["where"]) == ("divergence", "a whole training step")
    assert "the gradient of body.0.bias is missing" in finding["evidence"]


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ("has_a_typo", ["no attribute 'maen'", "(line "]),
        ("has_no_batches", ["train_data yields no batches"]),
        ("returns_a_model", ["returns Net, not a torchvet.Workload, or a LightningModule"]),
        ("absent", ["the file has no function absent"]),
    ],
)
def test_a_job_that_cannot_start_anywhere_is_bad_input(project, job, words):
    assert_one_clear_message(examine(project, job), *words)
    assert not (project.folder / "out.jsonl").exists()
