"""What the checks of autocast share."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from torchvet.probes.oracle import dtype_name


def assert_dtype(tensor: Tensor, dtype: torch.dtype, what: str) -> None:
    assert tensor.dtype == dtype, f"{what} has dtype {dtype_name(tensor.dtype)}, not {dtype_name(dtype)}"


def assert_products_are_in(dtype: torch.dtype, device: torch.device, when: str = "under autocast") -> None:
    """Multiply float32 matrices, here and now.

    A check that autocast leaves something alone calls this too, or an autocast that does nothing would pass it.
    """
    square = torch.ones(4, 4).to(device)
    assert_dtype(square @ square, dtype, f"{when}, a product of float32 matrices")


def mixed_loss(dtype: torch.dtype, device: torch.device) -> Callable[[nn.Module, Tensor, Tensor], Tensor]:
    """The forward pass of mixed-precision training, for a model that ends in a linear layer."""

    def loss(net: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(device.type, dtype):
            logits = net(inputs)
            assert_dtype(logits, dtype, "under autocast, the model's output")
            return functional.cross_entropy(logits, labels)

    return loss
