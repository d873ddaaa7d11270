"""Faults in what training keeps from step to step: parameters, gradients, optimizer state and saved tensors."""

from typing import Any

import torch
from torch import Tensor, nn

from torchvet.sim.faults import fault, kit
from torchvet.sim.internals import DEVICE_TYPE
from torchvet.sim.internals.dispatch import Kernel


@fault(
    "updates-go-to-a-copy",
    area="training",
    aims=(
        *("test_model_learns", "test_optimizer_steps_*", "test_optimizer_implementation_*", "test_fused_*"),
        *("test_optimizer_continues_*", "test_gradients_accumulate_*", "test_training_step_*[mlp]"),
    ),
)
def updates_go_to_a_copy() -> None:
    """Kernels that add in place do so in a staging buffer, which is never copied back."""

    @kit.wrap_kernel("add_.Tensor", "addcdiv_", "addcmul_", "_fused_sgd_", "_fused_adam_", "_fused_adamw_")
    def _(original: Kernel, target: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(target, list):
            return original([one.clone() for one in target], *args, **kwargs)
        original(target.clone(), *args, **kwargs)
        return target


@fault(
    "in-place-kernels-miss-strided-targets",
    area="training",
    aims=("test_optimizer_updates_parameters_that_are_not_*", "test_gradients_follow_writes_through_views"),
)
def in_place_kernels_miss_strided_targets() -> None:
    """Some in-place kernels make their target contiguous first, and then write to that copy."""

    @kit.wrap_kernel("addcdiv_", "addcmul_", "mul_.Tensor")
    def _(original: Kernel, target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        original(target.contiguous(), *args, **kwargs)
        return target


@fault("foreach-stops-after-one-batch", area="training", aims=("test_optimizer_reaches_every_*",))
def foreach_stops_after_one_batch() -> None:
    """A multi-tensor addition handles the 110 tensors that fit one launch, and drops the rest."""

    @kit.wrap_operator("_foreach_add_.List")
    def _(original: Kernel, targets: list[Tensor], terms: list[Tensor], **kwargs: Any) -> Any:
        return original(targets[:110], terms[:110], **kwargs)


@fault("step-size-is-built-into-the-kernel", area="training", aims=("test_each_step_uses_the_current_*",))
def step_size_is_built_into_the_kernel() -> None:
    """Adam's update kernel is cached by shape, with the factor of its first call as a constant."""
    factors: dict[torch.Size, float] = {}

    @kit.wrap_kernel("addcdiv_")
    def _(original: Kernel, target: Tensor, *args: Any, value: float = 1) -> Any:
        return original(target, *args, value=factors.setdefault(target.shape, value))


@fault(
    "inference-mode-needs-a-version-counter",
    area="training",
    report="https://github.com/microsoft/DirectML/issues/602",
    profile="dml",
    aims=("test_models_run_with_*[inference_mode]", "test_training_goes_on_after_inference_mode"),
)
def inference_mode_needs_a_version_counter() -> None:
    """A linear layer raises in inference mode, and works under `no_grad`."""

    @kit.wrap_operator("addmm.default")
    def _(original: Kernel, *args: Any, **kwargs: Any) -> Any:
        if torch.is_inference_mode_enabled():
            raise RuntimeError("Cannot set version_counter for inference tensor")
        return original(*args, **kwargs)


@fault("backward-reuses-its-inputs", area="training", aims=("test_a_retained_graph_*",))
def backward_reuses_its_inputs() -> None:
    """The backward kernel of tanh uses the saved output as scratch space."""

    @kit.wrap_kernel("tanh_backward.default")
    def _(original: Kernel, gradient: Tensor, output: Tensor) -> Tensor:
        return gradient * (1 - output.square_())


@fault("write-leaves-the-version-alone", area="training", aims=("test_overwriting_a_saved_tensor_is_an_error",))
def write_leaves_the_version_alone() -> None:
    """Zeroing a tensor goes round autograd, which then cannot tell that a saved tensor has changed."""

    @kit.wrap(torch.Tensor, "zero_")
    def _(original: Kernel, tensor: Tensor) -> Tensor:
        original(tensor.data if tensor.device.type == DEVICE_TYPE else tensor)
        return tensor


@fault("upload-cuts-the-graph", area="training", aims=("test_gradients_cross_*",))
def upload_cuts_the_graph() -> None:
    """A tensor that is moved to the device becomes a leaf, so that no gradient comes back."""

    @kit.wrap(torch.Tensor, "to")
    def _(original: Kernel, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        moved = original(tensor, *args, **kwargs)
        return moved if moved.device == tensor.device else moved.detach().requires_grad_(moved.requires_grad)


@fault(
    "moving-a-module-rebuilds-it",
    area="training",
    aims=("test_moving_a_module_*", "test_optimizer_made_before_*"),
)
def moving_a_module_rebuilds_it() -> None:
    """`Module.to` makes new, trainable parameters without gradients, and turns every buffer into float32."""

    @kit.wrap(nn.Module, "to")
    def _(original: Kernel, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        for layer in module.modules() if DEVICE_TYPE in str(args) else ():
            for name, parameter in list(layer.named_parameters(recurse=False)):
                setattr(layer, name, nn.Parameter(parameter.detach().clone()))
            for name, buffer in list(layer.named_buffers(recurse=False)):
                setattr(layer, name, buffer.float())
        return original(module, *args, **kwargs)


@fault("packed-weights-go-stale", area="training", aims=("test_loading_a_state_dict_*", "test_validation_between_*"))
def packed_weights_go_stale() -> None:
    """Without gradients, a linear layer keeps a repacked copy of its weight, and does not notice changes to it."""
    packed: dict[int, tuple[Tensor, Tensor]] = {}

    @kit.wrap_operator("linear.default")
    def _(original: Kernel, inputs: Tensor, weight: Tensor, *bias: Tensor) -> Any:
        if not torch.is_grad_enabled():
            weight = packed.setdefault(id(weight), (weight, weight.clone()))[1]
        return original(inputs, weight, *bias)
