"""ZeRO on two processes of sim, inside a network namespace that has only loopback."""

from importlib.util import find_spec

import pytest
from lab import Driver, Lab
from recipes import recipes
from support import needs_sim

pytestmark = [needs_sim, pytest.mark.skipif(not find_spec("deepspeed"), reason="`nox -s deepspeed` installs it")]
BEFORE = """
import copy, os, sys, torch
from torch.nn.functional import mse_loss as loss

torch.manual_seed(0)
rank, stage = int(os.environ["RANK"]), int(sys.argv[1])
model = torch.nn.Sequential(torch.nn.Linear(6, 9), torch.nn.Tanh(), torch.nn.Linear(9, 2))
batches = [(torch.randn(8, 6), torch.randn(8, 2)) for _ in range(4)]
on_the_cpu = copy.deepcopy(model)
optimizer, cpus = (torch.optim.Adam(one.parameters(), 0.05, eps=1e-2) for one in (model, on_the_cpu))
loader = [(x[rank::2], y[rank::2]) for x, y in batches]
"""
AFTER = """
for x, y in batches:
    cpus.zero_grad()
    loss(on_the_cpu(x), y).backward()
    torch.nn.utils.clip_grad_norm_(on_the_cpu.parameters(), engine.gradient_clipping() or float("inf"))
    cpus.step()
assert {str(one.device) for one in model.parameters()} == {f"sim:{rank}"} and engine.zero_optimization_stage() == stage
torch.testing.assert_close([one.cpu() for one in model.parameters()], list(on_the_cpu.parameters()))
print("the weights agree")
"""


@pytest.fixture
def driver(tmp_path):
    lab = Lab()
    yield Driver(tmp_path, lab)
    lab.close()


@pytest.mark.parametrize("stage", ["1", "2"])
def test_zero_gives_the_weights_of_the_cpu(driver, stage):
    [recipe] = [one for one in recipes("frameworks.md") if "use_backend" in one]
    script = driver.write("train.py", BEFORE, recipe, AFTER)
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500", "WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [driver.start(script, stage, env=group | dict.fromkeys(("RANK", "LOCAL_RANK"), rank)) for rank in "01"]
    try:
        outputs = [one.communicate(timeout=200)[0] for one in ranks]
    finally:
        for one in ranks:
            one.kill()
    assert all("the weights agree" in one for one in outputs), "\n".join(outputs)
