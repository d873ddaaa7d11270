"""The standalone script that shows a trial's failure: it runs the call on the device and on the CPU, and compares."""

from __future__ import annotations

import platform
import textwrap
from collections.abc import Iterator
from contextlib import suppress

import torch

import torchvet
from torchvet.contract.backend import Backend
from torchvet.contract.describing import device_versions, emulation, loading_source
from torchvet.contract.loading import device_name
from torchvet.contract.registry import Spec
from torchvet.operators import source, traits
from torchvet.operators.judging import DRAWS, Wrong
from torchvet.operators.observing import CPU, invariant_of, is_written, observe, output_names
from torchvet.operators.trials import Trial
from torchvet.results.text import anonymous, printable

_NOT_SHOWN = 'print("The defect did not show. It is mended, or it needs the calls that came before it.")'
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

    def write(self, trial: Trial, wrong: Wrong) -> str:
        body = textwrap.indent("\n".join(_run(trial, wrong)), "    ")
        code = f"def run(device):\n{body}\n\n\nDEVICE = {self._device!r}\n{_ending(trial, wrong)}\n{_NOT_SHOWN}\n"
        remarks = [str(trial), wrong.message[:1].upper() + wrong.message[1:], "", *self._environment]
        header = "\n".join(f"# {' '.join(printable(anonymous(line)).split())}".rstrip() for line in remarks)
        imports = "import base64\nimport zlib\n" if "zlib." in code else ""
        return "\n\n\n".join([f"{header}\n{imports}{self._loading}", *source.helpers_for(code), code])


def _run(trial: Trial, wrong: Wrong) -> Iterator[str]:
    names = dict(zip(map(id, trial.tensors), trial.names, strict=True))
    invariant = invariant_of(trial)
    needs_originals = (
        invariant is not None and trial.mode != "backward" and wrong.kind in ("values", "distribution", "raises")
    )
    for name, tensor in zip(trial.names, trial.tensors, strict=True):
        values = source.tensor_literal(tensor)
        if needs_originals:
            yield f"{name}_on_cpu = {values}"
            values = f"{name}_on_cpu.clone()"
        if arrange := trial.arrangement(tensor):
            around = f"around_{name}" if is_written(trial, name) else "_"
            yield f"{name}, {around} = {arrange.__name__}({values}, device)"
        else:
            yield f"{name} = {values}" + ("" if trial.stays_on_cpu(tensor) else ".to(device)")
        if tensor.requires_grad:
            yield f"{name}.requires_grad_()"
    yield from source.call_lines(trial, names)
    result = {"out": trial.kwargs.get("out"), "in_place": trial.args[0]}.get(trial.mode)
    first = "[:1]" if traits.has_one_answer(trial) else ""
    written = "result" if result is None else source.literal(result, names)
    if trial.mode != "backward" and not invariant and wrong.kind in ("values", "distribution") and _is_plain(trial):
        yield f"return {written if wrong.subject == 'the result' else wrong.subject.split()[0]}.cpu()"
        return
    if wrong.kind == "changed" and trial.mode != "backward":
        yield f"return {wrong.subject.replace('the memory around ', 'around_')}.cpu()"
        return
    yield f"outputs = leaves({written}){first}"
    fetched = "[fetch(output) for output in outputs]"
    if trial.mode == "backward":
        if invariant:
            yield f"outputs = list({invariant.__name__}({fetched}).values())[:2]"
        wanted = [tensor for tensor in trial.tensors if tensor.requires_grad]
        yield f"outputs = gradients(outputs, {source.literal(wanted, names)})"
    if needs_originals and invariant:
        originals = {key: f"{name}_on_cpu" for key, name in names.items()}
        yield f"properties = {invariant.__name__}({fetched}, {source.arguments(trial.args, trial.kwargs, originals)})"
    yield f"return {_observed(trial, wrong, fetched, by_property=needs_originals)}"


def _is_plain(trial: Trial) -> bool:
    """Whether the result is one dense tensor, which needs no helper to be read."""
    result = observe(trial, CPU).result
    return isinstance(result, torch.Tensor) and result.layout == torch.strided


def _observed(trial: Trial, wrong: Wrong, fetched: str, *, by_property: bool) -> str:
    if wrong.kind in ("raises", "breaks", "accepts"):
        return f"{fetched}, [fetch(tensor) for tensor in [{', '.join(trial.names)}]]"
    if wrong.kind == "count":
        return "len(outputs)"
    if wrong.kind == "changed" or wrong.subject.endswith(" afterwards"):
        return f"fetch({wrong.subject.removesuffix(' afterwards').replace('the memory around ', 'around_')}).detach()"
    if by_property:
        return f"properties[{wrong.subject!r}]"
    numbered = wrong.subject.removeprefix("output ")
    place = int(numbered) if numbered.isdigit() else output_names(trial, 1).index(wrong.subject)
    if wrong.kind == "device":
        return f"outputs[{place}].device"
    if wrong.kind == "form":
        return (
            f"[(one.dtype, one.shape) for one in (outputs[{place}], fetch(outputs[{place}])) if torch.is_tensor(one)]"
        )
    return f"fetch(outputs[{place}]).detach()"


def _ending(trial: Trial, wrong: Wrong) -> str:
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
            f"rtol=0, atol={wrong.allowed:.4g}, equal_nan=True)"
        )
    if trial.mode == "error" and wrong.kind == "raises":  # it killed the process, where an error was due
        return _ENDINGS["accepts"]
    return _ENDINGS.get(wrong.kind, _ENDINGS["same"])
