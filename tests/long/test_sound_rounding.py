"""Seeds with which a sound device once raised a false alarm."""

import pytest
from support import needs_sim


@needs_sim
@pytest.mark.parametrize(("seed", "check"), [(38, "test_pairs and lstm"), (37, "lstm-training-autocast_float16")])
def test_gates_that_are_rounded_under_autocast_are_right(project, seed, check):
    run = project.vet("sim", f"--vet-seed={seed}", "-k", check, env={"TORCHVET_SIM_PROFILE": "xpu"})
    assert set(run.outcomes.values()) == {"pass"}, run.output
