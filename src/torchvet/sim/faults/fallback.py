"""Operators that run on the CPU, and faults in the way there and back."""

from typing import Any

import torch
from torch import Tensor

from torchvet.sim import kernels
from torchvet.sim.faults import fault, kit
from torchvet.sim.internals.dispatch import Kernel, operator


def _chores(names: str) -> tuple[str, ...]:
    return tuple(f"test_no_operator_falls_back[{name}]" for name in names.split())


@fault(
    "optimizers-fall-back",
    area="fallback",
    report="https://github.com/microsoft/DirectML/issues/604",
    profile="dml",
    aims=_chores("sgd adam adamw clipping"),
)
def optimizers_fall_back() -> None:
    """The multi-tensor operators, which optimizers use by default, run on the CPU."""
    kit.fall_back("_foreach_add_", "_foreach_mul_", "_foreach_lerp_")


@fault(
    "scattered-operators-fall-back",
    area="fallback",
    aims=_chores("cnn relu_cnn unet lstm gru dropout losses metrics mixed_precision"),
)
def scattered_operators_fall_back() -> None:
    """A few operators of ordinary models run on the CPU, most of them only in the backward pass."""
    kit.fall_back("convolution_backward", "_thnn_fused_gru_cell_backward", "native_dropout", "smooth_l1_loss", "topk")
    kit.fall_back("_amp_update_scale_", "_thnn_fused_lstm_cell_backward_impl")


@fault("fallback-is-announced-once", area="fallback", aims=_chores("mlp transformer decoder"))
def fallback_is_announced_once() -> None:
    """GELU runs on the CPU, which is announced only the first time in a process."""
    announced: set[str] = set()
    kit.fall_back("gelu")

    @kit.wrap(kernels, "announce_fallback")
    def _(original: Kernel, name: str) -> None:
        if name not in announced:
            announced.add(name)
            original(name)


@fault(
    "lstm-falls-back-to-nothing",
    area="fallback",
    report="https://github.com/microsoft/DirectML/issues/677",
    profile="dml",
    aims=(*_chores("lstm"), "training::test_forward_pass_is_right[lstm]"),
    refusal=True,
)
def lstm_falls_back_to_nothing() -> None:
    """The fused LSTM cell is sent to the CPU, which has no such kernel."""
    kernels.host_kernels["_thnn_fused_lstm_cell"] = operator("_thnn_fused_lstm_cell")
    kit.fall_back("_thnn_fused_lstm_cell")


@fault(
    "silent-fallback",
    area="fallback",
    report="https://github.com/intel/torch-xpu-ops/issues/262",
    aims=("test_no_fallback_is_silent",),
)
def silent_fallback() -> None:
    """Group normalization is on a list of operators that go to the CPU without a warning."""

    @kit.wrap_operator("native_group_norm.default")
    def _(original: Kernel, inputs: Tensor, weight: Tensor, bias: Tensor, *args: Any) -> Any:
        on_host = operator("_to_cpu")([inputs, weight, bias])
        return tuple(result.to(inputs.device) for result in torch.native_group_norm(*on_host, *args))


@fault(
    "fallback-does-not-copy-back",
    area="fallback",
    report="https://github.com/microsoft/DirectML/issues/431",
    profile="dml",
    aims=("test_unusual_*[results]", "test_unusual_*[in_place]", "test_unusual_*[out]"),
)
def fallback_does_not_copy_back() -> None:
    """An operator that falls back fills a CPU copy of its output, and leaves the device's as it was."""
    kit.wrap_kernel("eye.m_out", "erfinv.out")(lambda original, *args, out: out)
    kit.wrap_kernel("erfinv_")(lambda original, target: target)


@fault("fallback-leaves-indices-unset", area="fallback", profile="dml", aims=("test_unusual_*[gradients]",))
def fallback_leaves_indices_unset() -> None:
    """Of an operator's two results only the first comes back from the CPU, so gradients go to the wrong places."""

    @kit.wrap_kernel("median.dim_values")
    def _(original: Kernel, *args: Any, values: Tensor, indices: Tensor) -> Any:
        original(*args, values=values, indices=indices)
        return values, indices.zero_()
