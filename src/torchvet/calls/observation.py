"""Running a call on a device, and bringing back all that can be judged of it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from torchvet.calls import invariants, portable, traits
from torchvet.calls.call import CPU, Call, names_the_cpu, widest
from torchvet.worker.cpu_reference import on_cpu


@dataclass
class Observation:
    # What the operator returned, or the tensors that it was to write.
    result: Any
    # The outputs, or in a backward call the gradients, where the operator left them.
    outputs: dict[str, Any]
    # The same, on the CPU.
    fetched: dict[str, Tensor]
    # The inputs after the call, and the memory around those that were to be written.
    afterwards: dict[str, Tensor]
    # The names in `afterwards` of inputs that came back as outputs.
    returned: set[str]
    # Whether it drew from the CPU's generator.
    drew: bool
    call: Call

    @cached_property
    def values(self) -> dict[str, Tensor]:
        """What is compared: the outputs, or where those are not unique their defining properties."""
        invariant = None if self.call.mode == "backward" else invariant_of(self.call)
        return (
            invariant(list(self.fetched.values()), *self.call.args, **self.call.kwargs) if invariant else self.fetched
        )


def invariant_of(call: Call) -> invariants.Invariant | None:
    entry = traits.entry_of(call)
    choice = None if call.mode == "backward" else invariants.CHOICES.get(entry)
    return None if call.mode == "error" else choice or invariants.DECOMPOSITIONS.get(entry)


def output_names(call: Call, count: int) -> list[str]:
    if call.mode == "backward":
        named = zip(call.names, call.tensors, strict=True)
        gradients = [f"the gradient of {name}" for name, one in named if one.requires_grad]
        return [*gradients, *(f"result {place}" for place in range(count - len(gradients)))]
    return ["the result"] if count == 1 else [f"output {place}" for place in range(count)]


def is_written(call: Call, name: str) -> bool:
    return name.startswith("out") or (call.mode == "in_place" and name == call.names[0])


def place(call: Call, device: torch.device) -> tuple[dict[int, Tensor], dict[str, Tensor]]:
    """Copies of the call's tensors on the device, by their originals' ids; and by name all that may be written."""
    placed: dict[int, Tensor] = {}
    watched: dict[str, Tensor] = {}
    for name, tensor in zip(call.names, call.tensors, strict=True):
        if arrange := call.arrangement(tensor):
            view, around = arrange(tensor.detach().clone(), device)
            if around is not None and is_written(call, name):
                watched[f"the memory around {name}"] = around
        else:
            view = tensor.detach().clone().to(CPU if call.stays_on_cpu(tensor) else device)
        placed[id(tensor)] = watched[name] = view.requires_grad_() if tensor.requires_grad else view
    return placed, watched


def observe(
    call: Call,
    device: torch.device,
    synchronize: Callable[..., None] | None = None,
    watching: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Observation:
    """Without `synchronize` the call is a reference, which is safe from the backend."""
    if synchronize:
        return _observe(call, device, synchronize, watching)
    return replace(on_cpu(_observe, call, device), call=call)


def _observe(
    call: Call,
    device: torch.device,
    synchronize: Callable[..., None] | None = None,
    watching: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Observation:
    placed, watched = place(call, device)
    args, kwargs = call.arguments(lambda leaf: device if names_the_cpu(leaf) else placed.get(id(leaf), leaf))
    state = torch.default_generator.get_state()
    with watching():
        with torch.autocast(device.type, call.autocast) if call.autocast else nullcontext():
            result = call.function(*args, **kwargs)
        result = kwargs["out"] if call.mode == "out" else args[0] if call.mode == "in_place" else result
        outputs = portable.leaves(result)
        returned = {name for name, tensor in watched.items() if any(tensor is output for output in outputs)}
        if traits.defines_only_its_first_output(call):
            outputs = outputs[:1]
        if call.mode == "backward":
            if invariant := invariant_of(call):
                outputs = list(invariant([portable.fetch(output) for output in outputs]).values())[:2]
            wanted = [placed[id(tensor)] for tensor in call.tensors if tensor.requires_grad]
            results = [one for one in outputs if call.upstream and one.is_floating_point()]
            outputs = [*portable.gradients(outputs, wanted, call.upstream or "contiguous"), *results]
        if synchronize:  # a backend that builds graphs then compiles one, and not one for each tensor
            synchronize(*(one for one in outputs if isinstance(one, Tensor) and one.layout == torch.strided))
        fetched = [portable.fetch(output).detach() for output in outputs]
    drew = not torch.equal(state, torch.default_generator.get_state())
    names = output_names(call, len(outputs))
    afterwards = {name: portable.fetch(tensor.detach()) for name, tensor in watched.items()}
    there, here = (dict(zip(names, tensors, strict=True)) for tensors in (outputs, fetched))
    return Observation(result, there, here, afterwards, returned, drew, call)


def complex_dtypes_on_the_way(call: Call) -> set[torch.dtype]:
    """Such as those between the real input and the real output of `stft`."""
    found: set[torch.dtype] = set()

    class Dtypes(TorchDispatchMode):
        def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = function(*args, **(kwargs or {}))
            found.update(one.dtype for one in portable.leaves(result) if isinstance(one, Tensor) and one.is_complex())
            return result

    with suppress(Exception):  # a few operators refuse a dispatch mode
        _observe(call, CPU, watching=Dtypes)
    return found


def reference_of(call: Call, *, lacks_kernel: bool = False) -> Call:
    """The call as the CPU makes it: without autocast, and with products in float32.

    Most CPUs need minutes for a large product in half precision. For some operators they have no such kernel.
    """
    if call.autocast:
        return replace(call, autocast=None, function=partial(_in_float32, call.function, torch.float32))
    dtypes = {tensor.dtype for tensor in call.tensors if tensor.is_floating_point()}
    is_half = dtypes in ({torch.float16}, {torch.bfloat16})
    is_wanted = lacks_kernel or traits.is_product(call.operator)
    if is_half and is_wanted and call.mode in ("forward", "backward") and not call.written:
        return replace(call, function=partial(_in_float32, call.function, *dtypes))
    return call


def _in_float32(function: Callable[..., Any], dtype: torch.dtype, /, *args: Any, **kwargs: Any) -> Any:
    """The results that are float32 are rounded to `dtype`."""

    def widen(tensor: Tensor) -> Tensor:
        return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor

    args, kwargs = tree_map_only(Tensor, widen, (args, kwargs))
    result = function(*args, **kwargs)
    return tree_map_only(Tensor, lambda one: one.to(dtype) if one.dtype == torch.float32 else one, result)


def widened(call: Call) -> Call:
    """The same call in float64."""
    wide = call.with_tensors(lambda tensor: tensor.to(widest(tensor.dtype)))
    args, kwargs = wide.arguments(lambda leaf: widest(leaf) if isinstance(leaf, torch.dtype) else leaf)
    return replace(wide, args=args, kwargs=kwargs)


def plain_attention() -> AbstractContextManager[object]:
    """For references in float64, where the fused kernel of torch 2.4 for Windows has given NaN with a mask."""
    return sdpa_kernel(SDPBackend.MATH)


def observe_precisely(wide: Call) -> Observation | None:
    """On the CPU. None if it has no such kernel."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)  # which is what integers are promoted to
    try:
        with suppress(Exception), plain_attention():
            seen = observe(wide, CPU)
            seen.values  # noqa: B018 - an invariant may raise
            return seen
        return None
    finally:
        torch.set_default_dtype(before)
