"""What the checks of the area `frameworks` leave out: the docs, bad input, and the corners."""

import pytest
import torch
from accelerate.state import AcceleratorState, GradientState
from accelerate.utils import GradScalerKwargs
from recipes import GIVEN, recipes
from support import needs_sim
from torch.utils.data import DataLoader, IterableDataset

import torchvet
from torchvet.integrations.accelerate import make_accelerator
from torchvet.oracle.assertions import Oracle
from torchvet.testing.course import Course, sgd

pytestmark = needs_sim


@pytest.fixture(autouse=True)
def fresh_state():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


class Box:
    def __init__(self, values):
        self.values = values


torchvet.to_device.register(Box, lambda box, device: Box(box.values.to(device)))


def test_recipe(sim):
    names = {}
    exec(GIVEN + "witness = Witness(net[-1])\n" + recipes("frameworks.md")[2], names)
    names["witness"].assert_saw(sim.device(), torch.bfloat16)
    names["course"].assert_learned(Oracle(sim), names["net"].state_dict(), accumulation=2, rounded_to=torch.bfloat16)


def test_the_index_and_the_scalers_options_are_honoured(sim):
    accelerator = make_accelerator("sim:1", "fp16", kwargs_handlers=[GradScalerKwargs(init_scale=8.0)])
    assert (accelerator.device, torch.sim.current_device()) == (sim.device(1), 1)
    assert accelerator.scaler.scale(torch.ones(1, device=accelerator.device)).item() == 8
    assert accelerator.mixed_precision == "fp16"


def test_the_optimizer_may_come_before_the_model(lazy):
    accelerator, net = make_accelerator("lazy"), Course().model()
    optimizer = accelerator.prepare(sgd(net.parameters()))
    accelerator.prepare(net)
    assert list(map(id, optimizer.param_groups[0]["params"])) == list(map(id, net.parameters()))


def test_custom_batches_arrive_from_any_loader(sim):
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(range(3))

    def contents(loader):
        return [(box.values.item(), box.values.device.type) for box in loader]

    accelerator = make_accelerator("sim")
    listed, streamed, kept = (
        DataLoader(data, collate_fn=lambda rows: Box(torch.tensor(rows))) for data in (range(3), Stream(), range(1))
    )
    listed, streamed = accelerator.prepare(listed, streamed)
    assert contents(accelerator.prepare(listed)) == contents(streamed) == [(0, "sim"), (1, "sim"), (2, "sim")]
    assert isinstance(listed, DataLoader) and (len(listed), listed.total_batch_size) == (3, 1)
    assert contents(accelerator.skip_first_batches(listed, 2)) == [(2, "sim")]
    assert contents(accelerator.prepare(kept, device_placement=[False])) == [(0, "cpu")]


def test_freeing_memory_releases_the_cache(sim):
    accelerator = make_accelerator("sim")
    torch.empty(2**24, device=accelerator.device)
    assert torch.sim.memory_reserved() >= 2**26
    accelerator.free_memory()
    assert torch.sim.memory_reserved() < 2**26


def test_a_second_device_or_precision_is_refused(sim):
    first = make_accelerator("sim", "fp16")
    for arguments in [("sim:1", "fp16"), ("sim", "no")]:
        with pytest.raises(torchvet.TorchvetError, match=r"has them already \(sim:0, fp16\)"):
            make_accelerator(*arguments)
    assert first.mixed_precision == make_accelerator("sim", "fp16").mixed_precision == "fp16"


def test_a_precision_that_the_backend_lacks(lazy):
    with pytest.raises(torchvet.TorchvetError, match=r"lazy has no autocast to bfloat16.*It has: no\."):
        make_accelerator("lazy", "bf16")


@pytest.mark.parametrize("name", ["sim", "lazy"])
def test_processes_that_would_each_train_alone_are_refused(sim, monkeypatch, name):
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(torchvet.TorchvetError, match=f"cannot run 2 processes on {name}"):
        make_accelerator(name)
