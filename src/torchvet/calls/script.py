"""The standalone script that shows a call's failure: it runs the call on the device and on the CPU, and compares."""

from __future__ import annotations

import ast
import base64
import inspect
import math
import platform
import re
import textwrap
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from operator import attrgetter
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, resolve_name

import torchvet
from torchvet.backend.contract import Backend
from torchvet.backend.description import device_versions, emulation, loading_source
from torchvet.backend.loader import device_name
from torchvet.backend.registry import Spec
from torchvet.calls import invariants, portable, traits
from torchvet.calls.call import CPU, Call, Wrong, names_the_cpu, recipe_of
from torchvet.calls.observation import invariant_of, is_written, observe, output_names, reference_of
from torchvet.calls.portable import DRAWS
from torchvet.results.paths import anonymous
from torchvet.results.text import as_comments

_NOT_SHOWN = 'print("The defect did not show. It is fixed, or it needs the calls that came before it.")'
_ENDINGS = {
    "raises": 'run(DEVICE)\nrun("cpu")',
    "breaks": (
        "for attempt in (lambda: run(DEVICE), lambda: torch.ones(1).to(DEVICE).cpu()):\n"
        "    try:\n        attempt()\n    except Exception as error:\n        print(error)\n"
        "print((torch.ones(3).to(DEVICE) + 1).cpu())  # the device must still work"
    ),
    "accepts": (
        'try:\n    run(DEVICE)\nexcept Exception as error:\n    print("Refused, as it should be:", error)\n'
        'else:\n    raise SystemExit("The invalid call was accepted.")'
    ),
    "same": (
        'actual, expected = run(DEVICE), run("cpu")\n'
        'if actual != expected:\n    raise SystemExit(f"Got {actual}; the CPU gives {expected}.")'
    ),
    "device": (
        "actual, expected = run(DEVICE), torch.ones(1).to(DEVICE).device\n"
        'if actual != expected:\n    raise SystemExit(f"It is on {actual}, not on {expected}.")'
    ),
}
_EARLIER = """for number in range({count}):  # the last call may need the state that these leave
    try:
        globals()[f"earlier{{number}}"](DEVICE)
    except Exception:
        pass
"""
_MOST_LISTED = 1000
_WIDTH = 100
_HELPERS = {
    name: function
    for module in (portable, invariants)
    for name, function in vars(module).items()
    if inspect.isfunction(function)
}


class ScriptWriter:
    def __init__(self, backend: Backend, spec: Spec) -> None:
        versions = ", ".join(f"{name} {version}" for name, version in device_versions(backend).items())
        system = f"{platform.system()} {platform.release()} {platform.machine()}"
        device = [spec.label(backend.name), device_name(backend, backend.index)]
        with suppress(Exception):  # a `device` check reports a kind that cannot be read
            device.append(emulation(backend.device_kind(backend.index)))
        self._environment = [
            f"Device: {', '.join(filter(None, device))}",
            f"Environment: {versions}; Python {platform.python_version()}; {system}",
            f"Written by torchvet {torchvet.__version__}. It exits with an error while the defect stands.",
        ]
        self._loading = loading_source(backend, spec)
        self._device = str(backend.device(backend.index))

    def write(self, call: Call, wrong: Wrong, earlier: Sequence[Call] = ()) -> str:
        """The earlier calls are made first, whatever comes of them."""
        code = "".join(_function(f"earlier{number}", one, wrong) for number, one in enumerate(earlier))
        code += f"{_function('run', call, wrong)}DEVICE = {self._device!r}\n"
        code += _EARLIER.format(count=len(earlier)) * bool(earlier) + f"{_ending(call, wrong)}\n{_NOT_SHOWN}\n"
        remarks = [str(call), wrong.message[:1].upper() + wrong.message[1:], "", *self._environment]
        header = as_comments("\n".join(" ".join(anonymous(line).split()) for line in remarks))
        imports = "import base64\nimport zlib\n" if "zlib." in code else ""
        return "\n\n\n".join([f"{header}{imports}{self._loading}", *helpers_for(code), code])


def _function(name: str, call: Call, wrong: Wrong) -> str:
    body = textwrap.indent("\n".join(_run(call, wrong)), "    ")
    return f"def {name}(device):\n{body}\n\n\n"


def _run(call: Call, wrong: Wrong) -> Iterator[str]:
    names = dict(zip(map(id, call.tensors), call.names, strict=True))
    invariant = invariant_of(call)
    needs_originals = (
        invariant is not None and call.mode != "backward" and wrong.kind in ("values", "distribution", "raises")
    )
    for name, tensor in zip(call.names, call.tensors, strict=True):
        values = tensor_literal(tensor)
        if needs_originals:
            yield f"{name}_on_cpu = {values}"
            values = f"{name}_on_cpu.clone()"
        if arrange := call.arrangement(tensor):
            around = f"around_{name}" if is_written(call, name) else "_"
            view = call.view_of(tensor)
            function, more = ("view_of", f", {arguments(view, {}, {})}") if view else (arrange.__name__, "")
            yield f"{name}, {around} = {function}({values}, device{more})"
        else:
            yield f"{name} = {values}" + ("" if call.stays_on_cpu(tensor) else ".to(device)")
        if call.autocast and tensor.dtype == call.autocast:
            yield f'{name} = {name}.float() if device == "cpu" else {name}'
        if tensor.requires_grad:
            yield f"{name}.requires_grad_()"
    if call.autocast:
        yield f'with torch.autocast(torch.device(device).type, {call.autocast}, enabled=device != "cpu"):'
    yield from ("    " * bool(call.autocast) + line for line in call_lines(call, names))
    result = {"out": call.kwargs.get("out"), "in_place": call.args and call.args[0]}.get(call.mode)
    first = "[:1]" if traits.defines_only_its_first_output(call) else ""
    written = "result" if result is None else literal(result, names)
    if call.mode != "backward" and not invariant and wrong.kind in ("values", "distribution") and _is_plain(call):
        yield f"return {written if wrong.subject == 'the result' else wrong.subject.split()[0]}.cpu()"
        return
    if wrong.kind == "changed" and call.mode != "backward":
        yield f"return {wrong.subject.replace('the memory around ', 'around_')}.cpu()"
        return
    yield f"outputs = leaves({written}){first}"
    fetched = "[fetch(output) for output in outputs]"
    if call.mode == "backward":
        if invariant:
            yield f"outputs = list({invariant.__name__}({fetched}).values())[:2]"
        wanted = [tensor for tensor in call.tensors if tensor.requires_grad]
        if call.upstream:
            yield "results = [output for output in outputs if output.is_floating_point()]"
            yield f"outputs = [*gradients(outputs, {literal(wanted, names)}, {call.upstream!r}), *results]"
        else:
            yield f"outputs = gradients(outputs, {literal(wanted, names)})"
    if needs_originals and invariant:
        originals = {key: f"{name}_on_cpu" for key, name in names.items()}
        yield f"properties = {invariant.__name__}({fetched}, {arguments(call.args, call.kwargs, originals)})"
    yield f"return {_observed(call, wrong, fetched, by_property=needs_originals)}"


def _is_plain(call: Call) -> bool:
    """Whether the result is one dense tensor, which needs no helper to be read."""
    result = observe(reference_of(call), CPU).result
    return isinstance(result, torch.Tensor) and result.layout == torch.strided


def _observed(call: Call, wrong: Wrong, fetched: str, *, by_property: bool) -> str:
    if wrong.kind in ("raises", "breaks", "accepts"):
        return f"{fetched}, [fetch(tensor) for tensor in [{', '.join(call.names)}]]"
    if wrong.kind == "count":
        return "len(outputs)"
    if wrong.kind == "changed" or wrong.subject.endswith(" afterwards"):
        return f"fetch({wrong.subject.removesuffix(' afterwards').replace('the memory around ', 'around_')}).detach()"
    if by_property:
        return f"properties[{wrong.subject!r}]"
    numbered = wrong.subject.removeprefix("output ")
    count = len(observe(reference_of(call), CPU).outputs) if call.upstream else 1
    place = int(numbered) if numbered.isdigit() else output_names(call, count).index(wrong.subject)
    if wrong.kind == "device":
        return f"outputs[{place}].device"
    if wrong.kind == "form":
        return (
            f"[(one.dtype, one.shape) for one in (outputs[{place}], fetch(outputs[{place}])) if torch.is_tensor(one)]"
        )
    return f"fetch(outputs[{place}]).detach()"


def _ending(call: Call, wrong: Wrong) -> str:
    if wrong.kind == "distribution":
        return (
            f"actual = [run(DEVICE) for _ in range({DRAWS})]\n"
            f'expected = [run("cpu") for _ in range({2 * DRAWS})]\n'
            f"if problem := compare_draws(actual, expected, rounding={wrong.allowed:.3g}):\n"
            f'    raise SystemExit(f"It {{problem}}.")'
        )
    if wrong.kind in ("values", "changed"):
        element = f"[{', '.join(map(str, wrong.index))}]" if wrong.is_only_there and wrong.index else ""
        return (
            'actual, expected = run(DEVICE), run("cpu")\n'
            f"torch.testing.assert_close(actual{element}, expected{element}, "
            f"rtol=0, atol={wrong.allowed:.4g}, equal_nan=True{', check_dtype=False' * bool(call.autocast)})"
        )
    if call.mode == "error" and wrong.kind == "raises":  # it killed the process, where an error was due
        return _ENDINGS["accepts"]
    return _ENDINGS.get(wrong.kind, _ENDINGS["same"])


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
        shape, parameters = list(tensor.shape), "".join(f", {literal(one, {})}" for one in recipe.parameters)
        core = f"{recipe.function}({recipe.core(shape)}, {tensor.dtype}, {recipe.seed}{parameters})"
        return f"{core}.expand({shape}).contiguous()" if recipe.repeated else core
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


def call_lines(call: Call, names: Mapping[int, str]) -> list[str]:
    """Statements that make the call, the last of which sets `result`."""
    if name := _public_name(call.function, call.operator):
        return [f"result = {_call(name, call.args, call.kwargs, names)}"]
    # OpInfo wraps some operators in lambdas, so see what those call.
    copy = call.with_tensors(torch.clone)
    recorder = _Recorder({id(new): names[id(old)] for old, new in zip(call.tensors, copy.tensors, strict=True)})
    try:
        with recorder:
            result = call.function(*copy.args, **copy.kwargs)
    except Exception:  # an error input, or one that needs its layout: the last call is the one
        result = recorder.last_result
    *steps, (last, source) = recorder.steps
    lines = [f"{variable} = {step}" for variable, step in steps]
    if result is recorder.last_result:
        return [*lines, f"result = {source}"]
    return [*lines, f"{last} = {source}", f"result = {literal(result, recorder.names)}"]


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
