"""Running a trial on a device, and bringing back all that can be judged of it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from torchvet.operators import invariants, portable, traits
from torchvet.operators.trials import Trial, is_inexact, names_the_cpu
from torchvet.probes.cpu_reference import on_cpu

CPU = torch.device("cpu")


@dataclass
class Observation:
    # What the operator returned, or the tensors that it was to write.
    result: Any
    # The outputs, or in a backward trial the gradients, where the operator left them.
    outputs: dict[str, Any]
    # The same, on the CPU.
    fetched: dict[str, Tensor]
    # The inputs after the call, and the memory around those that were to be written.
    afterwards: dict[str, Tensor]
    # The names in `afterwards` of inputs that came back as outputs.
    returned: set[str]
    # Whether it drew from the CPU's generator.
    drew: bool
    trial: Trial

    @cached_property
    def values(self) -> dict[str, Tensor]:
        """What is compared: the outputs, or where those are not unique their defining properties."""
        invariant = None if self.trial.mode == "backward" else invariant_of(self.trial)
        return (
            invariant(list(self.fetched.values()), *self.trial.args, **self.trial.kwargs) if invariant else self.fetched
        )


def invariant_of(trial: Trial) -> invariants.Invariant | None:
    choice = None if trial.mode == "backward" else invariants.CHOICES.get(trial.operator)
    return None if trial.mode == "error" else choice or invariants.DECOMPOSITIONS.get(trial.operator)


def output_names(trial: Trial, count: int) -> list[str]:
    if trial.mode == "backward":
        return [
            f"the gradient of {name}" for name, one in zip(trial.names, trial.tensors, strict=True) if one.requires_grad
        ]
    return ["the result"] if count == 1 else [f"output {place}" for place in range(count)]


def is_written(trial: Trial, name: str) -> bool:
    return name.startswith("out") or (trial.mode == "in_place" and name == trial.names[0])


def place(trial: Trial, device: torch.device) -> tuple[dict[int, Tensor], dict[str, Tensor]]:
    """Copies of the trial's tensors on the device, by their originals' ids; and by name all that may be written."""
    placed: dict[int, Tensor] = {}
    watched: dict[str, Tensor] = {}
    for name, tensor in zip(trial.names, trial.tensors, strict=True):
        if arrange := trial.arrangement(tensor):
            view, around = arrange(tensor.detach().clone(), device)
            if around is not None and is_written(trial, name):
                watched[f"the memory around {name}"] = around
        else:
            view = tensor.detach().clone().to(CPU if trial.stays_on_cpu(tensor) else device)
        placed[id(tensor)] = watched[name] = view.requires_grad_() if tensor.requires_grad else view
    return placed, watched


def observe(
    trial: Trial,
    device: torch.device,
    synchronize: Callable[..., None] | None = None,
    watching: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Observation:
    """Without `synchronize` the call is a reference, which is safe from the backend."""
    if synchronize:
        return _observe(trial, device, synchronize, watching)
    return replace(on_cpu(_observe, trial, device), trial=trial)


def _observe(
    trial: Trial,
    device: torch.device,
    synchronize: Callable[..., None] | None = None,
    watching: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Observation:
    placed, watched = place(trial, device)
    args, kwargs = trial.arguments(lambda leaf: device if names_the_cpu(leaf) else placed.get(id(leaf), leaf))
    state = torch.default_generator.get_state()
    with watching():
        result = trial.function(*args, **kwargs)
        result = kwargs["out"] if trial.mode == "out" else args[0] if trial.mode == "in_place" else result
        outputs = portable.leaves(result)
        returned = {name for name, tensor in watched.items() if any(tensor is output for output in outputs)}
        if traits.has_one_answer(trial):
            outputs = outputs[:1]
        if trial.mode == "backward":
            if invariant := invariant_of(trial):
                outputs = list(invariant([portable.fetch(output) for output in outputs]).values())[:2]
            wanted = [placed[id(tensor)] for tensor in trial.tensors if tensor.requires_grad]
            outputs = list(portable.gradients(outputs, wanted))
        if synchronize:  # a backend that builds graphs then compiles one, and not one for each tensor
            synchronize(*(one for one in outputs if isinstance(one, Tensor) and one.layout == torch.strided))
        fetched = [portable.fetch(output).detach() for output in outputs]
    drew = not torch.equal(state, torch.default_generator.get_state())
    names = output_names(trial, len(outputs))
    afterwards = {name: portable.fetch(tensor.detach()) for name, tensor in watched.items()}
    on_device, on_cpu = (dict(zip(names, tensors, strict=True)) for tensors in (outputs, fetched))
    return Observation(result, on_device, on_cpu, afterwards, returned, drew, trial)


def complex_dtypes_on_the_way(trial: Trial) -> set[torch.dtype]:
    """Such as those between the real input and the real output of `stft`."""
    found: set[torch.dtype] = set()

    class Dtypes(TorchDispatchMode):
        def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = function(*args, **(kwargs or {}))
            found.update(one.dtype for one in portable.leaves(result) if isinstance(one, Tensor) and one.is_complex())
            return result

    with suppress(Exception):  # a few operators refuse a dispatch mode
        _observe(trial, CPU, watching=Dtypes)
    return found


def operators_called(trial: Trial) -> set[str]:
    """On the CPU, inside other kernels too."""
    with torch.autograd.profiler.profile() as profile:
        _observe(trial, CPU)
    return {event.name for event in profile.function_events}


def widened(trial: Trial) -> Trial:
    """The same call in float64."""
    wide = trial.with_tensors(lambda tensor: tensor.to(widest(tensor.dtype)))
    args, kwargs = wide.arguments(lambda leaf: widest(leaf) if isinstance(leaf, torch.dtype) else leaf)
    return replace(wide, args=args, kwargs=kwargs)


def observe_precisely(wide: Trial) -> Observation | None:
    """On the CPU. None if it has no such kernel."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)  # which is what integers are promoted to
    try:
        with suppress(Exception):
            seen = observe(wide, CPU)
            return seen if seen.values else None
        return None
    finally:
        torch.set_default_dtype(before)


def widest(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64 if is_inexact(dtype) else dtype
