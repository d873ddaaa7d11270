"""`hpu` is a device type of torch's own, which Python cannot supply: this module only notes its calls."""

from types import SimpleNamespace

import torch

calls = []
fallbacks = {}


def mark_step():
    calls.append("mark_step")


torch.hpu = SimpleNamespace(
    is_available=lambda: True,
    device_count=lambda: 8,
    get_device_name=lambda device: "GAUDI2",
    synchronize=lambda: calls.append("synchronize"),
    memory_allocated=lambda device: 1,
    memory_reserved=lambda device: 96 * 2**30,
    metric_global=lambda name: SimpleNamespace(
        stats=lambda: [("TotalNumber", sum(fallbacks.values())), ("FallbackOps", dict(fallbacks))]
    ),
)
