"""A LightningModule, the job of the docs, and jobs that are hard to examine."""

import re

import pytest
from examine import assert_healthy, examine, the_finding
from support import ROOT, needs_sim
from test_planted_causes import broken


@needs_sim
def test_a_lightning_module_that_clears_its_outputs_is_healthy(project):
    pytest.importorskip("lightning")
    run = examine(project, "clears_its_outputs", "--slow=60", file="lightning_jobs.py")
    assert_healthy(run)
    assert "sim: validation" in run.output


@needs_sim
def test_a_lightning_module_that_keeps_its_outputs_leaks(project):
    pytest.importorskip("lightning")
    finding = the_finding(examine(project, "never_clears_its_outputs", "--slow=60", file="lightning_jobs.py"))
    assert finding["where"] == "validation, on the device" and "model.outputs gains 256 KB" in finding["evidence"]


def test_inference_runs_a_lightning_module_that_has_no_validation(project):
    pytest.importorskip("lightning")
    options = ["--mode=inference", "--slow=60", "--steps=18"]
    assert_healthy(examine(project, "without_validation", *options, backend="cpu", file="lightning_jobs.py"))
    assert (project.folder / "has_run").exists()


def test_the_job_of_the_docs_has_only_adams_fallback_on_lazy(project):
    source, _ = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / "benchmarks.md").read_text(encoding="utf-8"), re.DOTALL
    )
    finding = the_finding(examine(project, "build", "--slow=60", backend="lazy", file=project.write("job.py", source)))
    assert (finding["kind"], finding["where"], finding["blocking"]) == ("fallback", "aten::lerp.Scalar", False)


def test_a_job_that_cannot_be_watched_is_not_blamed(project):
    run = examine(project, "branches_in_a_graph", "--slow=60", "--steps=18", backend="cpu")
    assert_healthy(run)
    assert "single operators are not seen" in run.output


@needs_sim
def test_a_job_that_cannot_be_watched_is_still_compared(project):
    finding = the_finding(examine(project, "refuses_dispatch_modes", "--slow=60", fault="pooling-gradient-is-halved"))
    assert (finding["kind"], finding["where"]) == ("divergence", "a whole training step")


@needs_sim
def test_a_model_that_fits_the_device_only_once_is_compared(project):
    assert_healthy(examine(project, "fits_only_once", "--slow=60", "--steps=18"))


@needs_sim
def test_a_later_batch_of_a_new_kind_is_compared(project):
    defect = 'kit.wrap_kernel("mm")(lambda run, left, right: run(left, right) + (left.shape[1] > 1000))'
    source = """
        import torch, torchvet

        def build():
            batches = [torch.randn(rows, 4) for rows in (4, 4, 4, 4, 4, 3000)]
            return torchvet.Workload(torch.nn.Linear(4, 2), batches, lambda model, batch: model(batch).mean())
    """
    run = examine(project, "build", "--steps=18", backend=broken(project, defect), file=project.write("job.py", source))
    assert the_finding(run)["where"] == "aten.mm.default in model"


@needs_sim
def test_in_mode_inference_a_wrong_gradient_is_no_finding(project):
    run = examine(project, "healthy", "--mode=inference", "--steps=18", fault="gradient-is-one-percent-off")
    assert_healthy(run)
    assert "sim: inference" in run.output and "training" not in run.output


def test_a_small_built_in_model_is_a_job(project):
    assert_healthy(project.torchvet("doctor", "lstm", "--backend=cpu", "--slow=60", "--steps=18", "--out=out.jsonl"))
