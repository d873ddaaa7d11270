"""Faults in the kernels of layers and losses."""

from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from torchvet.sim.faults import fault, kit
from torchvet.sim.internals import DEVICE_TYPE
from torchvet.sim.internals.dispatch import Kernel
from torchvet.sim.kernels.arithmetic import map_tensors, round_mantissa

_BACKWARD_KERNELS = """
    convolution_backward max_pool2d_with_indices_backward native_batch_norm_backward native_layer_norm_backward
    gelu_backward tanh_backward sigmoid_backward threshold_backward _softmax_backward_data
    embedding_dense_backward upsample_nearest2d_backward _thnn_fused_lstm_cell_backward_impl
    _thnn_fused_gru_cell_backward nll_loss_backward mse_loss_backward binary_cross_entropy_backward
"""
# For each group of layers.
_RARER_KERNELS = {
    "products": "_cdist_forward",
    "convolution": "reflection_pad2d",
    "pooling": "avg_pool3d",
    "normalization": "avg_pool3d",
    "activation": "mish",
    "dropout": "native_dropout_backward",
    "lookup": "scatter_add",
    "resampling": "upsample_bicubic2d",
    "padding": "reflection_pad2d",
    "functions": "erf",
    "losses": "huber_loss",
}


def _as_if_contiguous(tensor: Tensor) -> Tensor:
    """What a kernel reads if it ignores strides and offset. Past the storage's end it finds zeros."""
    stored = tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)
    return torch.cat([stored, tensor.new_zeros(tensor.numel())])[: tensor.numel()].view(tensor.shape)


@fault(
    "matmul-is-secretly-half",
    area="training",
    aims=(
        *("test_forward_pass_is_right[mlp]", "test_forward_pass_is_right[transformer]", "test_layer_*[linear]"),
        *("test_models_run_with_*", "test_encoder_*", "test_checkpointed_*", "test_gradients_of_gradients_*"),
    ),
)
def matmul_is_secretly_half() -> None:
    """Matrix products keep only float16's digits of their float32 factors, though full precision is declared."""

    @kit.wrap_kernel("mm.default", "addmm.default", "bmm.default", "_transformer_encoder_layer_fwd.default")
    def _(original: Kernel, *args: Any, **kwargs: Any) -> Any:
        return original(*map_tensors(round_mantissa, args), **kwargs)


@fault(
    "gradients-are-one-percent-off",
    area="training",
    aims=(
        *("test_loss_and_gradients_*", "test_training_step_*", "test_architecture_*", "test_relu_network_*"),
        *("test_layer_*convolution]", "test_layer_*[pooling]", "test_layer_*norm*", "test_layer_*[activation]"),
        *("test_layer_*[softmax]", "test_layer_*[resampling]", "test_recurrent_*", "test_packed_*"),
        *("test_multi_head_*", "test_loss_*[binary]", "test_loss_*[regression]", "test_hooks_*"),
        *("test_every_layer_*[recurrent]", "test_every_layer_*[attention]"),
    ),
)
def gradients_are_one_percent_off() -> None:
    """The hand-written backward kernels return gradients that are 1% too large."""

    @kit.wrap_kernel(*(f"{name}.default" for name in _BACKWARD_KERNELS.split()))
    def _(original: Kernel, *args: Any, **kwargs: Any) -> Any:
        return map_tensors(lambda gradient: gradient * 1.01, original(*args, **kwargs))


@fault(
    "fast-logarithm-and-norm",
    area="training",
    aims=("test_loss_*[divergence]", "test_loss_*[similarity]", "test_ctc_*", "test_gradient_clipping_*"),
)
def fast_logarithm_and_norm() -> None:
    """Logarithms and norms come from approximations that are good to two or three digits."""

    @kit.wrap_kernel("xlogy.Tensor", "_log_softmax.default", "linalg_vector_norm.default")
    def _(original: Kernel, *args: Any, **kwargs: Any) -> Any:
        return round_mantissa(original(*args, **kwargs), dropped_bits=16)


@fault(
    "layer-kernels-ignore-strides",
    area="training",
    aims=("test_backward_takes_gradients_of_any_layout", "test_image_layers_are_right_in_channels_last"),
)
def layer_kernels_ignore_strides() -> None:
    """Average pooling, and the backward pass of softmax, read their first argument as if it were contiguous."""

    @kit.wrap_kernel("avg_pool2d.default", "_softmax_backward_data.default")
    def _(original: Kernel, first: Tensor, *args: Any) -> Any:
        return original(_as_if_contiguous(first), *args)


@fault(
    "batch-norm-ignores-eval-mode",
    area="training",
    aims=("test_forward_pass_is_right[cnn]", "test_validation_between_steps_*", "test_layer_*[batch_norm]"),
)
def batch_norm_ignores_eval_mode() -> None:
    """Batch normalization uses the batch's statistics in eval mode too."""

    @kit.wrap_kernel("native_batch_norm.default")
    def _(original: Kernel, *args: Any) -> Any:
        return original(*args) if args[5] else original(*args[:3], None, None, True, *args[6:])


@fault("lstm-drops-its-second-bias", area="training", aims=("test_forward_pass_is_right[lstm]", "test_recur*[lstm]"))
def lstm_drops_its_second_bias() -> None:
    """The fused LSTM cell adds the input's bias twice, and the hidden state's not at all."""
    kit.wrap_kernel("_thnn_fused_lstm_cell.default")(lambda original, *args: original(*args[:4], *args[3:4]))


@fault(
    "repeated-indices-do-not-accumulate",
    area="training",
    aims=("test_layer_*[embedding]", "test_layer_*[indexing]", "test_architecture_*[decoder]"),
)
def repeated_indices_do_not_accumulate() -> None:
    """Where an index is repeated, one gradient overwrites the others."""

    @kit.wrap_kernel("embedding_dense_backward.default")
    def _(original: Kernel, gradient: Tensor, indices: Tensor, *args: Any) -> Any:
        return torch.zeros_like(original(gradient, indices, *args)).index_put_((indices,), gradient)

    kit.wrap_kernel("_index_put_impl_")(lambda original, target, index, values, *_: original(target, index, values))


@fault("bias-gradient-needs-the-weights", area="training", aims=("test_frozen_parameters_*",))
def bias_gradient_needs_the_weights() -> None:
    """A convolution computes its bias's gradient along with its weight's, so it is zero if the weight is frozen."""

    @kit.wrap_kernel("convolution_backward.default")
    def _(original: Kernel, *args: Any) -> Any:
        of_input, of_weight, of_bias = original(*args)
        return of_input, of_weight, of_bias if args[-1][1] or of_bias is None else of_bias.zero_()


@fault("dropout-backward-forgets-the-scale", area="training", aims=("test_dropout_*",))
def dropout_backward_forgets_the_scale() -> None:
    """Dropout's backward pass masks the gradient, but does not scale it."""
    kit.wrap_kernel("native_dropout_backward.default")(lambda original, gradient, mask, _: original(gradient, mask, 1))


@fault("attention-ignores-its-scale", area="training", aims=("test_attention_*",))
def attention_ignores_its_scale() -> None:
    """Scaled dot-product attention always uses its default scale."""
    kit.wrap_operator("scaled_dot_product_attention")(lambda original, *args, scale=None, **kw: original(*args, **kw))


@fault(
    "labels-are-sixteen-bits",
    area="training",
    aims=("test_cross_entropy_is_right_over_*", "test_loss_*[cross_entropy]"),
)
def labels_are_sixteen_bits() -> None:
    """The loss reads its labels as unsigned 16-bit numbers: large ones wrap, and negative ones go to class 0."""

    @kit.wrap_kernel("nll_loss_forward.default")
    def _(original: Kernel, scores: Tensor, labels: Tensor, *args: Any) -> Any:
        return original(scores, labels.clamp(min=0) % 2**16, *args)


@fault("layer-norm-backward-sums-one-block", area="training", aims=("test_gradients_are_right_at_a_realistic_size",))
def layer_norm_backward_sums_one_block() -> None:
    """The gradient of a layer normalization's bias takes in only the first 1,024 rows."""

    @kit.wrap_kernel("native_layer_norm_backward.default")
    def _(original: Kernel, gradient: Tensor, *args: Any) -> Any:
        of_input, of_weight, of_bias = original(gradient, *args)
        return of_input, of_weight, gradient[:1024].sum(0) if gradient.dim() == 2 else of_bias


@fault("mean-loss-keeps-the-first-batch-size", area="training", aims=("test_steps_are_right_when_the_batch_*",))
def mean_loss_keeps_the_first_batch_size() -> None:
    """The loss's backward kernel is built once, with the size of the batch that it first met as a constant."""
    constants: dict[str, Tensor] = {}

    @kit.wrap_kernel("nll_loss_backward.default")
    def _(original: Kernel, *args: Any) -> Any:
        return original(*args[:-1], constants.setdefault("total_weight", args[-1].clone()))


@fault("every-32nd-gradient-is-lost", area="training", aims=("test_every_step_of_*",))
def every_32nd_gradient_is_lost() -> None:
    """Whenever a ring of 32 buffers wraps round, one backward kernel's result is zero."""
    calls = count(1)
    kit.wrap_kernel("tanh_backward.default")(lambda original, *args: original(*args) * bool(next(calls) % 32))


@fault("activations-swallow-nan", area="training", aims=("test_non_finite_gradients_are_not_hidden",))
def activations_swallow_nan() -> None:
    """GELU is built for fast math, and turns NaN into zero."""
    kit.wrap_kernel("gelu.default")(lambda original, x, **kwargs: original(x.nan_to_num(), **kwargs))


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


@fault(
    "rarer-kernels-are-one-percent-off",
    area="training",
    aims=tuple(f"test_every_layer_*[{group}]" for group in _RARER_KERNELS),
)
def rarer_kernels_are_one_percent_off() -> None:
    """In each group of layers, one kernel that the stock models do not use gives results that are 1% too large."""

    @kit.wrap_kernel(*{f"{name}.default" for name in _RARER_KERNELS.values()})
    def _(original: Kernel, *args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs) * 1.01


@fault("fused-adam-has-one-step-count", area="training", aims=("test_any_sequence_of_optimizer_calls_*[fused]",))
def fused_adam_has_one_step_count() -> None:
    """Fused Adam corrects the bias of all parameters by the first one's count, though some have missed steps."""

    @kit.wrap_kernel("_fused_adam_.default", "_fused_adamw_.default")
    def _(original: Kernel, *args: Any, **kwargs: Any) -> Any:
        return original(*args[:5], [args[5][0]] * len(args[5]), **kwargs)


@fault(
    "detached-clone-shares-memory",
    area="training",
    aims=("test_any_sequence_of_optimizer_calls_*[one_by_one]", "test_any_sequence_of_optimizer_calls_*[foreach]"),
)
def detached_clone_shares_memory() -> None:
    """The clone of a vector that needs no gradient is an alias, so a checkpoint follows the weights."""

    @kit.wrap(Tensor, "clone")
    def _(original: Kernel, tensor: Tensor, **options: Any) -> Any:
        is_shared = tensor.device.type == DEVICE_TYPE and tensor.dim() == 1 and not tensor.requires_grad
        return tensor.detach() if is_shared else original(tensor, **options)
