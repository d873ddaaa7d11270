"""Lightning's Trainer, set up by `trainer_kwargs`."""

import pytest
import torch

import torchvet
from torchvet.checks import level, unsupported
from torchvet.integrations.lightning import trainer_kwargs
from torchvet.integrations.lightning.plan import PRECISIONS
from torchvet.oracle.assertions import Oracle
from torchvet.testing.course import Course, sgd
from torchvet.testing.device_groups import Observed
from torchvet.testing.frameworks import (
    Witness,
    assert_opens_anywhere,
    classifier,
    import_lightning,
    quiet_trainer,
)
from torchvet.testing.memory import assert_no_leak, on_each_side
from torchvet.testing.processes import WORLD, indices


@pytest.fixture
def lightning():
    return import_lightning("lightning.pytorch")


@pytest.mark.parametrize("name", ["lightning.pytorch", "pytorch_lightning"])
def test_trainer_fits_as_on_the_cpu(backend, device, oracle, name):
    """`fit` runs the step on the device, keeps tied weights tied, and learns what the CPU does."""
    package, course = import_lightning(name), Course(tied=True)
    module = classifier(package, course.model())
    witness = Witness(module.net)
    quiet_trainer(package, **trainer_kwargs(backend)).fit(module, course.loader(), course.loader())
    witness.assert_saw(device)
    assert module.net[0].weight is module.net[2].weight, "the weights are no longer tied"
    course.assert_learned(oracle, module.net.state_dict())


@pytest.mark.parametrize("precision", ["16-mixed", "bf16-mixed"])
def test_trainer_fits_in_mixed_precision(lightning, backend, device, oracle, precision):
    """Inside the step the activations have the reduced dtype, float16's loss is scaled, and the model learns."""
    if lacking := PRECISIONS[precision].lacked_by(backend):
        unsupported(f"the backend has no {lacking}")
    course, dtype = Course(), getattr(torch, PRECISIONS[precision].dtype)
    module = classifier(lightning, course.model())
    witness = Witness(module.net)
    quiet_trainer(lightning, **trainer_kwargs(backend, precision)).fit(module, course.loader())
    witness.assert_saw(device, dtype)
    if dtype == torch.float16:
        witness.assert_loss_was_scaled()
    course.assert_learned(oracle, module.net.state_dict(), rounded_to=dtype)


def test_trainer_validates_and_predicts(lightning, backend, device, oracle):
    """`validate` and `predict` run on the device, and give the CPU's loss and outputs."""
    course = Course()
    module, trainer = classifier(lightning, course.model()), quiet_trainer(lightning, **trainer_kwargs(backend))
    witness = Witness(module.net)
    [metrics] = trainer.validate(module, course.loader(), verbose=False)
    outputs = trainer.predict(module, course.loader())
    witness.assert_saw(device)
    course.assert_loss(oracle, metrics["loss"])
    course.assert_outputs(oracle, outputs)


def test_trainer_resumes_from_a_checkpoint(lightning, backend, device, oracle, tmp_path):
    """A checkpoint written during `fit` opens without the device, and a run resumed from it equals an unbroken one."""
    course, saver = Course(), lightning.callbacks.ModelCheckpoint(tmp_path)
    first = quiet_trainer(lightning, **trainer_kwargs(backend), callbacks=[saver], enable_checkpointing=True)
    first.fit(classifier(lightning, course.model()), course.loader())
    assert_opens_anywhere([saver.best_model_path])
    module = classifier(lightning, course.model())
    witness = Witness(module.net)
    second = quiet_trainer(lightning, **trainer_kwargs(backend), max_epochs=2)
    second.fit(module, course.loader(), ckpt_path=saver.best_model_path)
    witness.assert_saw(device)
    course.assert_learned(oracle, module.net.state_dict(), epochs=2)


def test_trainer_logs_device_statistics(lightning, backend, device):
    """`DeviceStatsMonitor` logs the device's memory, and the figure follows a tensor that is made on it."""
    if not backend.memory_stats():
        unsupported("the backend has no memory_stats")
    logged, held, size = [], [], 8 * 2**20

    class Log(lightning.loggers.logger.DummyLogger):
        def log_metrics(self, metrics, step=None):
            logged.extend(value for key, value in metrics.items() if key.endswith("batch_end/allocated_bytes"))

    class Hoard(lightning.Callback):
        def on_train_batch_start(self, *_):
            held.append(torch.ones(size // 4).to(device))
            backend.synchronize(held[-1])

    course, callbacks = Course(), [Hoard(), lightning.callbacks.DeviceStatsMonitor()]
    trainer = quiet_trainer(
        lightning, **trainer_kwargs(backend), logger=Log(), callbacks=callbacks, log_every_n_steps=1
    )
    trainer.fit(classifier(lightning, course.model()), course.loader())
    assert len(logged) == 2, f"two steps logged {logged}"
    assert logged[1] - logged[0] >= 0.9 * size, (
        f"with {size} bytes more, the figure went from {logged[0]} to {logged[1]}"
    )


def test_trainer_takes_the_device_that_is_named(lightning, backend, other_device, oracle):
    """With `devices=[i]`, the step runs on that device, which is also the current one there."""
    course, current, currents = Course(), backend.current_device(), set()
    module = classifier(lightning, course.model())
    witness = Witness(module.net)
    module.net.register_forward_hook(lambda *_: currents.add(current.get() if current else other_device.index))
    try:
        quiet_trainer(lightning, **trainer_kwargs(backend, devices=[other_device.index])).fit(module, course.loader())
    finally:
        if current:
            current.set(backend.index)
    witness.assert_saw(other_device)
    assert currents == {other_device.index}, f"the current device was {currents}"
    # That device may round float32 more coarsely than the one whose precision is declared.
    course.assert_learned(oracle, module.net.state_dict(), rounded_to=torch.float16)


def test_trainer_keeps_a_model_on_its_device_group(lightning, backend, device, other_device, oracle, tmp_path):
    """A teacher and a student stay each on its device, unreplicated, through `fit`, a checkpoint and resuming."""
    run = Observed()

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.both = run.model

        def configure_model(self):
            self.both.place(self.trainer.strategy.device_group)

        def training_step(self, batch, index):
            return self.both(batch[0])

        def configure_optimizers(self):
            return sgd(self.both.student.parameters())

    groups = torchvet.device_groups(backend, 2)
    group, checkpoint = next((one for one in groups if device in one), groups[0]), None
    try:
        for epochs in (1, 2):
            trainer = quiet_trainer(lightning, **trainer_kwargs(backend, devices=[group]), max_epochs=epochs)
            trainer.fit(Module(), run.course.loader(), ckpt_path=checkpoint)
            trainer.save_checkpoint(checkpoint := tmp_path / "last.ckpt")
    finally:
        if current := backend.current_device():
            current.set(backend.index)
    run.assert_right(oracle, group, epochs=2)


@on_each_side
def test_memory_is_flat_over_validation_loops(lightning, backend, measured, side):
    """Memory, handles and threads level off over one validation loop after another."""
    course = Course(steps=4)
    module, trainer = classifier(lightning, course.model()), quiet_trainer(lightning, **trainer_kwargs(backend))

    def validate(_):
        trainer.validate(module, course.loader(), verbose=False)

    assert_no_leak(backend, side, validate, measured, window=25, limit=250, batches=4)


def fit_with_ddp(backend, precision):
    lightning, course, device = import_lightning("lightning.pytorch"), Course(), backend.device()
    module = classifier(lightning, course.model())
    witness = Witness(module.net)
    options = trainer_kwargs(backend, precision, WORLD if device.type == "cpu" else indices(backend))
    # Lightning would shuffle the samples that it deals out.
    trainer = quiet_trainer(lightning, **options, use_distributed_sampler=False)
    trainer.fit(module, torch.utils.data.DataLoader(course.share(trainer.global_rank, WORLD), batch_size=None))
    dtype = getattr(torch, PRECISIONS[precision].dtype)
    witness.assert_saw(device, dtype)
    course.assert_learned(Oracle(backend), module.net.state_dict(), rounded_to=dtype)


@pytest.mark.parametrize("precision", ["32-true", pytest.param("bf16-mixed", marks=level("full"))])
def test_trainer_with_ddp_equals_one_process(lightning, backend, ranks, precision):
    """With two devices, each rank's step runs on its own, and both learn what one process on the CPU does."""
    if lacking := PRECISIONS[precision].lacked_by(backend) or ("" if backend.process_group() else "process_group"):
        unsupported(f"the backend has no {lacking}")
    ranks(fit_with_ddp, precision)
