"""Finding all the operators of a program that are wrong or missing, by working round each as it is found."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from torchvet.backend.contract import Backend
from torchvet.backend.registry import Spec
from torchvet.calls.call import OTHER_LAYOUTS, Call, Finding, LeftOut, Right, Wrong, made
from torchvet.calls.copies import on_the_cpu
from torchvet.calls.observation import observe
from torchvet.calls.script import ScriptWriter
from torchvet.calls.shrink import shrink
from torchvet.calls.signature import kind_of
from torchvet.doctor.blackbox import Blackbox
from torchvet.doctor.inside.sites import Site, Sites
from torchvet.errors import is_out_of_memory, is_refusal, one_line
from torchvet.oracle.tracer import CorrectingTracer, Tracer, Watcher, is_random
from torchvet.worker.link import Message, tick
from torchvet.workloads.step import BACKWARD

# Tensors of two devices may meet in these.
_BRIDGES = re.compile(r"copy|\.index\.|index_put|_pack_padded|ctc_loss|tensor_split|is_same_size|_has_compatible")
_MOST_LISTED = 1000
_MOST_WRITTEN_OUT = 300_000


@dataclass
class Origin:
    operator: str
    site: Site
    activity: str
    detail: str = ""


class OperatorNotes(Watcher):
    """Leaves the last operator in the black box."""

    def __init__(self, device: torch.device, blackbox: Blackbox) -> None:
        super().__init__(device)
        self._blackbox = blackbox

    def _call(self, function: Any, args: Any, kwargs: Any) -> Any:
        self._blackbox.note_operator(function.name())
        tick()
        return function(*args, **kwargs)


class JobTracer(CorrectingTracer):
    """The CPU stands in for an operator that is wrong or missing, and a tensor on the wrong device is moved."""

    def __init__(
        self, backend: Backend, sites: Sites, name_of: Callable[[Tensor], str], announce: Callable[[str], str]
    ) -> None:
        """`announce` is told of each operator, and returns the phase of the step that is under way."""
        super().__init__(backend)
        self._sites, self._name_of, self._announce = sites, name_of, announce
        # Otherwise only the first call of each kind is judged.
        self.judges_every_call = True
        # Called when there is a new finding.
        self.on_finding: Callable[[], object] = lambda: None
        # Of the calls that were not judged, by the operator's name.
        self.calls, self.seconds = Counter[str](), dict[str, float]()
        self._judged: set[Hashable] = set()
        # By the name of the operator, and for those misplaced of the tensor.
        self._origins: dict[str, dict[str, Origin]] = {kind: {} for kind in ("wrong", "missing", "raises", "misplaced")}
        self._unrecovered: tuple[Exception, Origin] | None = None

    @property
    def failing(self) -> list[str]:
        return [name for kind in ("wrong", "missing", "raises") for name in self._origins[kind]]

    def note_wrong(self, call: Call, wrong: Wrong, site: Site, activity: str) -> None:
        self._note_finding("wrong", Origin(call.operator, site, activity, f"{call}: {wrong.message}"))

    def comparison(self) -> Message:
        found = {kind: {name: asdict(one) for name, one in part.items()} for kind, part in self._origins.items()}
        return found | {"unjudged": self.unjudged, "random": sorted(self.random), "compared": self.compared}

    def rescue(self, error: Exception, function: Any, args: Any, kwargs: Any) -> Any:
        """For a kernel that the CPU lacks too, such as a fused LSTM cell, the whole function runs on the CPU."""
        failed, self._unrecovered = self._unrecovered, None
        if not (failed and failed[0] is error and is_refusal(error)) or failed[1].activity == BACKWARD:
            raise error
        try:
            result = on_the_cpu(self._device, function, args, kwargs)
        except Exception:
            raise error from None
        self._note_finding("missing", replace(failed[1], detail=one_line(error)))
        return result

    def _call(self, function: Any, args: Any, kwargs: Any) -> Any:
        if not any(map(self._is_of_the_device, tree_leaves((args, kwargs)))):
            tick()
            return function(*args, **kwargs)
        name = str(function)
        self._origin = Origin(name, self._sites.current(), self._announce(name))
        args, kwargs = self._together(args, kwargs)
        if not function.is_view and name in self.failing:
            return on_the_cpu(self._device, function, args, kwargs)
        if (kind := (name, kind_of((args, kwargs)))) not in self._judged or self.judges_every_call:
            self._judged.add(kind)
            return super()._call(function, args, kwargs)
        tick()
        began, operator = time.perf_counter(), function._schema.name
        try:
            return function(*args, **kwargs)
        except Exception:  # that is so for a judged call too, which then knows what to do
            return super()._call(function, args, kwargs)
        finally:
            self.calls[operator] += 1
            self.seconds[operator] = self.seconds.get(operator, 0.0) + time.perf_counter() - began

    def _note_finding(self, kind: str, origin: Origin, name: str = "") -> None:
        if (name := name or origin.operator) not in self._origins[kind]:
            self._origins[kind][name] = origin
            self.on_finding()

    def _together(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor)]
        strays = {id(one): one for one in tensors if one.dim() and one.is_cpu and not self._is_of_the_device(one)}
        if not strays or _BRIDGES.search(self._origin.operator) or not any(map(self._is_of_the_device, tensors)):
            return args, kwargs
        # In the backward pass the same tensors meet again.
        if (
            self._origin.activity != BACKWARD
            and (place := (self._origin.site, self._origin.operator)) not in self._judged
        ):
            self._judged.add(place)
            for stray in strays.values():
                self._note_finding("misplaced", self._origin, self._name_of(stray))
        args, kwargs = tree_map(lambda one: one.to(self._device) if id(one) in strays else one, (args, kwargs))
        return args, kwargs

    def _correct(self, result: Any, call: Call, tensors: list[Tensor]) -> Any:
        self.note_wrong(*self.found[call.operator], self._origin.site, self._origin.activity)
        return super()._correct(result, call, tensors)

    def _recover(self, error: Exception, call: Call | None, tensors: list[Tensor]) -> Any:
        if is_out_of_memory(error) or not (call and (policy := self.policy_for(call))):
            self._unrecovered = error, self._origin
            raise error
        result = self._from_the_cpu(policy, call, tensors, self._device)
        self._note_finding("missing" if is_refusal(error) else "raises", replace(self._origin, detail=one_line(error)))
        return result


class Rescue(TorchFunctionMode):
    """It sees the function that a tracer's kernel belongs to."""

    def __init__(self, tracer: JobTracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return function(*args, **(kwargs or {}))
        except RuntimeError as error:
            return self._tracer.rescue(error, function, args, kwargs or {})


def scripts(backend: Backend, spec: Spec, call: Call) -> Iterator[str]:
    """Yield ever smaller reproducers, since a kernel may crash on the next. A call that is right alone has none."""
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
