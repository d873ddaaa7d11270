"""Where in a job an operator is called: the module, and the line of source."""

from __future__ import annotations

import linecache
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import torchvet
from torchvet.backend.contract import Backend
from torchvet.backend.registry import Spec
from torchvet.calls.call import OTHER_LAYOUTS, Call, Finding, LeftOut, Right, Wrong, made
from torchvet.calls.observation import observe
from torchvet.calls.script import ScriptWriter
from torchvet.calls.shrink import shrink
from torchvet.errors import is_refusal, one_line
from torchvet.oracle.tracer import Tracer, is_random
from torchvet.worker.link import tick
from torchvet.workloads.step import BACKWARD

_OURS = tuple(str(Path(package.__file__ or "").parent / "x")[:-1] for package in (torch, torchvet))
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("purelib", "platlib", "stdlib")})
# Tensors of two devices may meet in these.
_BRIDGES = re.compile(r"copy|\.index\.|index_put|_pack_padded|ctc_loss|tensor_split|is_same_size|_has_compatible")
_MOST_LISTED = 1000
_MOST_WRITTEN_OUT = 300_000


class Site(NamedTuple):
    module: str = ""
    # The innermost outside torch and, if that is a library's, the user's own.
    lines: tuple[str, ...] = ()


class Sites:
    """A backward operator has the site of the forward call that it belongs to."""

    def __init__(self, model: nn.Module) -> None:
        self._names = {id(module): ".".join(filter(None, ("model", name))) for name, module in model.named_modules()}
        self._by_node: dict[int, Site] = {}

    def current(self) -> Site:
        if node := torch._C._current_autograd_node():
            return self._by_node.get(node._sequence_nr(), Site())
        site = self._from_the_stack()
        # Autograd numbers a call's node just before the call gets here.
        self._by_node.setdefault(torch.autograd._get_sequence_nr() - 1, site)  # type: ignore[attr-defined]
        return site

    def _from_the_stack(self) -> Site:
        module, lines, has_own_line = "", list[str](), False
        frame: FrameType | None = sys._getframe()
        while frame and not (module and has_own_line):
            file = frame.f_code.co_filename
            if not module and frame.f_code.co_name == "_call_impl":
                module = self._names.get(id(frame.f_locals.get("self")), "")
            elif not (has_own_line or file.startswith((*_OURS, "<"))):
                has_own_line = not file.startswith(_LIBRARIES)
                if has_own_line or not lines:
                    lines.append(f"{_short(file)}:{frame.f_lineno}: {linecache.getline(file, frame.f_lineno).strip()}")
            frame = frame.f_back
        return Site(module, tuple(lines))


def _short(file: str) -> str:
    return Path(file).relative_to(Path.cwd()).as_posix() if Path(file).is_relative_to(Path.cwd()) else file


@dataclass
class Origin:
    operator: str
    site: Site
    activity: str
    detail: str = ""


class JobTracer(Tracer):
    """A missing operator, or a tensor on the wrong device, is made up for, so that one step shows them all."""

    def __init__(
        self, backend: Backend, sites: Sites, name_of: Callable[[Tensor], str], announce: Callable[[str], str]
    ) -> None:
        """`announce` is told of each operator, and returns the phase of the step that is under way."""
        super().__init__(backend)
        self._sites, self._name_of, self._announce = sites, name_of, announce
        self.first_origin: Origin | None = None
        # By the name of the operator, and of the tensor.
        self.missing: dict[str, Origin] = {}
        self.misplaced: dict[str, Origin] = {}

    def _call(self, function: Any, args: Any, kwargs: Any) -> Any:
        self._origin = origin = Origin(str(function), self._sites.current(), self._announce(str(function)))
        result = super()._call(function, *self._together(args, kwargs))
        if self.first and not self.first_origin:
            self.first_origin = replace(origin, detail=f"{self.first[0]}: {self.first[1].message}")
        return result

    def _together(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor)]
        strays = {id(one): one for one in tensors if one.dim() and one.is_cpu and not self._is_of_the_device(one)}
        if not strays or _BRIDGES.search(self._origin.operator) or not any(map(self._is_of_the_device, tensors)):
            return args, kwargs
        if self._origin.activity != BACKWARD:  # there the same tensors meet again
            for stray in strays.values():
                self.misplaced.setdefault(self._name_of(stray), self._origin)
        args, kwargs = tree_map(lambda one: one.to(self._device) if id(one) in strays else one, (args, kwargs))
        return args, kwargs

    def _recover(self, error: Exception, call: Call | None, tensors: list[Tensor]) -> Any:
        """The CPU stands in for an operator that the device refuses."""
        if not (call and is_refusal(error) and (policy := self.policy_for(call))):
            raise error
        self.missing.setdefault(call.operator, replace(self._origin, detail=one_line(error)))
        native, originals = policy.native, dict(zip(call.names, tensors, strict=True))
        for name in call.written:
            originals[name].copy_(native.afterwards[name])
        if native.returned and isinstance(native.result, Tensor):
            return originals[min(native.returned)]
        return tree_map_only(Tensor, lambda one: one.to(self._device), native.result)


def scripts(backend: Backend, spec: Spec, call: Call) -> Iterator[str]:
    """Each better than the last, since a raw kernel may crash on a smaller call. None if it is right when alone."""
    if is_random(call):
        return
    tracer, writer = Tracer(backend), ScriptWriter(backend, spec)

    def judge(candidate: Call) -> Finding:
        tick()
        with suppress(Exception):
            if policy := tracer.policy_for(candidate):
                return policy.judge(observe(candidate, backend.device(backend.index), backend.synchronize)) or Right()
        return LeftOut("the call is refused")

    # Seeded numbers keep the script short, and the user's weights and data out of a bug report.
    for values in (call.with_tensors(_seeded), call):
        for layout in ("contiguous", *OTHER_LAYOUTS):
            candidate = replace(values, layout=layout)
            if isinstance(wrong := judge(candidate), Wrong):
                if values is not call or call.size <= _MOST_WRITTEN_OUT:
                    yield writer.write(candidate, wrong)
                candidate, wrong = shrink(candidate, wrong, judge)
                if values is not call or candidate.size <= _MOST_WRITTEN_OUT:
                    yield writer.write(candidate, wrong)
                return


def _seeded(tensor: Tensor) -> Tensor:
    is_long = tensor.is_floating_point() and tensor.numel() > _MOST_LISTED and not tensor.is_sparse
    return made(tensor.shape, tensor.dtype, tensor.numel() % 1000) if is_long else tensor
