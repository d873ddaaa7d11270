"""What the checks of the area `frameworks` leave out: the docs, bad input, and the corners."""

from dataclasses import dataclass

import lightning
import pytest
import pytorch_lightning
import torch
from recipes import GIVEN, recipes
from support import ADAPTER, needs_sim
from torch.utils.data import DataLoader

import torchvet
from torchvet.integrations.lightning import fabric_kwargs, trainer_kwargs
from torchvet.oracle.assertions import Oracle
from torchvet.selection import inventory
from torchvet.testing.course import Course, sgd
from torchvet.testing.device_groups import Observed
from torchvet.testing.frameworks import Witness, classifier, quiet_trainer

pytestmark = needs_sim
TRAINER, FABRIC, *_, GROUPS = recipes("frameworks.md")
BATCHES = "import torchvet\n" + recipes("benchmarks.md")[1]


def fit(options, package=lightning, **more):
    course = Course()
    module = classifier(package, course.model())
    witness = Witness(module.net)
    quiet_trainer(package, **options, **more).fit(module, course.loader())
    return witness


@pytest.mark.parametrize(("recipe", "dtype"), [(TRAINER, torch.float16), (FABRIC, torch.float32)], ids=["t", "f"])
def test_recipe(sim, recipe, dtype):
    names = {"lightning": lightning}
    exec(GIVEN + "module, witness = classifier(lightning, net), Witness(net)\n" + recipe, names)
    names["witness"].assert_saw(sim.device(), dtype)
    names["course"].assert_learned(Oracle(sim), names["net"].state_dict(), rounded_to=dtype)


def test_recipe_for_groups(sim):
    run = Observed()

    class TeacherAndStudent(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.teacher, self.student = run.model.teacher, run.model.student

        def training_step(self, batch, index):
            assert self.device == sim.device(0)
            return run.model(batch[0])

        def configure_optimizers(self):
            return sgd(self.student.parameters())

    exec(GROUPS, {"TeacherAndStudent": TeacherAndStudent, "loader": run.course.loader()})
    run.assert_right(Oracle(sim), (sim.device(0), sim.device(1)))


def test_recipe_for_batches(sim):
    class Graph:
        def __init__(self, nodes, edges):
            self.nodes, self.edges = nodes, edges

    @dataclass(frozen=True)
    class Batch:
        graph: Graph

    class Where(lightning.LightningModule):
        def predict_step(self, batch, index):
            return str(batch.graph.edges.device)

    class Deliberate(Where):
        def transfer_batch_to_device(self, batch, device, index):
            return batch

    exec(BATCHES, {"Graph": Graph})
    loader = DataLoader([0], collate_fn=lambda _: Batch(Graph(torch.ones(2), torch.ones(2))))
    trainer = quiet_trainer(lightning, **trainer_kwargs("sim"))
    assert [trainer.predict(module, loader) for module in (Where(), Deliberate())] == [["sim:0"], ["cpu"]]


def test_the_same_arguments_serve_both_import_names(sim):
    options = trainer_kwargs("sim:1", "bf16-mixed")
    for package in (lightning, pytorch_lightning):
        fit(options, package).assert_saw(sim.device(1), torch.bfloat16)


@pytest.mark.parametrize(
    ("precision", "dtype"),
    [("bf16-true", torch.bfloat16), ("16-true", torch.float16), (64, torch.float64), (16, torch.float16)],
)
def test_other_precisions(sim, precision, dtype):
    fit(trainer_kwargs("sim", precision)).assert_saw(sim.device(), dtype)


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
def test_a_precision_given_to_lightning_itself_is_not_lost(sim, lazy):
    fit(trainer_kwargs("sim"), precision="16-mixed").assert_saw(sim.device(), torch.float16)
    with pytest.raises(torchvet.TorchvetError, match="lazy has no autocast"):
        lightning.Fabric(**fabric_kwargs("lazy"), precision="bf16-mixed")
    with pytest.raises(torchvet.TorchvetError, match="two precisions"):
        lightning.Trainer(**trainer_kwargs("sim", "16-mixed"), precision="bf16-mixed")


@pytest.mark.filterwarnings("error:.*CUDA")
def test_mixed_precision_says_nothing_of_cuda(sim):
    fit(trainer_kwargs("sim", "16-mixed")).assert_loss_was_scaled()


def test_auto_and_gpu_follow_select_device(sim, monkeypatch):
    """The machine is made to seem to have one GPU, which has never been measured."""
    card = inventory.Device("sim", "sim", device_index=1, is_default=False, name=sim.device_name(1), kind="discrete")
    monkeypatch.setattr(inventory, "find", lambda sources: [card])
    fit(trainer_kwargs("auto")).assert_saw(torch.device("cpu"))
    fit(trainer_kwargs("gpu")).assert_saw(sim.device(1))
    assert lightning.Fabric(**fabric_kwargs("GPU")).device == sim.device(1)


def test_an_adapter_from_a_file_can_be_selected(project):
    chosen = torchvet.select_device(project.write("acme.py", ADAPTER))
    assert lightning.Fabric(**fabric_kwargs(chosen)).accelerator.name() == "acme"


def test_the_cache_is_released_after_fitting(sim):
    class Hungry(lightning.Callback):
        def on_train_end(self, *_):
            torch.empty(2**24, device=sim.device())
            assert torch.sim.memory_reserved() >= 2**26

    fit(trainer_kwargs("sim"), callbacks=[Hungry()])
    assert torch.sim.memory_reserved() < 2**26


def test_a_graph_device_launches_each_step_and_has_no_statistics(lazy):
    course, before = Course(steps=6), torch._lazy.metrics.counter_value("MarkStep") or 0
    trainer = quiet_trainer(lightning, **trainer_kwargs("lazy"))
    trainer.fit(classifier(lightning, course.model()), course.loader())
    assert torch._lazy.metrics.counter_value("MarkStep") - before >= 6
    assert trainer.accelerator.get_device_stats(lazy.device()) == {}


def test_fabric_takes_the_optimizer_before_the_model(lazy):
    fabric, course = lightning.Fabric(**fabric_kwargs("lazy")), Course()
    net = course.model()
    optimizer = fabric.setup_optimizers(torch.optim.Adagrad(net.parameters()))
    fabric.setup_module(net)
    assert list(map(id, optimizer.param_groups[0]["params"])) == list(map(id, net.parameters()))
    assert {optimizer.state[parameter]["sum"].device for parameter in net.parameters()} == {lazy.device()}


def test_a_model_that_was_placed_once_returns_to_its_group(sim):
    run, [group] = Observed(), torchvet.device_groups("sim", 2)

    class Module(lightning.LightningModule):
        def training_step(self, batch, index):
            return self.both(batch[0])

        def configure_optimizers(self):
            return torch.optim.Adagrad(self.both.student.parameters())  # which makes its state at once

    module, witness = Module(), Witness(run.model.student)
    module.both = run.model
    run.model.place(group)
    for _ in range(2):
        quiet_trainer(lightning, **trainer_kwargs("sim", devices=[group])).fit(module, run.course.loader())
    witness.assert_saw(group[1])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("lazy", "16-mixed"), "lazy has no autocast to float16, which precision '16-mixed' needs. It has: 32-true"),
        (("sim", "8-bit"), "must be one of 32-true"),
        (("smi",), "Did you mean sim"),
        (("npu",), "npu is unavailable"),
        ((torch.device("cpu"),), "a backend is a name"),
        (("sim", None, 3), "this machine has sim:0, sim:1"),
        (("sim", None, 0), "is not available"),
        (("sim", None, [2]), "there is no device 2"),
        (("sim", None, [0, 0]), "twice"),
        (("sim", None, "0,1"), "a count, a list"),
        (("sim:1", None, [0]), "disagree"),
    ],
)
def test_bad_input(sim, arguments, words):
    with pytest.raises(torchvet.TorchvetError, match=words):
        trainer_kwargs(*arguments)


def test_what_would_silently_train_alone_is_refused(sim):
    with pytest.raises(torchvet.TorchvetError, match="no process group"):
        trainer_kwargs("lazy", ddp={})
    with pytest.raises(torchvet.TorchvetError, match="several nodes need DDP"):
        lightning.Trainer(**trainer_kwargs("sim"), num_nodes=2)
    with pytest.raises(torchvet.TorchvetError, match="give devices=2 to trainer_kwargs"):
        lightning.Trainer(**{**trainer_kwargs("sim"), "devices": 2})


@pytest.mark.parametrize(("name", "size", "words"), [("sim", 3, "has 2"), ("sim", 0, "from 1"), ("sim:1", 1, "index")])
def test_groups_that_cannot_be_had(sim, name, size, words):
    with pytest.raises(torchvet.TorchvetError, match=words):
        torchvet.device_groups(name, size)
