"""Page-locked batches."""

from dataclasses import replace

import torch
from torch.utils.data import DataLoader

from torchvet.checks import level, requires
from torchvet.testing.datasets import Custom, Pair, collate_nested, upload_all
from torchvet.workloads.models import Numbered

pytestmark = requires("pinning")


@level("quick")
def test_pinning_gives_an_equal_tensor_on_the_host(backend, oracle):
    """A pinned copy is on the CPU, has the same dtype and values, and says that it is pinned; its source does not."""
    pinning, values = backend.pinning(), torch.arange(24.0).view(4, 6)
    sources = {
        "a plain tensor": values,
        "a transposed tensor": values.t(),
        "a slice": values[1:, ::2],
        "int64": values.long(),
        "bool": values > 5,
        "a large tensor": torch.randn(2**21),
    }
    for name, source in sources.items():
        pinned = pinning.pin(source)
        assert pinned.device.type == "cpu", f"pinning moved {name} to {pinned.device}"
        assert pinning.is_pinned(pinned), f"{name} is not pinned after pinning"
        assert not pinning.is_pinned(source), f"{name} says that it is pinned, and never was"
        oracle.assert_equal(pinned, source, f"{name}, pinned,")


def pinned_only(pinning, batches):
    for number, batch in enumerate(batches):
        assert all(pinning.is_pinned(part) for part in batch), f"batch {number} is not pinned"
        yield batch


@level("quick")
def test_a_loader_pins_its_batches(backend, device, oracle):
    """A loader that is asked to pin yields pinned batches, which reach the device unchanged."""
    pinning, dataset = backend.pinning(), Numbered(100, width=1024)
    loader = DataLoader(dataset, 8, **pinning.loader_options)
    oracle.assert_equal(upload_all(pinned_only(pinning, loader), device), dataset.batches(8), "the batches")


def test_the_pinning_thread_lasts_over_epochs(backend, device, oracle):
    """With persistent workers, batches are pinned and right in every epoch, also after one that was abandoned."""
    pinning, dataset = backend.pinning(), Numbered(60, width=1024)
    loader = DataLoader(dataset, 4, num_workers=2, persistent_workers=True, **pinning.loader_options)
    for epoch in range(3):
        batches = upload_all(pinned_only(pinning, loader), device)
        oracle.assert_equal(batches, dataset.batches(4), f"epoch {epoch}")
        next(iter(loader))


def test_pinning_reaches_into_nested_and_custom_batches(backend, oracle):
    """A loader pins the tensors in dicts, named tuples and lists, and asks a custom batch to pin itself."""
    pinning, dataset = backend.pinning(), Numbered(4)

    def collate(samples):
        batch = collate_nested(samples)
        return {**batch, "custom": replace(batch["custom"], pin=pinning.pin)}

    def tensors(batch):
        return {**batch["pair"]._asdict(), **dict(enumerate(batch["list"])), "custom": batch["custom"].inputs}

    (batch,) = DataLoader(dataset, 4, collate_fn=collate, **pinning.loader_options)
    assert (type(batch["pair"]), type(batch["custom"]), batch["name"]) == (Pair, Custom, "text")
    for name, tensor in tensors(batch).items():
        assert pinning.is_pinned(tensor), f"part {name!r} of the batch is not pinned"
    oracle.assert_equal(tensors(batch), tensors(collate([dataset[index] for index in range(4)])), "the batch")
