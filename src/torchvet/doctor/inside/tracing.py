"""One step in which each operator also runs on the CPU, from the very inputs that the device has."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from torchvet.contract.backend import Backend
from torchvet.doctor.inside import comparing
from torchvet.doctor.inside.sites import Site, Sites
from torchvet.doctor.inside.watching import Watcher
from torchvet.errors import is_refusal, one_line
from torchvet.operators import portable
from torchvet.operators.judging import Wrong
from torchvet.operators.observing import CPU, Observation, observe, output_names
from torchvet.operators.trials import Trial
from torchvet.probes.oracle import Oracle

# They have no values to compare, or act on storage.
_UNDEFINED = re.compile(r"empty|resize|set_|as_strided|record_stream|is_pinned|_local_scalar_dense|is_set_to")
# Tensors of two devices may meet in these.
_BRIDGES = re.compile(r"copy|\.index\.|index_put|_pack_padded|ctc_loss|tensor_split|is_same_size|_has_compatible")
# A larger input is read back only if the operator writes it, and a larger view is not compared.
_SMALL = 2**20


@dataclass
class Call:
    operator: str
    site: Site
    activity: str
    detail: str


@dataclass
class Divergence:
    call: Call
    trial: Trial
    wrong: Wrong


class Tracer(Watcher):
    """A missing operator, or a tensor on the wrong device, is made up for, so that one step shows them all."""

    def __init__(
        self,
        backend: Backend,
        sites: Sites,
        name_of: Callable[[Tensor], str],
        announce: Callable[[str], str],
    ) -> None:
        """`announce` is told of each operator, and returns the part of the step that is under way."""
        super().__init__(backend.device(backend.index))
        self._oracle, self._synchronize = Oracle(backend), backend.synchronize
        self._sites, self._name_of, self._announce = sites, name_of, announce
        self.first: Divergence | None = None
        self.compared = 0
        self.wrong, self.unjudged = Counter[str](), Counter[str]()
        self.missing: dict[str, Call] = {}
        # By the name of the tensor.
        self.misplaced: dict[str, Call] = {}
        self.raised: Call | None = None
        self._with_own_notes: set[str] = set()

    def _call(self, function: Any, args: Any, kwargs: Any) -> Any:
        call = Call(str(function), self._sites.current(), self._announce(str(function)), "")
        leaves = tree_leaves((args, kwargs))
        if not any(map(self._is_of_the_device, leaves)):
            return function(*args, **kwargs)
        args, kwargs = self._together(call, args, kwargs)
        tensors = list({id(one): one for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor)}.values())
        is_large_view = function.is_view and any(one.numel() > _SMALL for one in tensors)
        has_values = not (is_large_view or _UNDEFINED.search(call.operator))
        trial = self._on_the_cpu(function, args, kwargs, tensors) if has_values else None
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            call.detail = one_line(error)
            if trial and is_refusal(error) and (native := _observed(trial)):
                self.missing.setdefault(call.operator, call)
                return self._stand_in(native, tensors, _written(function, args, kwargs))
            self.raised = call
            raise
        if trial:
            # Or a device that builds graphs would run the operator again at each reading, with new random numbers.
            self._synchronize(
                *(one for one in tree_leaves(result) if self._is_of_the_device(one) and not one.is_sparse)
            )
        if trial and torch.Tag.nondeterministic_seeded not in function.tags:
            self._compare(call, trial, result, tensors, _written(function, args, kwargs))
        return result

    def _is_of_the_device(self, leaf: Any) -> bool:
        device = leaf.device if isinstance(leaf, Tensor) else leaf
        return isinstance(device, torch.device) and device.type == self._device.type

    def _together(self, call: Call, args: Any, kwargs: Any) -> tuple[Any, Any]:
        tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor)]
        strays = {id(one): one for one in tensors if one.dim() and one.is_cpu and not self._is_of_the_device(one)}
        if not strays or _BRIDGES.search(call.operator) or not any(map(self._is_of_the_device, tensors)):
            return args, kwargs
        if call.activity != "the backward pass":  # there the same tensors meet again
            for stray in strays.values():
                self.misplaced.setdefault(self._name_of(stray), call)
        moved: tuple[Any, Any] = tree_map(
            lambda one: one.to(self._device) if id(one) in strays else one, (args, kwargs)
        )
        return moved

    def _on_the_cpu(self, function: Any, args: Any, kwargs: Any, tensors: list[Tensor]) -> Trial:
        copies = {id(one): one.detach().to(CPU, copy=True) for one in tensors}

        def moved(leaf: Any) -> Any:
            return copies[id(leaf)] if isinstance(leaf, Tensor) else CPU if self._is_of_the_device(leaf) else leaf

        return Trial(str(function), function, *tree_map(moved, (args, kwargs)))

    def _stand_in(self, native: Observation, tensors: list[Tensor], written: set[int]) -> Any:
        originals = dict(zip(native.trial.names, tensors, strict=True))
        for name, tensor in originals.items():
            if id(tensor) in written:
                tensor.copy_(native.afterwards[name])
        if native.returned and isinstance(native.result, Tensor):
            return originals[min(native.returned)]
        return tree_map(lambda one: one.to(self._device) if isinstance(one, Tensor) else one, native.result)

    def _compare(self, call: Call, trial: Trial, result: Any, tensors: list[Tensor], written: set[int]) -> None:
        family = _family(call.operator)
        native = None if "backward" in call.operator and family in self._with_own_notes else _observed(trial)
        outputs = portable.leaves(result)
        if native is None or len(outputs) != len(native.outputs):
            self.unjudged[call.operator] += 1
            return
        # Where something is written, an input that overlaps it changes rightly.
        afterwards = {
            f"{name} afterwards": tensor
            for name, tensor in zip(trial.names, tensors, strict=True)
            if (id(tensor) in written if written else tensor.numel() <= _SMALL)
            and not any(tensor is output for output in outputs)
        }
        parts = dict(zip(output_names(trial, len(outputs)), outputs, strict=True)) | afterwards
        seen = {name: portable.fetch(part).detach() for name, part in parts.items()}
        self.compared += 1
        if any(_other_notes(trial, seen, native)):
            self._with_own_notes.add(family)
        if wrong := comparing.disagreement(trial, seen, native, lambda: self._precision):
            self.wrong[call.operator] += 1
            call.detail = f"{trial}: {wrong.message}"
            self.first = self.first or Divergence(call, trial, wrong)

    @cached_property
    def _precision(self) -> Any:
        return self._oracle.precision


def _observed(trial: Trial) -> Observation | None:
    """None if the CPU has no such kernel, as for cuDNN's."""
    with suppress(Exception):
        return observe(trial, CPU)
    return None


def _written(function: Any, args: Any, kwargs: Any) -> set[int]:
    parameters = function._schema.arguments
    given = dict(zip((one.name for one in parameters), args, strict=False)) | kwargs
    written = [given.get(one.name) for one in parameters if one.alias_info and one.alias_info.is_write]
    return set(map(id, portable.leaves(written)))


def _family(operator: str) -> str:
    return re.sub(r"^aten\._*|(_forward|_backward|_legit\w*)?\.\w+$", "", operator)


def _other_notes(trial: Trial, seen: dict[str, Tensor], native: Observation) -> Iterator[bool]:
    """The CPU's backward kernel would misread notes that are not like its own."""
    for name, got in seen.items():
        if comparing.is_note(trial, name) and (cpu := native.fetched[name]).numel():
            yield got.shape != cpu.shape or not torch.allclose(got.double(), cpu.double(), 0.02, 0.02, equal_nan=True)
