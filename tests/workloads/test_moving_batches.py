from collections import Counter, OrderedDict, UserDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from types import MappingProxyType, SimpleNamespace

import pytest
import torch

import torchvet
from torchvet.workloads.batches import stranded, tensors_in
from torchvet.workloads.transfer import on_host

META = torch.device("meta")
Pair = namedtuple("Pair", "inputs labels")


@dataclass(frozen=True, slots=True)
class Frozen:
    inputs: object
    note: str = "kept"


class MovesInPlace:
    def __init__(self, inputs):
        self.inputs = inputs

    def to(self, device):
        self.inputs = self.inputs.to(device)


class Rooted:
    def __init__(self, inputs):
        self.inputs = inputs


BATCHES = {
    "nested": lambda x: {"a": [x, (x, {"b": x})], "text": "kept", "number": 3},
    "named tuple": lambda x: Pair(x, [x]),
    "ordered dict": lambda x: OrderedDict(a=x),
    "default dict": lambda x: defaultdict(list, a=x),
    "home-made mapping": lambda x: UserDict(a=x),
    "read-only mapping": lambda x: MappingProxyType({"a": x}),
    "deque": lambda x: deque([x]),
    "frozen dataclass": lambda x: Frozen([x]),
    "namespace": lambda x: SimpleNamespace(inputs=x),
    "object that moves in place": MovesInPlace,
    "packed sequence": lambda x: torch.nn.utils.rnn.pack_sequence([x]),
}


@pytest.mark.parametrize("kind", BATCHES)
def test_a_batch_keeps_its_type_and_the_original_stays(kind):
    batch = BATCHES[kind](torch.ones(2))
    moved = torchvet.to_device(batch, META)
    assert type(moved) is type(batch)
    assert {tensor.device for tensor in tensors_in(moved) if tensor.is_floating_point()} == {META}
    assert {tensor.device.type for tensor in tensors_in(batch)} == {"cpu"}


def test_a_class_with_no_way_to_move_needs_the_hook():
    batch = [Rooted(torch.ones(2))]
    assert "to_device.register" in stranded(torchvet.to_device(batch, META), META)

    @torchvet.to_device.register(Rooted)
    def _(batch, device):
        return Rooted(batch.inputs.to(device))

    assert torchvet.to_device(batch, META)[0].inputs.is_meta


def test_an_object_that_has_only_cuda_is_moved_and_stays_as_it_is():
    class Batch:
        def __init__(self):
            self.parts = {"x": torch.ones(2)}

        def cuda(self):
            self.parts["x"] = self.parts["x"].cuda(non_blocking=True)
            return self

    batch = Batch()
    assert torchvet.to_device(batch, torch.device("meta")).parts["x"].is_meta and batch.parts["x"].is_cpu


def test_a_counter_keeps_its_counts():
    """`MultiStepLR` keeps its milestones in one."""
    assert on_host({"milestones": Counter([2])}) == {"milestones": {2: 1}}
    assert torchvet.to_device(Counter("a"), META) == {"a": 1}
