"""Defects that real models meet, and tiny samples do not."""

from typing import Any

import torch

from torchvet.sim.faults import fault, kit
from torchvet.sim.internals.dispatch import Kernel


@fault(
    "products-count-in-16-bits",
    area="models",
    aims=("test_calls[gat-long_training-float32]", "test_calls[autoencoder-inference-float32]"),
)
def products_count_in_16_bits() -> None:
    """A matrix product stops after 65,535 terms, as in a weight's gradient over many tokens."""

    @kit.wrap_kernel("mm.default", "addmm.default")
    def _(original: Kernel, *args: torch.Tensor, **kwargs: Any) -> Any:
        return original(*args[:-2], args[-2][:, :65_535], args[-1][:65_535], **kwargs)


@fault("rotary-halves-lose-their-offset", area="models", aims=("test_calls[llama-decoding-float16]",))
def rotary_halves_lose_their_offset() -> None:
    """`neg` of a float16 view of four dimensions reads from the start of its storage."""

    @kit.wrap_kernel("neg.default")
    def _(original: Kernel, tensor: torch.Tensor) -> Any:
        is_hit = tensor.dim() == 4 and tensor.dtype == torch.float16
        return original(tensor.as_strided(tensor.shape, tensor.stride(), 0) if is_hit else tensor)
