"""The areas `frameworks` and `distributed`, and Lightning's own launcher, run as a user runs them."""

import sys
from importlib.util import find_spec

import pytest
from lab import Driver, Lab
from support import needs_sim

TRAINING = ("trainer_fits_as_on_the_cpu[lightning.pytorch]", "accelerate_trains_as_on_the_cpu[no]")
NO_FRAMEWORKS = """
def load(self):
    import sys
    sys.modules.update(dict.fromkeys(["lightning", "pytorch_lightning", "lightning_fabric", "accelerate"]))
"""


def check(project, backend, *options, **env):
    return project.torchvet("check", "--backend", backend, "--area=frameworks", "--out=out.jsonl", *options, env=env)


@pytest.mark.parametrize("backend", [pytest.param("sim", marks=needs_sim), "lazy", "vulkan"])
def test_the_frameworks_train_as_on_the_cpu(project, backend):
    if backend == "vulkan" and not find_spec("torchvulkan"):
        pytest.skip("torchvulkan is not installed")
    run = check(project, backend, "-k", "not ddp and not flat")
    assert run.status == 0, run.output
    assert [run.outcomes[f"test_{name}"] for name in TRAINING] == ["pass", "pass"]
    assert backend != "sim" or set(run.outcomes.values()) == {"pass"}


def test_without_the_extras_every_check_is_skipped_with_the_reason(project):
    run = check(project, project.adapter(NO_FRAMEWORKS), "--level=full")
    assert run.status == 5, run.output
    for name, record in run.checks.items():
        assert record["outcome"] == "skip" and ("extra" in record["message"] or "only one" in record["message"]), name


def test_no_framework_is_imported_until_it_is_used(project):
    script = """
    import sys, torchvet, torchvet.integrations.accelerate, torchvet.integrations.lightning, torchvet.integrations.ray
    torchvet.device_groups
    assert not {"accelerate", "lightning", "pytorch_lightning", "ray", "torch"} & sys.modules.keys()
    sys.modules.update(dict.fromkeys(["lightning", "pytorch_lightning"]))
    torchvet.integrations.lightning.trainer_kwargs("cpu")
    """
    assert (
        "lightning is not installed; torchvet's extra `lightning`"
        in project.python(project.write("s.py", script)).output
    )
    own = "import sys\ndef test_none():\n    assert not {'accelerate', 'lightning', 'ray'} & sys.modules.keys()"
    run = project.torchvet("check", "--backend=cpu", project.write("test_own.py", own), "tensors::test_matmul_is_right")
    assert run.status == 0, run.output


@needs_sim
@pytest.mark.skipif(sys.platform != "linux", reason="Lightning's launcher listens on every interface")
def test_lightning_starts_a_process_for_each_group(tmp_path):
    script = """
    import lightning, torch, torchvet
    from torchvet.integrations.lightning import trainer_kwargs
    from torchvet.testing.course import sgd
    from torchvet.testing.frameworks import quiet_trainer
    from torchvet.oracle.assertions import Oracle
    from torchvet.testing.device_groups import Observed
    from torchvet.sim import devices

    devices.COUNT = 5
    torch.manual_seed(0)
    run, groups = Observed(), torchvet.device_groups("sim", 2)
    assert [[device.index for device in group] for group in groups] == [[0, 1], [2, 3]]

    class Module(lightning.LightningModule):
        def configure_model(self):
            self.both = run.model
            self.both.place(self.trainer.strategy.device_group)

        def training_step(self, batch, index):
            return self.both(batch[0])

        def configure_optimizers(self):
            return sgd(self.both.student.parameters())

    trainer = quiet_trainer(lightning, **trainer_kwargs("sim", devices=groups), use_distributed_sampler=False)
    trainer.fit(Module(), torch.utils.data.DataLoader(run.course.share(trainer.global_rank, 2), batch_size=None))
    run.assert_right(Oracle(torchvet.get_backend("cpu")), groups[trainer.global_rank])
    print(f"rank {trainer.global_rank} is right", flush=True)
    trainer.strategy.barrier()
    """
    lab = Lab()
    try:
        driver = Driver(tmp_path, lab)
        run = driver.python(driver.write("train.py", script), env={"GLOO_SOCKET_IFNAME": "lo"})
    finally:
        lab.close()
    assert run.status == 0 and "rank 0 is right" in run.output and "rank 1 is right" in run.output, run.output
