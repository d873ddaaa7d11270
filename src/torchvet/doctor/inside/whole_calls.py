"""Judging a script's calls above autograd, as wholes.

A script has no step that could be compared with the CPU's. This finds what no single kernel shows: a kernel of the
vendor's own, which the CPU cannot run, or a gradient that is never computed.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from torchvet.backend.contract import Backend
from torchvet.backend.modes import suspended
from torchvet.calls.call import Call, Wrong
from torchvet.calls.description import CallSpec
from torchvet.calls.facts import facts_of
from torchvet.calls.observation import observe
from torchvet.calls.recorder import Recorder, forms_of, path_of
from torchvet.calls.signature import kind_of
from torchvet.doctor.inside.sites import Site, Sites
from torchvet.doctor.inside.tracer import JobTracer
from torchvet.oracle.replay import policies_of
from torchvet.oracle.tolerance import float32_precision
from torchvet.routes.costs import Costs
from torchvet.routes.known import kernel_name
from torchvet.routes.router import KernelRouter
from torchvet.worker.link import tick

# By the last, `Module.to` asks whether a parameter can take the moved tensor. Sound devices differ in that.
_TRANSFERS = (Tensor.to, Tensor.cpu, Tensor.copy_, torch._has_compatible_shallow_copy_type)


class WholeCalls(TorchFunctionMode):
    def __init__(self, backend: Backend, sites: Sites, tracer: JobTracer) -> None:
        super().__init__()
        self._backend, self._device, self._sites, self._tracer = backend, backend.device(), sites, tracer
        self._recorder, self._kinds = Recorder(self._device), set[Hashable]()
        # By their facts.
        self._calls: dict[str, tuple[CallSpec, Site]] = {}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor)]
        # A transfer is judged as a kernel. In a replay, its target would be the device.
        if any(one.device.type == self._device.type for one in tensors) and function not in _TRANSFERS:
            kind = function, torch.is_grad_enabled(), kind_of((args, kwargs))
            if kind not in self._kinds:
                self._kinds.add(kind)
                self._record(path_of(function), args, kwargs)
        return function(*args, **kwargs)

    def _record(self, path: str, args: Any, kwargs: Any) -> None:
        with suppress(RuntimeError, TypeError, IndexError, ValueError), suspended([self._tracer]):
            forms = forms_of(self._recorder.describe(path, args, kwargs), torch.is_grad_enabled()) if path else []
            for form in forms:
                self._calls.setdefault(facts_of(form.make(None)), (form, self._sites.of_the_stack()))

    def wrong(self) -> Iterator[tuple[Call, Wrong, Site]]:
        """The kernels that are known to fail run on the CPU, so that none is reported twice."""
        precision = cache(partial(float32_precision, self._backend))
        known = dict.fromkeys(map(kernel_name, self._tracer.failing), "")
        watching = partial(KernelRouter, self._device, known, Costs())
        for form, site in self._calls.values():
            for policy in policies_of([form], precision):
                tick()
                with suppress(Exception):  # the script has shown which calls raise
                    seen = observe(policy.original, self._device, self._backend.synchronize, *[watching] * bool(known))
                    if wrong := policy.judge(seen):
                        yield policy.original, wrong, site
