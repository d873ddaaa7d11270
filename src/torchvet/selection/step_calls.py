"""The calls that one step of a model makes, each with the layer that first makes it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import nn
from torch.autograd.function import BackwardCFunction
from torch.utils._python_dispatch import TorchDispatchMode

from torchvet.analysis.prediction import EVERY_STEP, UPDATE
from torchvet.calls.description import CallSpec
from torchvet.calls.facts import facts_of
from torchvet.calls.recorder import Recorder
from torchvet.workloads.batches import tensors_in
from torchvet.workloads.estimate import copy_to, leaving_no_trace
from torchvet.workloads.workload import Workload, make_optimizer

_OUTSIDE = "the loss"
_UNSEEN = "unrecorded"
_MOST_BATCHES = 4


def step_calls(workload: Workload, batches: Iterable[Any], device: torch.device, *, training: bool) -> dict[str, str]:
    """A copy on `device` makes them. A call that needs a gradient stands for its backward pass, which is not run."""
    places = [_OUTSIDE]
    recorder = Recorder(device, lambda: places[-1], reads_values=False)
    unseen = _Unseen(recorder, lambda: places[-1])
    with leaving_no_trace(), torch.inference_mode(False), torch.set_grad_enabled(training):
        model = copy_to(workload.model, device).train(training)
        for name, layer in model.named_modules():
            if not isinstance(layer, torch.jit.ScriptModule):  # it takes no hooks
                label = f"{name or 'the model'}, a {type(layer).__name__}"
                layer.register_forward_pre_hook(lambda *_, label=label: places.append(label))
                layer.register_forward_hook(lambda *_: places.pop() and None)
        for batch in _of_distinct_shapes(batches):
            placed = copy_to(batch, device)
            if any(one.dtype == torch.int64 and not one.is_meta and (one < 0).any() for one in tensors_in(batch)):
                recorder.unread_indices = "integers", 0, 1, -100
            with recorder, unseen:
                loss = workload.loss(model, placed)
            unseen.lines |= dict.fromkeys(_custom_gradients(loss), "the model")
        if training:
            optimizer, places[:] = make_optimizer(workload, model), [UPDATE]
            for parameter in model.parameters():
                parameter.grad = torch.zeros_like(parameter) if parameter.requires_grad else None
            try:
                with recorder, unseen:
                    optimizer.step()
            except (RuntimeError, TypeError):  # it needs a closure, or sparse gradients
                unseen.lines[f"{_UNSEEN} {type(optimizer).__name__}.step"] = UPDATE
    lines = lines_of(recorder.by_place, training=training)
    return lines | unseen.lines | (traits_of(model) if training else {})


class _Unseen(TorchDispatchMode):
    """Notes the kernels that run outside any call that the recorder takes, as in TorchScript. Nothing covers those."""

    def __init__(self, recorder: Recorder, where: Callable[[], str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._recorder, self._where = recorder, where
        self.lines: dict[str, str] = {}

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not (self._recorder.is_inside or function.is_view or function.namespace == "profiler"):
            self.lines.setdefault(f"{_UNSEEN} {function}", self._where())
        with torch._C.DisableTorchFunction():
            return function(*args, **(kwargs or {}))


def _custom_gradients(loss: Any) -> Iterator[str]:
    """The backward pass of an `autograd.Function`, or of a reentrant checkpoint, makes calls of its own."""
    nodes = [one.grad_fn for one in tensors_in(loss) if one.grad_fn]
    seen = set(nodes)
    for node in nodes:  # it grows
        if isinstance(node, BackwardCFunction):
            yield f"{_UNSEEN} {type(node).__name__}"
        later = {one for one, _ in node.next_functions if one} - seen
        nodes += later
        seen |= later


def lines_of(calls: dict[str, list[CallSpec]], *, training: bool) -> dict[str, str]:
    lines: dict[str, str] = {}
    for place, specs in calls.items():
        for spec in specs:
            # Making a tensor on the CPU, as an optimizer does for its count of steps, is no work for the device.
            if not (place == UPDATE and all(not one.shape for one in spec.tensors)):
                lines.setdefault(facts_of(spec.make(None)), place)
            if (
                training
                and "dropout" in spec.operator
                and spec.kwargs.get("training", True)
                and spec.kwargs.get("p", 0)
            ):
                lines.setdefault("dropout-in-training", place)
    return lines | {f"{EVERY_STEP} {'training' if training else 'inference'}": "every step"}


def _of_distinct_shapes(batches: Iterable[Any]) -> list[Any]:
    """The first, the smallest and the largest ones."""
    by_shapes: dict[tuple[torch.Size, ...], Any] = {}
    for batch in batches:
        by_shapes.setdefault(tuple(one.shape for one in tensors_in(batch)), batch)
    by_size = sorted(by_shapes, key=lambda shapes: sum(one.numel() for one in shapes))
    return [
        by_shapes[shapes]
        for shapes in dict.fromkeys([next(iter(by_shapes)), by_size[0], *by_size[2 - _MOST_BATCHES :]])
    ]


def traits_of(model: nn.Module) -> dict[str, str]:
    distinct, every = dict(model.named_parameters()), dict(model.named_parameters(remove_duplicate=False))
    layers = dict(model.named_modules())
    # A layer that is used twice has its parameters once, and so nothing to untie.
    tied = [name for name in every if name not in distinct and name.rpartition(".")[0] in layers]
    frozen = [name for name, one in distinct.items() if not one.requires_grad]
    return {trait: names[0] for trait, names in (("tied-weights", tied), ("frozen-parameters", frozen)) if names}
