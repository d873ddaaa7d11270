"""How much work a step is, from one forward pass of a copy that holds shapes and no values.

There is no backward pass: one that runs before a backend is loaded can break that backend's own.
"""

from __future__ import annotations

import copy
import random
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy
import psutil
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import flop_registry

from torchvet.calls.call import CPU
from torchvet.errors import one_line
from torchvet.results.vocabulary import Family, Work
from torchvet.workloads.batches import tensors_in
from torchvet.workloads.call_work import ATTENTION, RECURRENT, CallCounter, storage_of
from torchvet.workloads.workload import Workload, make_optimizer

META = torch.device("meta")
# An optimizer like Adam: its operators for each tensor, and how often they read or write its bytes.
_UPDATE_OPERATORS, _UPDATE_TRAFFIC = 8, 18
# Weights, gradients and two moments.
_COPIES_IN_TRAINING = 4
_LOOK_UPS = ("embedding", "index", "index_select", "gather", "_embedding_bag")


class TooLargeToRun(Exception):
    """The model needs values to run, and a copy with values would not fit the host."""


def estimate(candidates: Sequence[Workload], batch: Any, *, training: bool) -> tuple[Workload, Work]:
    """The first candidate that runs on the batch, and its work. Raises the first one's error if none does."""
    model = candidates[0].model
    # Code that branches on values needs a real batch, or even real weights.
    places = [(META, META), (META, CPU)]
    if fits_the_host(model, training=training):
        places.append((CPU, CPU))
    for weights_on, batch_on in places:
        errors = []
        for workload in candidates:
            try:
                with leaving_no_trace(), torch.inference_mode(False):
                    twin = copy_to(model, weights_on).train(training)
                    return workload, count_work(workload, twin, copy_to(batch, batch_on), training)
            except Exception as raised:
                errors.append(raised)
    error = next((error for error in errors if not isinstance(error, TypeError)), errors[0])
    raise error if (CPU, CPU) in places else TooLargeToRun(one_line(error))


def fits_the_host(model: nn.Module, *, training: bool) -> bool:
    return bool(least_memory(model, training=training) < psutil.virtual_memory().available / 2)


def least_memory(model: nn.Module, *, training: bool) -> int:
    """Bytes without the activations."""
    return _size(*model.buffers()) + sum(
        _size(one) * (_COPIES_IN_TRAINING if training and one.requires_grad else 1) for one in model.parameters()
    )


def copy_to(value: Any, device: torch.device) -> Any:
    """A deep copy with its tensors made on `device` at once, and without gradients."""
    twins: dict[int, Any] = {}
    for tensor in tensors_in(value):
        if not nn.parameter.is_lazy(tensor):
            twin = tensor.detach().to(device, copy=True)
            twins[id(tensor)] = nn.Parameter(twin, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else twin
    return copy.deepcopy(value, twins)


def _size(*tensors: Tensor) -> int:
    return sum(0 if nn.parameter.is_lazy(one) else one.numel() * one.element_size() for one in tensors)


@contextmanager
def leaving_no_trace() -> Iterator[None]:
    states = random.getstate(), numpy.random.get_state(), torch.get_rng_state()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        random.setstate(states[0])
        numpy.random.set_state(states[1])
        torch.set_rng_state(states[2])


@contextmanager
def _unfused() -> Iterator[None]:
    """Fused CPU kernels would hide the products inside them."""
    had_mkldnn = torch.backends.mkldnn.enabled
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mkldnn.enabled = had_mkldnn


def count_work(workload: Workload, model: nn.Module, batch: Any, training: bool) -> Work:
    """`model` is a copy of the workload's, which the step may change."""
    storages = frozenset(map(storage_of, _weights(model)))
    counter, moved = CallCounter(storages), list(tensors_in(batch))
    layers = _Layers(set(storages), counter)
    operators = _Operators(layers)
    saving = torch.autograd.graph.saved_tensors_hooks(layers.keep, lambda tensor: tensor)
    with torch.set_grad_enabled(training), _unfused(), saving, layers, operators:
        workload.loss(model, batch)
    trained = [one for one in model.parameters() if training and one.requires_grad]
    counter.add_upload(moved)
    counter.add_update(trained and _optimizer_of(workload, model), trained)
    family: Family = layers.family or ("convolutional" if operators.convolved > operators.flops / 2 else "dense")
    return Work(
        flops=operators.flops,
        traffic=operators.traffic + _UPDATE_TRAFFIC * _size(*trained),
        operators=max(1, operators.count + _UPDATE_OPERATORS * len(trained)),
        memory=least_memory(model, training=training) + layers.kept + operators.largest,
        family=family,
        calls=counter.calls(),
        batch_size=next((len(one) for one in moved if one.dim() and len(one)), 1),
    )


def _optimizer_of(workload: Workload, model: nn.Module) -> torch.optim.Optimizer | None:
    try:
        return make_optimizer(workload, model)
    except (RuntimeError, ValueError):  # a fused one refuses the meta device
        return None


def _weights(model: nn.Module) -> list[Tensor]:
    return [one for one in (*model.parameters(), *model.buffers()) if not nn.parameter.is_lazy(one)]


class _Operators(TorchDispatchMode):
    def __init__(self, layers: _Layers) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._layers = layers
        self.count = self.flops = self.convolved = self.traffic = self.largest = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        inputs = list(tensors_in([args, kwargs]))
        if any(one.is_meta for one in inputs):
            args, kwargs = tree_map_only(Tensor, lambda one: one.to(META) if one.dim() else one, (args, kwargs))
        result = func(*args, **kwargs)
        name = func.overloadpacket.__name__
        if func.is_view or name == "_unsafe_view" or "empty" in name:
            self._layers.counter.add(func, args, inputs, [], 0)
            return result
        # The backward pass does each operator about twice more.
        times = 3 if torch.is_grad_enabled() and any(one.requires_grad for one in inputs) else 1
        outputs, flops = list(tensors_in(result)), flops_of(func, args, kwargs, result)
        self._layers.counter.add(func, args, inputs, outputs, flops)
        written, flops = _size(*outputs), flops * times
        # Devices fuse a cell's gates, so cells of all kinds start about two operators for each product.
        self.count += times * (2 * bool(flops) if self._layers.in_recurrence else 1)
        self.flops += flops
        self.convolved += flops if "convolution" in name else 0
        self.traffic += times * (written + (written if name in _LOOK_UPS else _size(*inputs)))
        # Scores between all pairs are left out of the memory, since fused attention never stores them.
        self.largest = max(self.largest, written if name in ("addmm", "mm", "convolution") else 0)
        return result


def flops_of(func: Any, args: Any, kwargs: Any, result: Any) -> int:
    """Of products and convolutions; the rest is bound by memory."""
    formula = flop_registry.get(func.overloadpacket)
    return int(formula(*args, **kwargs, out_val=result)) if formula else 0


class _Layers(TorchFunctionMode):
    """Notes the kind of network, and the activations that are kept for the backward pass."""

    def __init__(self, known: set[int], counter: CallCounter) -> None:
        super().__init__()
        self.counter = counter
        self.family: Family | None = None
        self.kept = 0
        self._known = known
        self._in_attention = self.in_recurrence = False

    def keep(self, tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided and storage_of(tensor) not in self._known and not self._in_attention:
            self._known.add(storage_of(tensor))
            self.kept += tensor.untyped_storage().nbytes()
        return tensor.detach()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.counter.begin(name := getattr(func, "__name__", ""))
        result = self._run(name, func, args, kwargs)
        self.counter.end(list(tensors_in(args)), list(tensors_in(result)))
        return result

    def _run(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        if name in RECURRENT:
            self.family, self.in_recurrence = "recurrent", True
            try:
                return func(*args, **(kwargs or {}))
            finally:
                self.in_recurrence = False
        if name not in ATTENTION:
            return func(*args, **(kwargs or {}))
        self.family = self.family or "attention"
        self._in_attention = True
        try:
            result = func(*args, **(kwargs or {}))
        finally:
            self._in_attention = False
        if torch.is_grad_enabled():  # queries, keys, values and output
            self.kept += 4 * _size(next(tensors_in(result)))
        return result
