"""Really filling the device. These run only with `--fill-memory`, and never fill the host's memory."""

from functools import partial

import psutil
import pytest
import torch

from torchvet.errors import is_out_of_memory, one_line
from torchvet.memory.gauges import memory_of
from torchvet.testing.memory import MB, quiet_memory
from torchvet.workloads.models import MODELS, loss_and_gradients

pytestmark = pytest.mark.fills_memory

# Blocks of the first size are made until one is refused, and then blocks of the next.
SIZES = (128 * MB, 16 * MB)
# By now it shows whether a device of unknown kind takes its memory from the host.
TELLING = 512 * MB


class Filler:
    def __init__(self, backend, memory, max_memory):
        self.memory, self.blocks = memory, []
        self._is_known = backend.device_kind(backend.index) == "discrete"
        self._total, self._max_memory = backend.total_memory(backend.index), max_memory
        self._available = psutil.virtual_memory().available

    @property
    def taken(self):
        return sum(block.nbytes for block in self.blocks)

    def fill(self):
        """Whether each refusal said that memory ran out, by its text. The errors would keep tensors alive."""
        refusals = {}
        for size in SIZES:
            try:
                while True:
                    self.spare_the_host()
                    self.blocks.append(self.memory.block(size, len(self.blocks) + 1))
            except (RuntimeError, MemoryError) as error:
                refusals[one_line(error)] = is_out_of_memory(error)
        return refusals

    def drop(self, nbytes):
        """Drop the latest blocks, but never the first."""
        most = self.taken - nbytes
        while self.taken > most and len(self.blocks) > 1:
            self.blocks.pop()
        self.memory.settle()

    def spare_the_host(self):
        """Drivers on Windows go on into the host's memory when the device's is full."""
        lost = self._available - psutil.virtual_memory().available
        if not self._is_known and self.taken >= TELLING and lost > self.taken * 3 // 4:
            self.stop("the device takes its memory from the host")
        if lost > self._available // 2:
            self.stop("the device went on into the host's memory")
        if memory_of(psutil.Process()) > self._max_memory * 3 // 4:
            self.stop("the device's memory counts towards --max-memory, which is too low for it")
        if self._total and self.taken > 2 * self._total + self._available:
            self.assert_intact()
            pytest.fail(f"a device of {self._total // MB:,} MiB granted {self.taken // MB:,} MiB, and no error")

    def stop(self, reason):
        self.assert_intact()
        pytest.skip(f"filling stopped at {self.taken // MB:,} MiB, since {reason}")

    def assert_intact(self):
        for number, block in enumerate(self.blocks, start=1):
            found = [block[place].item() for place in (0, len(block) // 2, -1)]
            assert found == [number] * 3, f"block {number} of {len(self.blocks)} was filled with {number}: {found}"


@pytest.fixture
def filler(backend, max_memory):
    if backend.device_kind(backend.index) in ("integrated", "software"):
        pytest.skip("the device lives in the host's memory, which is never filled")
    with quiet_memory(backend) as memory:
        filler = Filler(backend, memory, max_memory)
        yield filler
        filler.blocks.clear()


def test_a_full_device_raises_and_keeps_its_tensors(filler, measured):
    """A device that is filled raises an error that says so, and every tensor that it granted keeps its values."""
    refusals = filler.fill()
    measured["filled bytes"] = filler.taken
    assert filler.blocks, f"not even {SIZES[-1] // MB} MiB were granted: {next(iter(refusals))}"
    filler.drop(SIZES[1])  # reading takes a little memory too
    filler.assert_intact()
    for text, is_clear in refusals.items():
        assert is_clear, f"the error does not say that memory ran out: {text}"


def test_a_device_that_was_full_can_be_used_again(device, oracle, filler):
    """After steps that ran out of memory, training is right, and what was dropped can be allocated again."""
    model = MODELS["mlp"]
    trains = partial(oracle.compare, loss_and_gradients, uses=model.uses, depth=model.depth)
    trains(model.build(), *model.batch())  # cuBLAS takes its own memory at its first use, and not from torch's cache
    filler.fill()
    first = filler.taken
    filler.drop(SIZES[0])
    weight = torch.ones(MB).to(device).requires_grad_()

    def too_large_a_step():
        hidden = weight
        while True:  # each layer keeps its output for the backward pass
            filler.spare_the_host()
            hidden = hidden.tanh()
            hidden[:1].cpu()

    for _ in range(3):  # as a search for the batch size does
        with pytest.raises((RuntimeError, MemoryError)):
            too_large_a_step()
        filler.memory.settle()
    filler.assert_intact()
    filler.blocks.clear()
    filler.memory.settle()
    trains(model.build(), *model.batch())
    filler.fill()
    # Other programs may have taken some of it in between.
    assert filler.taken >= first // 2, f"{first // MB:,} MiB fitted at first, and now only {filler.taken // MB:,}"
