"""Faults between calls: each kernel is right when it is called once, on new tensors."""

from typing import Any

import torch
from torch import Tensor

from torchvet.sim.faults import fault, kit
from torchvet.sim.internals.dispatch import Kernel

# Smaller tensors take another kernel.
_LARGE = 2**12


@fault("fused-attention-keeps-its-last-keys", area="models", aims=("test_generation_with_a_cache_is_right",))
def fused_attention_keeps_its_last_keys() -> None:
    """Attention from one token reuses its last packed keys if the shape is the same, even those of another layer."""
    packed: dict[torch.Size, Tensor] = {}

    @kit.wrap_operator("scaled_dot_product_attention")
    def _(original: Kernel, query: Tensor, key: Tensor, *args: Any, **kwargs: Any) -> Any:
        if query.shape[-2] != 1:
            packed.clear()
        else:
            key = packed.setdefault(key.shape, key)
        return original(query, key, *args, **kwargs)


@fault("convolution-keeps-its-packed-weights", area="models", aims=("test_training_a_resnet_is_right",))
def convolution_keeps_its_packed_weights() -> None:
    """A wide convolution packs a parameter once, and does not notice that the optimizer has changed it."""
    packed: dict[int, tuple[Tensor, Tensor]] = {}

    @kit.wrap_operator("conv2d.default")
    def _(original: Kernel, inputs: Tensor, weight: Tensor, *args: Any) -> Any:
        if weight.numel() > _LARGE:
            first = packed.setdefault(id(weight), (weight, weight.detach().clone()))[1]
            weight = weight + (first - weight.detach())
        return original(inputs, weight, *args)


@fault("convolution-returns-its-workspace", area="models", aims=("test_a_diffusion_loop_is_right",))
def convolution_returns_its_workspace() -> None:
    """Without gradients a wide convolution returns its layer's workspace, which the next call overwrites."""
    workspaces: dict[tuple[int, torch.Size], tuple[Tensor, Tensor]] = {}

    @kit.wrap_operator("conv2d.default")
    def _(original: Kernel, inputs: Tensor, weight: Tensor, *args: Any) -> Any:
        result = original(inputs, weight, *args)
        if torch.is_grad_enabled() or weight.numel() <= _LARGE:
            return result
        return workspaces.setdefault((id(weight), result.shape), (weight, result))[1].copy_(result)


@fault("zeroing-a-large-gradient-is-put-off", area="models", aims=("test_fine_tuning_a_decoder_is_right",))
def zeroing_a_large_gradient_is_put_off() -> None:
    """Zeroing a large gradient is left to the next kernel that writes it, and accumulation does not know that."""

    @kit.wrap(torch.optim.Optimizer, "zero_grad")
    def _(original: Kernel, optimizer: torch.optim.Optimizer, set_to_none: bool = True) -> None:
        gradients = [one.grad for group in optimizer.param_groups for one in group["params"]]
        kept = [(one, one.clone()) for one in gradients if one is not None and not one.is_cpu and one.numel() > _LARGE]
        original(optimizer, set_to_none)
        for gradient, values in kept:
            gradient.copy_(values)
