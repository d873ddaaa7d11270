"""The right batches reach the device. Each epoch is queued whole and read once."""

import multiprocessing
import sys
from functools import partial

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from torchvet.checks import level, tick
from torchvet.testing.datasets import upload_all
from torchvet.testing.races import delay_of
from torchvet.testing.timing import undisturbed
from torchvet.workloads.models import MODELS, Numbered, loss_and_gradients, mlp


@level("quick")
@pytest.mark.parametrize("workers", [0, 2], ids=["no-workers", "workers"])
def test_batches_reach_the_device(backend, device, oracle, workers):
    """Every batch, the short last one included, reaches a busy device unchanged and in order."""
    dataset = Numbered(100, width=4096)
    batches = iter(DataLoader(dataset, 8, num_workers=workers, prefetch_factor=4 if workers else None))
    with undisturbed():
        delay_of(backend, 0.005)()
        oracle.assert_equal(upload_all(batches, device), dataset.batches(8), "the batches")


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_start_beside_a_device_in_use(device, oracle, method):
    """Workers of each start method deliver their batches after the device has been used, and leave it working."""
    if method not in multiprocessing.get_all_start_methods() or (method == "fork" and sys.platform == "darwin"):
        pytest.skip(f"this system has no safe {method}")
    dataset, before = Numbered(20), torch.arange(8.0).to(device) + 1
    loader = DataLoader(dataset, 4, num_workers=1, multiprocessing_context=method)
    oracle.assert_equal(upload_all(loader, device), dataset.batches(4), "the batches")
    oracle.assert_equal(before * 2, torch.arange(1.0, 9.0) * 2, "a tensor from before the workers")


@level("quick")
def test_a_dataset_may_live_on_the_device(device, oracle):
    """A shuffled loader over tensors on the device yields batches there, with each sample once and its own label."""
    inputs = torch.arange(12.0)[:, None] + torch.zeros(5)
    dataset = TensorDataset(inputs.to(device), torch.arange(12).to(device))
    batches = list(DataLoader(dataset, 5, shuffle=True))
    assert {part.device.type for batch in batches for part in batch} == {device.type}, "a batch left the device"
    seen, labels = (torch.cat([part.cpu() for part in parts]) for parts in zip(*batches, strict=True))
    order = labels.argsort()
    oracle.assert_equal([seen[order], labels[order]], [inputs, torch.arange(12)], "the samples, sorted by label")


def test_a_validation_loader_may_run_inside_a_training_loop(device, oracle):
    """With a validation loader started in the middle of an epoch, gradients and validation outputs are right."""
    training, validation = Numbered(24), Numbered(7)
    loaders = [DataLoader(one, 4, num_workers=1, persistent_workers=True) for one in (training, validation)]

    def compute(outer, inner, net):
        weight, results = next(net.parameters()), {}
        for step, (inputs, labels) in enumerate(outer):
            results |= loss_and_gradients(net, inputs.to(weight, non_blocking=True), labels.to(weight.device))
            if step % 3 == 1:
                with torch.no_grad():
                    results[f"validation at {step}"] = [net(x.to(weight, non_blocking=True)) for x, _ in inner]
            tick()
        return results

    # The reference is computed from the datasets themselves.
    reference = partial(compute, training.batches(4), validation.batches(4))
    oracle.compare(partial(compute, *loaders), mlp(), reference=reference, uses="matmul", depth=MODELS["mlp"].depth)
