"""The defects that are known of a device: from saved results, from results files, and from the user."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch.nn import functional

from torchvet.analysis.prediction import Evidence
from torchvet.backend.contract import Backend
from torchvet.backend.description import package_versions
from torchvet.calls.facts import is_a_view
from torchvet.errors import TorchvetError
from torchvet.results import machine
from torchvet.results.symptoms import operator_name
from torchvet.selection.rules import read_rules, unpacking

_PREFIXES = re.compile(r"^(torch\.)?(ops\.)?(nn\.functional\.|nn\.|F\.|Tensor\.|aten(::|\.))?")
# The CPU has no such kernels, so the whole layer must go there.
_DEVICE_ONLY = {
    r"fused_lstm_cell": ("lstm", "lstm_cell"),
    r"fused_gru_cell": ("gru", "gru_cell"),
    r"convolution\w*_overrideable": tuple(f"conv{kind}{dims}d" for kind in ("", "_transpose") for dims in (1, 2, 3)),
}
_SPACES = ("linalg", "fft", "special")
_ASKED_FOR = "It was asked for"


@dataclass
class Known:
    evidence: Evidence = field(default_factory=lambda: Evidence([], []))
    # Why each of these functions, and each of these kernels, always runs on the CPU.
    functions: dict[str, str] = field(default_factory=dict)
    kernels: dict[str, str] = field(default_factory=dict)
    # Where the defects come from; empty if no results are known.
    source: str = ""

    def add_kernel(self, name: str, why: str) -> None:
        layers = next((layers for pattern, layers in _DEVICE_ONLY.items() if re.search(pattern, name)), None)
        (self.functions if layers else self.kernels).update(dict.fromkeys(layers or [name], why))


def known_defects(
    backend: Backend, results: Sequence[Path] | None, on_cpu: Sequence[str], warn: Callable[[str], None]
) -> Known:
    """With None for `results`, those that `torchvet run` saved."""
    known = Known()
    found = _from_the_rules(backend, known) if results is None else _from_results(backend, results, known, warn)
    own = package_versions(type(backend))
    if changed := sorted({name for versions in found for name in own if versions.get(name, own[name]) != own[name]}):
        warn(f"The results are of another version of {' and '.join(changed)}, so its defects may differ.")
    for name in on_cpu:
        _add_by_hand(known, name)
    return known


def kernel_name(spelled: str) -> str:
    """Without the namespace, the overload and the mark of the form that works in place."""
    name = _PREFIXES.sub("", spelled.strip()).partition(".")[0]
    return name if name.endswith("__") else name.removesuffix("_")


def _from_the_rules(backend: Backend, known: Known) -> list[dict[str, str]]:
    """Returns the versions under which the results were made."""
    path = machine.default_rules()
    devices = [one for one in (read_rules(path).devices if path.is_file() else ()) if one.backend == backend.name]
    devices.sort(key=lambda one: (one.machine == machine.machine_id(), one.device_index == backend.index))
    for device in [one for one in devices if one.evidence][-1:]:
        with unpacking(device):
            known.evidence, known.source = Evidence.unpacked(device.evidence), "the saved results"
        return [device.versions]
    return []


def _from_results(
    backend: Backend, paths: Sequence[Path], known: Known, warn: Callable[[str], None]
) -> list[dict[str, str]]:
    if not paths:
        return []
    from torchvet.analysis.evidence import evidence_of
    from torchvet.results.reader import merge, read_runs

    every, known.source = merge(read_runs(paths, warn)), ", ".join(map(str, paths))
    if not (devices := [one for one in every if one.backend.adapter == backend.name and one.backend.available]):
        others = ", ".join(sorted({one.backend.adapter for one in every if one.backend.available})) or "no backend"
        raise TorchvetError(f"there are no results of {backend.name} in {known.source}, only of {others}")
    known.evidence = evidence_of(devices)
    for finding in (one for device in devices for exam in device.diagnoses.values() for one in exam.findings):
        operator = finding.measured.get("operator")
        if finding.blocking and finding.cause == "backend" and isinstance(operator, str) and operator:
            why = finding.message.removesuffix(".")
            if operator.startswith(("aten.", "aten::")):
                known.add_kernel(kernel_name(operator), why)
            else:
                known.functions[operator_name(operator)] = why
    return [one.backend.versions for one in devices]


def _add_by_hand(known: Known, spelled: str) -> None:
    """A function, a layer or a kernel, as people and error messages spell them."""
    names = {name for home in (torch, functional, torch.Tensor) for name, one in vars(home).items() if callable(one)}
    names |= {*dir(torch.Tensor), *(f"{space}.{name}" for space in _SPACES for name in dir(getattr(torch, space)))}
    by_letters = {name.replace("_", ""): name for name in sorted(names) if name.islower() and name[0] != "_"}
    name = kernel_name(spelled)
    name = _PREFIXES.sub("", spelled.strip()) if name in _SPACES else name
    letters = name.replace("_", "").lower()
    function = name if name.islower() and name in names else None
    function = function or by_letters.get(letters) or by_letters.get(re.sub(r"\dd$", "", letters))
    packet = getattr(torch.ops.aten, name, None) if name.isidentifier() and name[:2] != "__" else None
    overloads = [getattr(packet, one) for one in packet.overloads()] if callable(packet) else []
    if not (function or overloads):
        near = difflib.get_close_matches(name.lower(), sorted(by_letters.values()), 3)
        raise TorchvetError(f"torch has no operator {spelled!r}" + f"; did you mean {' or '.join(near)}?" * bool(near))
    if is_a_view(function or name):
        raise TorchvetError(f"{spelled} gives a view, which must stay on the device with the tensor that it shows")
    if function:
        known.functions[operator_name(kernel_name(function) if "." not in function else function)] = _ASKED_FOR
    # A kernel that is made of others never reaches the device under its own name.
    if any(map(_reaches_the_device, overloads)):
        known.add_kernel(name, _ASKED_FOR)


def _reaches_the_device(overload: torch._ops.OpOverload) -> bool:
    name = overload.name()
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    return bool(torch._C._dispatch_has_kernel(name) and not has(name, "CompositeImplicitAutograd"))
