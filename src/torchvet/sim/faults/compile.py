"""Faults in the compiler behind `torch.compile`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchvet.sim import rng
from torchvet.sim.faults import fault, kit
from torchvet.sim.internals import DEVICE_TYPE
from torchvet.sim.internals.dispatch import Kernel
from torchvet.sim.kernels.arithmetic import map_tensors


def _miscompile(run: Callable[..., Any]) -> None:
    """Each call of a compiled graph becomes `run(graph, memory, *inputs)`, with a dict that lasts as long as it."""

    @kit.wrap(torch, "compile")
    def _(original: Kernel, *args: Any, **options: Any) -> Any:
        return original(*args, **{**options, "backend": lambda graph, _: partial(run, graph, {})})


@fault(
    "compiled-graph-reuses-its-outputs",
    area="compile",
    aims=("test_compiled_function_is_right_on_every_call", "test_compiled_function_survives_a_graph_break"),
)
def compiled_graph_reuses_its_outputs() -> None:
    """Every call of a graph writes to the output buffers of its first."""

    @_miscompile
    def _(graph: Kernel, memory: dict[Any, Tensor], *inputs: Any) -> Any:
        return [memory.setdefault((place, new.shape), new).copy_(new) for place, new in enumerate(graph(*inputs))]


@fault("compiled-graph-keeps-its-first-sizes", area="compile", aims=("test_compiled_function_follows_*",))
def compiled_graph_keeps_its_first_sizes() -> None:
    """A graph for changing sizes covers only as many rows as its first call had."""

    @_miscompile
    def _(graph: Kernel, memory: dict[str, int], *inputs: Any) -> Any:
        outputs = graph(*inputs)
        outputs[0][memory.setdefault("rows", len(outputs[0])) :] = 0
        return outputs


@fault("compiled-graph-ignores-offsets", area="compile", aims=("test_compiled_function_reads_views",))
def compiled_graph_ignores_offsets() -> None:
    """A graph reads each input from the start of its storage."""
    _miscompile(lambda graph, _, *inputs: graph(*map_tensors(lambda x: x.as_strided(x.shape, x.stride(), 0), inputs)))


@fault(
    "compiled-graph-drops-writes-to-inputs",
    area="compile",
    aims=("test_compiled_function_writes_to_its_inputs", "test_compiled_model_trains[cnn]"),
)
def compiled_graph_drops_writes_to_inputs() -> None:
    """A graph works on copies of its inputs, buffers included, and does not write them back."""
    _miscompile(lambda graph, _, *inputs: graph(*map_tensors(torch.clone, inputs)))


@fault(
    "compiled-graph-freezes-weights",
    area="compile",
    aims=("test_compiled_model_sees_updated_weights", "test_compiled_model_trains"),
)
def compiled_graph_freezes_weights() -> None:
    """Weight matrices are folded into the graph as constants."""

    @_miscompile
    def _(graph: Kernel, memory: dict[int, Tensor], *inputs: Any) -> Any:
        def frozen(tensor: Tensor) -> Tensor:
            is_weight = isinstance(tensor, torch.nn.Parameter) and tensor.dim() > 1
            return memory.setdefault(id(tensor), tensor.detach().clone()) if is_weight else tensor

        return graph(*map_tensors(frozen, inputs))


@fault("compiled-graph-freezes-its-seed", area="compile", aims=("test_compiled_dropout_*",))
def compiled_graph_freezes_its_seed() -> None:
    """The seed is a constant of the graph, so every call draws the same numbers."""

    @_miscompile
    def _(graph: Kernel, memory: object, *inputs: Any) -> Any:
        rng.manual_seed(0)
        return graph(*inputs)


@fault("compiled-graph-ignores-autocast", area="compile", aims=("test_compiled_model_follows_autocast",))
def compiled_graph_ignores_autocast() -> None:
    """A graph runs in float32, whatever region it is called in."""

    @_miscompile
    def _(graph: Kernel, memory: object, *inputs: Any) -> Any:
        with torch.autocast(DEVICE_TYPE, enabled=False):
            return graph(*inputs)
