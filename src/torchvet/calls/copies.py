"""Making a live call on copies of its tensors, such as copies on the CPU, so that the caller sees no difference."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.grad_mode import _unsafe_preserve_version_counter
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from torchvet.calls.call import CPU, Call

Change = Callable[[Tensor], Tensor]

# Their running statistics change, and neither a schema nor a version counter says so.
_WITH_STATISTICS = re.compile(r"(batch|instance)_norm(?!_backward)")
# Some releases of torch do not count what these write.
_WRITING_LISTS = re.compile(r"_(fused|amp)_\w+_$")
# Their second result is the lengths of sequences, which torch wants on the CPU.
_WITH_LENGTHS = ("_pack_padded_sequence", "_pad_packed_sequence")


def on_copies(function: Callable[..., Any], args: Any, kwargs: Any, there: Change, back: Change) -> Any:
    """`there` copies an argument, or leaves it. `back` undoes that for a result. Gradients flow through both."""
    originals = {id(one): one for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor)}
    has_gradients = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(has_gradients):  # or a copy would count no writes
        copies = {identity: there(one) for identity, one in originals.items()}
    pairs = [(one, copies[identity]) for identity, one in originals.items() if copies[identity] is not one]
    versions = [copy._version for _, copy in pairs]
    args, kwargs = tree_map_only(Tensor, lambda one: copies[id(one)], (args, kwargs))
    result = function(*args, **kwargs)
    unseen = _uncounted_writes(function, args, kwargs)
    for (original, copy), version in zip(pairs, versions, strict=True):
        if copy._version != version or id(copy) in unseen:
            if original.shape != copy.shape:  # as for out=torch.empty(0)
                original.resize_(copy.shape)
            # An operator may write a weight without a gradient, as `embedding` does for `max_norm`.
            tracks = torch.set_grad_enabled(has_gradients and not (original.is_leaf and original.requires_grad))
            # A write that torch does not count must not be counted here, or an earlier call's backward pass raises.
            is_counted = copy._version != version or original.is_inference()
            with tracks, nullcontext() if is_counted else _unsafe_preserve_version_counter(original):
                original.copy_(copy.to(original.dtype).to(original.device))
    passed_on = {id(copies[identity]): one for identity, one in originals.items()}
    if getattr(function, "__name__", "") in _WITH_LENGTHS:
        passed_on[id(result[1])] = result[1]
    return tree_map_only(Tensor, lambda one: passed_on[id(one)] if id(one) in passed_on else back(one), result)


def on_the_cpu(device: torch.device, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """`device` is where the results go if no argument says otherwise."""
    named = [one.device if isinstance(one, Tensor) else one for one in tree_leaves((args, kwargs))]
    home = next((one for one in named if isinstance(one, torch.device) and one.type == device.type), device)
    home = CPU if kwargs.get("device") in (CPU, "cpu") else home
    args, kwargs = tree_map(lambda one: CPU if names_device(one, device) else one, (args, kwargs))
    return on_copies(function, args, kwargs, partial(_moved, CPU), partial(_moved, home))


def names_device(leaf: Any, device: torch.device) -> bool:
    return isinstance(leaf, torch.device | str) and str(leaf).partition(":")[0] == device.type


def _moved(device: torch.device, tensor: Tensor) -> Tensor:
    moved = tensor.to(device)
    # A new tensor that asks for its own gradient must stay a leaf.
    return moved.detach().requires_grad_() if device != CPU and tensor.requires_grad and tensor.is_leaf else moved


def _uncounted_writes(function: Callable[..., Any], args: Any, kwargs: Any) -> set[int]:
    """The ids of the tensors that may have been written although their versions have not changed."""
    name, call = getattr(function, "__name__", ""), Call("", function, args, kwargs)
    if _WRITING_LISTS.match(name):
        return set(map(id, call.tensors))
    # No versions are counted for a kernel that is called below autograd.
    written = [one for name, one in zip(call.names, call.tensors, strict=True) if name in call.written]
    if _WITH_STATISTICS.search(name):
        parameters = [one.name for one in function._schema.arguments] if hasattr(function, "_schema") else []
        given = zip(parameters, args, strict=False)
        statistics = [value for parameter, value in given if parameter.startswith("running_")]
        written += statistics if parameters else [one for one in call.tensors[1:] if not one.requires_grad]
    return set(map(id, written))
