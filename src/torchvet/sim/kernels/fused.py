"""Host kernels for operators that torch expects of an accelerator, where the CPU's is missing or will not do."""

from typing import Any

import torch
from torch import Tensor

from torchvet.sim.internals.dispatch import Kernel


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    gates = (_biased(input_gates, input_bias) + _biased(hidden_gates, hidden_bias)).chunk(4, 1)
    admit, keep, candidate, emit = gates[0].sigmoid(), gates[1].sigmoid(), gates[2].tanh(), gates[3].sigmoid()
    new_cell = keep * cell + admit * candidate
    return emit * new_cell.tanh(), new_cell, torch.cat([admit, keep, candidate, emit], 1)


def _lstm_cell_backward(
    grad_hidden: Tensor | None,
    grad_cell: Tensor | None,
    cell: Tensor,
    new_cell: Tensor,
    workspace: Tensor,
    has_bias: bool,
) -> tuple[Tensor | None, ...]:
    admit, keep, candidate, emit = workspace.chunk(4, 1)
    squashed = new_cell.tanh()
    grad_hidden = torch.zeros_like(cell) if grad_hidden is None else grad_hidden
    total = _biased(grad_hidden * emit * (1 - squashed**2), grad_cell)
    grad_gates = torch.cat(
        [
            total * candidate * admit * (1 - admit),
            total * cell * keep * (1 - keep),
            total * admit * (1 - candidate**2),
            grad_hidden * squashed * emit * (1 - emit),
        ],
        1,
    )
    return grad_gates, total * keep, grad_gates.sum(0) if has_bias else None


def _gru_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    input_reset, input_keep, input_new = _biased(input_gates, input_bias).chunk(3, 1)
    hidden_reset, hidden_keep, hidden_new = _biased(hidden_gates, hidden_bias).chunk(3, 1)
    reset, keep = (input_reset + hidden_reset).sigmoid(), (input_keep + hidden_keep).sigmoid()
    candidate = (input_new + reset * hidden_new).tanh()
    workspace = torch.cat([reset, keep, candidate, hidden, hidden_new], 1)
    return candidate + keep * (hidden - candidate), workspace


def _gru_cell_backward(grad: Tensor, workspace: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    reset, keep, candidate, hidden, hidden_new = workspace.chunk(5, 1)
    grad_new = grad * (1 - keep) * (1 - candidate**2)
    grad_keep = grad * (hidden - candidate) * keep * (1 - keep)
    grad_reset = grad_new * hidden_new * reset * (1 - reset)
    grad_input = torch.cat([grad_reset, grad_keep, grad_new], 1)
    grad_hidden = torch.cat([grad_reset, grad_keep, grad_new * reset], 1)
    biases = (grad_input.sum(0), grad_hidden.sum(0)) if has_bias else (None, None)
    return grad_input, grad_hidden, grad * keep, *biases


def _dropout(tensor: Tensor, p: float, train: bool | None, *, generator: torch.Generator) -> tuple[Tensor, ...]:
    """The CPU's kernel takes no generator."""
    if train is False:
        return tensor.clone(), torch.ones_like(tensor, dtype=torch.bool)
    mask = torch.empty_like(tensor, dtype=torch.bool).bernoulli_(1 - p, generator=generator)
    return tensor * mask * (0.0 if p == 1 else 1 / (1 - p)), mask


def _zeros(size: list[int], **options: Any) -> Tensor:
    """The CPU's kernel gives a tensor with no storage."""
    return torch.zeros(size, **options)


# These take a generator, though their operators do not.
RANDOM = ("native_dropout",)

KERNELS: dict[str, Kernel] = {
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_lstm_cell_backward_impl": _lstm_cell_backward,
    "_thnn_fused_gru_cell": _gru_cell,
    "_thnn_fused_gru_cell_backward": _gru_cell_backward,
    "native_dropout": _dropout,
    "_efficientzerotensor": _zeros,
    # The CPU's kernel reads past the end of a broadcast tensor.
    "median.dim": lambda tensor, *args, **kwargs: torch.median(tensor.contiguous(), *args, **kwargs),
    # The device has no nested tensors. This answer keeps TransformerEncoder from making one.
    "_nested_tensor_from_mask_left_aligned": lambda tensor, mask: False,
}
