from pathlib import Path

import pytest
from support import needs_sim

pytest.importorskip("transformers")


@needs_sim
@pytest.mark.parametrize("profile", ["exact", "dml"])
def test_training_resuming_generating_and_pipelines_agree_with_the_cpu(project, profile):
    environment = {"TORCHVET_SIM_PROFILE": profile, "HF_HUB_OFFLINE": "1"}
    run = project.python(Path(__file__).with_name("in_transformers.py"), "sim", env=environment)
    assert run.status == 0 and "all agree" in run.output, run.output
