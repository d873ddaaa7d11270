"""Sorting the kernels of a step into the families whose cost the bench measures."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from torchvet.calls.call import dtype_name
from torchvet.results.vocabulary import CallWork

_KERNELS = {
    "product": "mm addmm mv addmv dot",
    "batched_product": "bmm baddbmm",
    "softmax": "_softmax _log_softmax _safe_softmax",
    "layer_norm": "native_layer_norm _fused_rms_norm _weight_norm_interface",
    "batch_norm": "native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training",
    "group_norm": "native_group_norm",
    "embedding": "embedding _embedding_bag _embedding_bag_forward_only",
    "reduction": "sum mean amax amin max min argmax argmin var var_mean std any all prod linalg_vector_norm cumsum "
    "logsumexp mse_loss smooth_l1_loss huber_loss binary_cross_entropy binary_cross_entropy_with_logits",
    "indexing": "index index_select gather scatter scatter_add scatter_reduce index_add index_put nll_loss_forward "
    "nll_loss2d_forward",
    "copy": "clone copy _to_copy cat stack repeat flip roll tril triu constant_pad_nd reflection_pad1d "
    "reflection_pad2d replication_pad1d replication_pad2d pixel_shuffle im2col col2im",
    "arithmetic": "add sub rsub mul div neg abs relu leaky_relu hardtanh clamp clamp_min clamp_max where "
    "masked_fill pow maximum minimum eq ne lt le gt ge bitwise_and bitwise_or bitwise_not logical_not logical_and "
    "addcmul lerp fill zero zeros ones full zeros_like ones_like full_like new_zeros new_ones new_full arange "
    "scalar_tensor",
    "function": "glu _prelu_kernel log_sigmoid_forward hardswish hardsigmoid",
    "dropout": "rand randn rand_like randn_like randint bernoulli normal uniform",
}
_KIND_OF_KERNEL = {kernel: kind for kind, kernels in _KERNELS.items() for kernel in kernels.split()}
ATTENTION = ("scaled_dot_product_attention", "multi_head_attention_forward")
RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu", "lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell")
# Devices have one kernel for each of these functions, or each breaks it up in its own way.
_WHOLE = {
    **dict.fromkeys(ATTENTION, "attention"),
    **{name: "lstm" if name.startswith("lstm") else "gru" for name in RECURRENT},
    "dropout": "dropout",
}
_ELEMENTWISE = ("arithmetic", "function")
# They read only what they pick, but their gradient has the size of all that they pick from.
_LOOK_UPS = ("embedding", "indexing")


class CallCounter:
    """`begin` and `end` enclose each function of torch, and `add` is told of each kernel in it."""

    def __init__(self, weight_storages: frozenset[int]) -> None:
        self._weights = weight_storages
        self._calls: list[CallWork] = []
        self._operator, self._whole_flops, self._first = "", 0, 0
        self._has_kernels = False

    def begin(self, operator: str) -> None:
        self._operator, self._whole_flops, self._first = operator.strip("_"), 0, len(self._calls)
        self._has_kernels = False

    def add(self, func: Any, args: Any, inputs: Sequence[Tensor], outputs: Sequence[Tensor], flops: int) -> None:
        """Without outputs, it is a view or makes an empty tensor."""
        kernel, self._has_kernels = func.overloadpacket.__name__.removesuffix("_"), True
        if self._operator in _WHOLE and not (self._operator.startswith("multi") and kernel in ("mm", "addmm")):
            self._whole_flops += flops
        elif outputs:
            self._add(kernel, self._chained(_kind_of(func, kernel, args), outputs[0]), inputs, outputs[:1], flops)

    def end(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        kind, operator = _WHOLE.get(self._operator), self._operator
        if not (self._has_kernels and outputs):
            pass
        elif kind in ("lstm", "gru"):  # it costs a call for each step in time and each layer
            self._add_steps(kind, inputs, outputs)
        elif kind:
            own = [one for one in inputs if not self._is_weight(one)]
            self._add(operator, kind, own[:3], outputs[:1], self._whole_flops)
        elif len(self._calls) == self._first:
            backward = torch.is_grad_enabled() and outputs[0].requires_grad
            self._calls.append(CallWork(operator, operator, "view", "float32", backward, 1, 0, 0, 0))
        self._operator = ""

    def add_update(self, optimizer: Any, trained: Iterable[Tensor]) -> None:
        kind = "adam"
        if isinstance(optimizer, torch.optim.SGD):
            kind = "momentum" if optimizer.defaults["momentum"] else "sgd"
        self._calls += [
            CallWork("the optimizer", kind, kind, _dtype([one]), False, 1, 0, 0, one.numel()) for one in trained
        ]

    def add_upload(self, batch: Iterable[Tensor]) -> None:
        self._calls += [
            CallWork("moving the batch", "upload", "upload", "float32", False, 1, 0, one.numel(), 0) for one in batch
        ]

    def calls(self) -> list[CallWork]:
        """Calls whose sizes are within a factor of four count as so many of their mean."""
        groups: dict[tuple[object, ...], list[CallWork]] = {}
        for call, times in Counter(self._calls).items():
            size = (call.flops + call.elements + call.weights).bit_length() // 2
            groups.setdefault((*call[:5], size), []).append(call._replace(times=call.times * times))
        return [_mean(group) for group in groups.values()]

    def _is_weight(self, tensor: Tensor) -> bool:
        return storage_of(tensor) in self._weights

    def _chained(self, kind: str, output: Tensor) -> str:
        """A compiler fuses an elementwise operator with the one before it."""
        before = next((one for one in reversed(self._calls) if one.kind != "view"), None)
        follows = before and before.kind.removeprefix("chained_") in _ELEMENTWISE and before.elements > output.numel()
        return f"chained_{kind}" if follows and kind in _ELEMENTWISE else kind

    def _add(self, kernel: str, kind: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], flops: int) -> None:
        backward = torch.is_grad_enabled() and any(one.requires_grad for one in inputs)
        read = inputs[1:] if kind in _LOOK_UPS and not backward else inputs
        weights = sum(one.numel() for one in read if self._is_weight(one))
        elements = sum(one.numel() for one in (*read, *outputs)) - weights
        dtype = _dtype([*outputs, *inputs])
        self._calls.append(
            CallWork(self._operator or kernel, kernel, kind, dtype, backward, 1, flops, elements, weights)
        )

    def _add_steps(self, kind: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self._add(self._operator, kind, inputs, outputs[:1], self._whole_flops)
        whole, sequence, state = self._calls.pop(), outputs[0], outputs[-1]
        steps = 1
        if not self._operator.endswith("_cell") and state.numel():
            steps = max(1, len(state) * sequence.shape[:-1].numel() // state.shape[1])
        weights = whole.weights // (len(state) if steps > 1 else 1)
        self._calls.append(
            whole._replace(times=steps, flops=whole.flops // steps, elements=whole.elements // steps, weights=weights)
        )


def storage_of(tensor: Tensor) -> int:
    """The same number for a tensor and its views."""
    try:
        return int(tensor.untyped_storage()._cdata)
    except NotImplementedError:  # it is sparse, or under `vmap`
        return id(tensor)


def _kind_of(func: Any, kernel: str, args: Any) -> str:
    if kernel == "convolution":
        return "depthwise" if args[8] > 1 and args[1].shape[1] == 1 else "convolution"
    if "pool" in kernel or "upsample" in kernel:
        return "max_pooling" if "max" in kernel else "resampling"
    return _KIND_OF_KERNEL.get(kernel, "function" if torch.Tag.pointwise in func.tags else "other")


def _dtype(tensors: Sequence[Tensor]) -> str:
    """Integers and masks are taken to cost what float32 does."""
    return next((dtype_name(one.dtype) for one in tensors if one.is_floating_point() or one.is_complex()), "float32")


def _mean(group: Sequence[CallWork]) -> CallWork:
    times = sum(one.times for one in group)
    means: dict[str, Any] = {
        name: sum(one.times * getattr(one, name) for one in group) // times for name in CallWork._fields[-3:]
    }
    return group[0]._replace(times=times, **means)
