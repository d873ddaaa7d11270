"""A mutant, and how it gets into the simulated device's kernels."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from torchvet.calls.portable import leaves
from torchvet.sim import kernels
from torchvet.sim.internals import dispatch

PATH = Path(__file__).with_name("mutants.jsonl")
Arguments = dict[str, Any]
# Called with an operator's name, its arguments, and a function that runs its kernel.
Hook = Callable[[str, Arguments, Callable[[], Any]], Any]
_LEAST_THRESHOLD = 32
_LARGEST_OPTION = 8


class Mutant(NamedTuple):
    operator: str
    conditions: list[str]
    effect: str

    def __str__(self) -> str:
        return f"{self.operator} if {' and '.join(self.conditions)}: {self.effect}"

    def is_triggered(self, facts: set[str]) -> bool:
        return facts.issuperset(self.conditions)


def read() -> list[Mutant]:
    return [Mutant(*json.loads(line)) for line in PATH.read_text(encoding="utf-8").splitlines()]


def facts_about(arguments: Arguments, *, tightest: bool = False) -> set[str]:
    """What kernels choose their path by. With `tightest`, a size has only the highest threshold that it passes."""

    def thresholds(what: str, size: int) -> list[str]:
        passed = [f"{what} >= {2**power}" for power in range(size.bit_length()) if 2**power >= _LEAST_THRESHOLD]
        return passed[-1:] if tightest else passed

    def of_tensor(name: str, tensor: Tensor) -> Iterator[str]:
        yield from (f"{name} is {tensor.dtype}", f"{name} has {tensor.dim()} dimensions")
        yield from thresholds(f"{name}.numel()", tensor.numel())
        layouts = {
            "is not contiguous": not tensor.is_contiguous(),
            "is channels-last": not tensor.is_contiguous() and tensor.is_contiguous(memory_format=torch.channels_last),
            "has an offset": tensor.storage_offset() > 0,
            "is broadcast": any(
                size > 1 and not step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
            ),
        }
        yield from (f"{name} {layout}" for layout, holds in layouts.items() if holds)
        for dim in (0, 1, -1)[: tensor.dim()] if tensor.dim() != 2 else (0, -1):
            size = tensor.size(dim)
            yield from thresholds(f"{name}.size({dim})", size)
            if size % 8:
                yield f"{name}.size({dim}) is {'1' if size == 1 else 'no multiple of 8'}"

    facts = set()
    for name, value in arguments.items():
        items = value if isinstance(value, list | tuple) else [value]
        if items and is_lazy(items[0]):  # it has no shape yet
            continue
        if items and isinstance(items[0], Tensor):
            facts |= {*of_tensor(name, items[0]), *thresholds(f"len({name})", len(items))}
        elif all(
            isinstance(one, str | None) or (isinstance(one, int) and abs(one) <= _LARGEST_OPTION) for one in items
        ):
            facts.add(f"{name} = {value!r}")
        elif isinstance(value, int):
            facts |= set(thresholds(name, abs(value)))
    return facts


def first_output(name: str, arguments: Arguments, result: Any) -> Tensor | None:
    written = [value for key, value in arguments.items() if key in dispatch.signature(name).written]
    found = (one for one in leaves([result, written]) if isinstance(one, Tensor))
    return next((one for one in found if one.numel()), None)


def _off(output: Tensor) -> None:
    output.copy_(~output if output.dtype == torch.bool else output * 1.1 if output.is_floating_point() else output + 1)


def _zero_the_tail(output: Tensor) -> None:
    tail = torch.atleast_1d(output)
    tail[..., tail.shape[-1] // 2 :] = 0


def _set_last(value: float, output: Tensor) -> None:
    output[(-1,) * output.dim()] = value


def _raise(output: Tensor) -> None:
    raise RuntimeError("the kernel failed to launch")


EFFECTS: dict[str, Callable[[Tensor], None]] = {
    "the result is 10% off, or an integer is 1 off": _off,
    "the second half of each row is 0": _zero_the_tail,
    "the last element is 0": partial(_set_last, 0),
    "the last element is NaN": partial(_set_last, float("nan")),
    "it raises": _raise,
}


def changes(effect: str, output: Tensor) -> bool:
    if "NaN" in effect and not output.is_floating_point():
        return False
    changed = output.clone()
    try:
        EFFECTS[effect](changed)
    except RuntimeError:
        return True
    return not torch.equal(changed, output)


def hook_kernels(hook: Hook) -> None:
    """Views, allocations and plain copies have no kernel, and are not seen."""
    find = kernels.host_kernel

    def hooked(name: str, *args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(dispatch.signature(name).names, args, strict=False), **kwargs)
        return hook(name, arguments, partial(find(name), *args, **kwargs))

    kernels.host_kernel = lambda name: partial(hooked, name)
