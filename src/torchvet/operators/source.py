"""Values, calls and helper functions as Python source."""

from __future__ import annotations

import ast
import base64
import inspect
import math
import re
import textwrap
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from operator import attrgetter
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, resolve_name

from torchvet.operators import invariants, portable
from torchvet.operators.recipes import recipe_of
from torchvet.operators.trials import Trial, names_the_cpu

_MOST_LISTED = 1000
_WIDTH = 100
_HELPERS = {
    name: function
    for module in (portable, invariants)
    for name, function in vars(module).items()
    if inspect.isfunction(function)
}


def literal(value: Any, names: Mapping[int, str]) -> str:
    """`names` holds the tensors that have a variable. The CPU is written as the variable `device`."""
    if isinstance(value, Tensor):
        return names.get(id(value)) or f"{tensor_literal(value)}.to(device)"
    if names_the_cpu(value):
        return "device"
    if isinstance(value, list | tuple):
        items = ", ".join(literal(item, names) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, numpy.generic):
        return literal(value.item(), names)
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if isinstance(value, complex):
        return f"complex({literal(value.real, names)}, {literal(value.imag, names)})"
    if isinstance(value, torch.device):
        return repr(str(value))
    is_torch_object = type(value).__module__.startswith("torch.")
    return f"{type(value).__module__}.{value!r}" if is_torch_object else ascii(value)


def tensor_literal(tensor: Tensor) -> str:
    if recipe := recipe_of(tensor):
        return recipe
    tensor = tensor.detach()
    if tensor.layout != torch.strided:
        return f"{tensor_literal(tensor.to_dense())}.to_sparse(layout={tensor.layout})"
    shape, dtype, flat = list(tensor.shape), tensor.dtype, tensor.resolve_conj().flatten().contiguous()
    numbers = flat.tolist()
    if not numbers or (len(numbers) > 1 and numbers.count(numbers[0]) == len(numbers)):
        return f"torch.full({shape}, {_number(numbers[0] if numbers else 0, dtype)}, dtype={dtype})"
    if len(numbers) > _MOST_LISTED:
        packed = base64.b64encode(zlib.compress(flat.view(torch.uint8).numpy().tobytes())).decode()
        lines = "\n".join(f'    "{packed[at : at + _WIDTH]}"' for at in range(0, len(packed), _WIDTH))
        return (
            f"torch.frombuffer(bytearray(zlib.decompress(base64.b64decode(\n{lines}\n))), dtype={dtype}).view({shape})"
        )
    listed = ", ".join(_number(number, dtype) for number in numbers)
    if len(listed) > _WIDTH // 2:
        listed = f"\n{textwrap.indent(textwrap.fill(listed, _WIDTH, break_on_hyphens=False), '    ')}\n"
    values = f"[{listed}]" if shape else listed
    return f"torch.tensor({values}, dtype={dtype})" + (f".view({shape})" if len(shape) > 1 else "")


def _number(number: Any, dtype: torch.dtype) -> str:
    """The shortest text that gives this value of the dtype."""
    if isinstance(number, float) and math.isfinite(number) and dtype.itemsize < 8:
        shortest = float(str(numpy.float32(number)))
        rounded = [] if dtype.itemsize == 4 else [float(f"{number:.{digits}g}") for digits in range(1, 6)]
        return repr(next((one for one in rounded if torch.tensor(one).to(dtype).item() == number), shortest))
    return literal(number, {})


def call_lines(trial: Trial, names: Mapping[int, str]) -> list[str]:
    """Statements that make the trial's call, the last of which sets `result`."""
    if name := _public_name(trial.function, trial.operator):
        return [f"result = {_call(name, trial.args, trial.kwargs, names)}"]
    # OpInfo wraps some operators in lambdas, so see what those call.
    copy = trial.with_tensors(torch.clone)
    recorder = _Recorder({id(new): names[id(old)] for old, new in zip(trial.tensors, copy.tensors, strict=True)})
    try:
        with recorder:
            result = trial.function(*copy.args, **copy.kwargs)
    except Exception:  # an error input, or one that needs its layout: the last call is the one
        result = recorder.last_result
    *steps, (last, call) = recorder.steps
    lines = [f"{variable} = {call}" for variable, call in steps]
    if result is recorder.last_result:
        return [*lines, f"result = {call}"]
    return [*lines, f"{last} = {call}", f"result = {literal(result, recorder.names)}"]


def arguments(args: Any, kwargs: Mapping[str, Any], names: Mapping[int, str]) -> str:
    return ", ".join(
        [*(literal(one, names) for one in args), *(f"{key}={literal(one, names)}" for key, one in kwargs.items())]
    )


def _call(name: str, args: Any, kwargs: Mapping[str, Any], names: Mapping[int, str]) -> str:
    method = name.removeprefix("torch.Tensor.")
    if method == name or not isinstance(args[0], Tensor):
        return f"{name}({arguments(args, kwargs, names)})"
    if method.endswith(".__get__"):
        return f"{literal(args[0], names)}.{method.removesuffix('.__get__')}"
    return f"{literal(args[0], names)}.{method}({arguments(args[1:], kwargs, names)})"


def _public_name(function: Callable[..., Any], operator: str = "") -> str | None:
    parts = operator.removeprefix("torch.").split(".")
    own = getattr(function, "__name__", "")
    guesses = [".".join(parts[:length]) for length in range(len(parts), 0, -1)]
    for path in (*guesses, own, *(f"{home}.{own}" for home in ("Tensor", "nn.functional", "_C._nn", "ops.aten"))):
        with suppress(AttributeError):
            if attrgetter(path)(torch) is function:
                return f"torch.{path}"
    name: str | None = resolve_name(function)
    return f"torch.ops.{name}" if name and not name.startswith("torch.") else name


class _Recorder(TorchFunctionMode):
    def __init__(self, names: dict[int, str]) -> None:
        super().__init__()
        self.names = names
        self.steps: list[tuple[str, str]] = []
        self.last_result: Any = None
        # Alive, so that no id is used twice.
        self._kept: list[Any] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        variable = f"step{len(self.steps) + 1}"
        self.steps.append((variable, _call(str(_public_name(function)), args, kwargs or {}, self.names)))
        self.last_result = None
        result = self.last_result = function(*args, **(kwargs or {}))
        self._kept.append(result)
        parts = enumerate(result) if isinstance(result, list | tuple) else ()
        for name, value in [(variable, result), *((f"{variable}[{place}]", part) for place, part in parts)]:
            if isinstance(value, Tensor):
                self.names.setdefault(id(value), name)
        return result


def helpers_for(code: str) -> list[str]:
    """The source of each function of `portable` and `invariants` that the code needs."""
    found: dict[str, str] = {}
    pending = [code]
    while pending:
        for name in re.findall(r"(?<![\w.])(\w+)\(", pending.pop()):
            if name in _HELPERS and name not in found:
                found[name] = _without_annotations(name)
                pending.append(found[name])
    return list(reversed(found.values()))


@cache
def _without_annotations(name: str) -> str:
    [function] = ast.parse(inspect.getsource(_HELPERS[name])).body
    assert isinstance(function, ast.FunctionDef)
    function.returns = None
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return ast.unparse(function)
