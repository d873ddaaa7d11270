"""Small jobs for the doctor, each with one cause planted."""

import functools
import os
import random
import threading
import time

import numpy
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

import torchvet

kept = []


class Net(nn.Module):
    def __init__(self, width=10):
        super().__init__()
        convolution = (nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Flatten())
        self.body = nn.Sequential(*convolution, nn.Dropout(0.2), nn.Linear(72, 32), nn.Softplus(), nn.LayerNorm(32))
        self.head = nn.Linear(32, width)

    def forward(self, images):
        return self.head(self.body(images))


class Images(Dataset):
    def __init__(self, length=20_000):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return torch.randn(3, 8, 8), index % 10


def cross_entropy(model, batch):
    return functional.cross_entropy(model(batch[0]), batch[1])


def job(model=None, loss=cross_entropy, train=None, validation=None, workers=0):
    loaders = (DataLoader(data or Images(), 16, shuffle=True, num_workers=workers) for data in (train, validation))
    return torchvet.Workload(model or Net(), next(loaders), loss, torch.optim.Adam, next(loaders))


def healthy():
    return job(workers=2)


def fits_only_once():
    """With its gradients it takes over half of the simulated device."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 2048), *(nn.Linear(2048, 2048) for _ in range(18)))
    return torchvet.Workload(model, [(torch.randn(2, 3, 8, 8), torch.tensor([1, 2]))], cross_entropy)


def branches_in_a_graph():
    def loss(model, batch):
        scores = model(batch[0])
        scores = torch.cond(scores.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (scores,))
        return functional.cross_entropy(scores, batch[1])

    return torchvet.Workload(Net(), DataLoader(Images(), 16), loss)


def refuses_dispatch_modes():
    def loss(model, batch):
        assert not torch._C._len_torch_dispatch_stack()
        return cross_entropy(model, batch)

    return job(loss=loss)


def healthy_with_habits():
    """Short epochs, a mapped file, a small cache, and a history of losses."""
    numpy.save("table.npy", numpy.ones((4000, 8192), "float32"))

    class Mapped(Images):
        table = numpy.load("table.npy", mmap_mode="r")

        def __getitem__(self, index):
            return torch.randn(3, 8, 8) * float(self.table[random.randrange(4000)].mean()), index % 10

    def loss(model, batch):
        value = cross_entropy(model, batch)
        kept.append((value.item(), value.detach()))
        return value

    return job(loss=loss, train=Mapped(), validation=Caching(80), workers=1)


def keeps_outputs_in_validation():
    def loss(model, batch):
        outputs = model(batch[0])
        if not model.training:
            kept.append(outputs)
        return functional.cross_entropy(outputs, batch[1])

    return job(Net(4096), loss)


def keeps_graphs():
    losses = []

    def loss(model, batch):
        losses.append(cross_entropy(model, batch)) if model.training else None
        return losses[-1]

    return job(loss=loss)


def sums_graphs():
    class Summing(Net):
        total = 0.0

    def loss(model, batch):
        value = cross_entropy(model, batch)
        model.total = model.total + value if model.training else model.total
        return value

    return job(Summing(), loss)


def keeps_tensors_out_of_sight():
    def loss(model, batch):
        if model.training:
            vars(threading).setdefault("hoard", []).append(torch.ones(50_000, device=batch[0].device))
        return cross_entropy(model, batch)

    return job(loss=loss)


class Caching(Images):
    def __init__(self, length=20_000):
        super().__init__(length)
        self.cache = {}

    def __getitem__(self, index):
        if index not in self.cache:
            self.cache[index] = numpy.ones(8192)
        return super().__getitem__(index)


def caches():
    return job(validation=Caching())


def caches_in_workers():
    return job(validation=Caching(), workers=2)


def caches_by_decorator():
    class Decorated(Images):
        @functools.cache  # noqa: B019
        def decode(self, index):
            return numpy.ones(8192)

        def __getitem__(self, index):
            self.decode(index)
            return super().__getitem__(index)

    return job(train=Decorated())


def copies_a_list_into_workers():
    class Listed(Images):
        def __init__(self):
            super().__init__()
            self.samples = [{"path": f"images/{number:0100}.jpg"} for number in range(400_000)]

        def __getitem__(self, index):
            assert all(self.samples[random.randrange(len(self.samples))]["path"] for _ in range(4))
            return super().__getitem__(index)

    return job(train=Listed(), workers=2)


def prefetches():
    class Padded(Images):
        def __getitem__(self, index):
            return *super().__getitem__(index), torch.zeros(2**16)

    workload = job()
    workload.val_data = DataLoader(Padded(), 16, num_workers=1, prefetch_factor=80)
    return workload


class Deadlocking(Images):
    served = 0

    def __getitem__(self, index):
        self.served += 1
        if self.served > 200:
            self.wait_for_the_lock()
        return super().__getitem__(index)

    def wait_for_the_lock(self):
        threading.Event().wait()


def freezes_in_a_worker():
    return job(validation=Deadlocking(), workers=1)


def aborts():
    def loss(model, batch):
        kept.append(None)
        if len(kept) > 30:
            os.abort()
        return cross_entropy(model, batch)

    return job(loss=loss)


def fills_the_memory():
    class Greedy(Images):
        def __getitem__(self, index):
            while True:
                kept.append(b"x" * 2**24)
                time.sleep(0.02)

    return job(validation=Greedy())


def starts_slowly():
    class Slow(Images):
        is_ready = False

        def __getitem__(self, index):
            time.sleep(0 if self.is_ready else 12)
            self.is_ready = True
            return super().__getitem__(index)

    return job(train=Slow())


def misplaces():
    class Pair:
        def __init__(self):
            self.images, self.labels = torch.randn(4, 3, 8, 8), torch.arange(4)

    class Shifted(Net):
        def __init__(self):
            super().__init__()
            self.shift = torch.ones(10)

        def forward(self, images):
            return super().forward(images) + self.shift

    return torchvet.Workload(
        Shifted(), [Pair()], lambda model, batch: cross_entropy(model, [batch.images, batch.labels])
    )


def takes_a_median():
    def loss(model, batch):
        return cross_entropy(model, batch) + batch[0].median()

    return job(loss=loss)


def has_a_typo():
    return job(loss=lambda model, batch: model(batch[0]).maen())


def has_no_batches():
    return torchvet.Workload(Net(), [], cross_entropy)


def returns_a_model():
    return Net()
