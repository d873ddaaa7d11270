"""A LightningModule, the job of the docs, and jobs that are hard to examine."""

import re

import pytest
from examine import assert_healthy, examine, the_finding
from support import ROOT, needs_sim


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


def test_the_job_of_the_docs_is_healthy_on_lazy(project):
    source, _ = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / "benchmarks.md").read_text(encoding="utf-8"), re.DOTALL
    )
    assert_healthy(examine(project, "build", "--slow=60", backend="lazy", file=project.write("job.py", source)))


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
