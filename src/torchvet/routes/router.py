"""Deciding, for each live call, whether it meets a known defect and which route it takes then."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from torchvet.analysis.prediction import ANY_CALL, Hit
from torchvet.backend.contract import Backend
from torchvet.calls.copies import names_device, on_the_cpu
from torchvet.calls.description import CallSpec
from torchvet.calls.facts import facts_of, is_a_view
from torchvet.calls.observation import observe
from torchvet.calls.recorder import Recorder, forms_of, path_of
from torchvet.calls.signature import signature
from torchvet.oracle.call_policy import CallPolicy
from torchvet.oracle.replay import policies_of
from torchvet.oracle.tolerance import float32_precision
from torchvet.oracle.tracer import Watcher
from torchvet.results.symptoms import operator_name
from torchvet.routes import routes
from torchvet.routes.costs import Costs, Detour
from torchvet.routes.decompositions import DECOMPOSITIONS
from torchvet.routes.known import Known, kernel_name
from torchvet.routes.routes import Route
from torchvet.workloads.estimate import leaving_no_trace

# They depend on values, which change from batch to batch, so any call may have them.
_BY_VALUES = ("", " repeated-indices", " ignored-targets")
_HALF = re.compile(r"dtype=(autocast_\w+|b?float16)")
# Every route is made of these, or they describe a tensor and compute nothing.
_TRANSFERS = ("cpu", "cuda", "copy", "contiguous", "item", "tolist", "numpy", "size", "dim", "numel", "stride")
_MOST_SIGNATURES = 50_000
Decision = tuple[Detour, Route | None] | None


class Router(TorchFunctionMode):
    def __init__(self, backend: Backend, known: Known, costs: Costs, warn: Callable[[str], None]) -> None:
        super().__init__()
        self._backend, self._device, self._known = backend, backend.device(), known
        self._costs, self._warn = costs, warn
        self._precision = cache(partial(float32_precision, backend))
        self._suspects = {one.operator for one in known.evidence.triggers} | known.functions.keys()
        self._of_lacking_dtypes = {one.title for one in known.evidence.triggers if one.operator == ANY_CALL}
        self._paths: dict[Any, str] = {}
        self._by_signature: dict[Hashable, Decision] = {}
        self._by_facts: dict[tuple[str, ...], Decision] = {}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (path := self._paths.get(function)) is None:
            path = self._paths[function] = self._suspect_path(function)
        if not path:
            return function(*args, **kwargs)
        key = function, torch.is_grad_enabled(), torch._C._is_any_autocast_enabled(), signature(args, kwargs)
        if key not in self._by_signature:
            if len(self._by_signature) > _MOST_SIGNATURES:
                self._by_signature.clear()
            self._by_signature[key] = self._decide(path, args, kwargs)
        if (decision := self._by_signature[key]) is None:
            return function(*args, **kwargs)
        detour, route = decision
        if route is None:
            return self._costs.timed(detour, lambda: function(*args, **kwargs))
        if route.words == routes.ON_THE_CPU:
            self._backend.end_step()  # reading one pending tensor after another is slow, and xla may confuse them
        return self._costs.timed(detour, partial(route.run, function, args, kwargs))

    def _suspect_path(self, function: Any) -> str:
        """Empty for a function that no defect concerns. A view must stay with the tensor that it shows."""
        path = path_of(function)
        name = _name_of(path)
        return path if name in self._suspects and name not in _TRANSFERS and not is_a_view(name) else ""

    def _decide(self, path: str, args: Any, kwargs: Any) -> Decision:
        name = _name_of(path)
        if not self._computes_on_the_device(name, args, kwargs):
            return None
        if why := self._known.functions.get(name):
            route = routes.cpu(self._device, name)
            return Detour(name, route.words, why), route
        with self._apart() as has_gradients:
            try:
                spec = Recorder(self._device, reads_values=False).describe(path, args, kwargs)
                lines = tuple(facts_of(form.make(None)) for form in forms_of(spec, has_gradients))
            except (RuntimeError, TypeError, IndexError, ValueError):  # a sparse tensor, or an invalid call
                return None
        if (key := (path, *lines)) not in self._by_facts:
            hits = self._hits(lines)
            self._by_facts[key] = self._choose(path, args, kwargs, lines, hits[0]) if hits else None
        return self._by_facts[key]

    def _computes_on_the_device(self, name: str, args: Any, kwargs: Any) -> bool:
        leaves = tree_leaves((args, kwargs))
        places = [one.device if isinstance(one, Tensor) else one for one in leaves]
        if name == "__getitem__" and not any(isinstance(one, Tensor) and one.dim() for one in leaves[1:]):
            return any(isinstance(one, list) for one in (args[1] if isinstance(args[1], tuple) else args[1:]))
        if name == "to" or (kwargs.get("device") and not names_device(kwargs["device"], self._device)):
            places = [one for one in places if isinstance(one, torch.device | str)]
            return all(names_device(one, self._device) for one in places)  # or it is a transfer
        return any(names_device(one, self._device) for one in places)

    def _hits(self, lines: tuple[str, ...]) -> list[Hit]:
        """A call that is as near to a wrong one as to a right one counts too."""
        prediction = self._known.evidence.predict({line + more: "" for line in lines for more in _BY_VALUES})
        return [one for one in (*prediction.hits, *prediction.doubts) if one.title not in self._of_lacking_dtypes]

    def _choose(self, path: str, args: Any, kwargs: Any, lines: tuple[str, ...], hit: Hit) -> Decision:
        name, began = _name_of(path), time.perf_counter()
        before = {detour: replace(cost) for detour, cost in self._costs.by_detour.items()}
        checked = self._costs.checking_seconds
        with self._apart() as has_gradients:
            forms = forms_of(Recorder(self._device).describe(path, args, kwargs), has_gradients)
            policies = list(policies_of(forms, self._precision))
            route = next(
                (one for one in self._candidates(name, lines, policies) if self._is_right(one, policies)), None
            )
        # A decomposition's own calls may have been rerouted while it was checked.
        self._costs.by_detour.clear()
        self._costs.by_detour.update(before)
        self._costs.checking_seconds = checked + time.perf_counter() - began
        if route is None:
            self._warn(f"No route for {name} is right, so it stays on the device and may go wrong. {hit.title}.")
        return Detour(name, route.words if route else "", hit.title), route

    def _candidates(self, name: str, lines: tuple[str, ...], policies: list[CallPolicy]) -> Iterator[Route]:
        """The cheapest first. One that would meet a defect too is not even tried, since that may be a crash."""
        if policies:
            if not self._hits(tuple(line.replace(" non-contiguous", "") for line in lines)):
                yield routes.contiguous(self._device)
            if name != "to" and not self._hits(tuple(_HALF.sub("dtype=float32", line) for line in lines)):
                yield routes.wider(self._device, name)
            if name in DECOMPOSITIONS:
                yield Route("as simpler operators", partial(self._decomposed, DECOMPOSITIONS[name]))
        yield routes.cpu(self._device, name)

    def _decomposed(self, decomposition: Callable[..., Any], function: Any, args: Any, kwargs: Any) -> Any:
        try:
            with self:
                return decomposition(*args, **kwargs)
        except NotImplementedError:  # calls with the same facts need not have the same form
            return routes.cpu(self._device, decomposition.__name__).run(function, args, kwargs)

    def _is_right(self, route: Route, policies: list[CallPolicy]) -> bool:
        def is_right(policy: CallPolicy) -> bool:
            call = policy.original
            routed = replace(call, function=lambda *args, **kwargs: route.run(call.function, args, kwargs))
            return policy.judge(observe(routed, self._device, self._backend.synchronize)) is None

        with suppress(Exception):
            return all(map(is_right, policies))
        return False

    @contextmanager
    def _apart(self) -> Iterator[bool]:
        """Inside, work leaves no trace in the program. It gives whether the program is computing gradients."""
        has_gradients = torch.is_grad_enabled()
        with ExitStack() as stack:
            for context in (leaving_no_trace(), torch.inference_mode(False), torch.enable_grad()):
                stack.enter_context(context)
            # A checkpointed block counts the tensors that are saved inside it.
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda one: one))
            yield has_gradients


class KernelRouter(Watcher):
    """The doctor, and most error messages, name kernels. Those are seen only below autograd."""

    def __init__(self, device: torch.device, kernels: dict[str, str], costs: Costs) -> None:
        super().__init__(device)
        self._kernels, self._costs = kernels, costs
        self._names: dict[Any, str] = {}

    def _call(self, function: Any, args: Any, kwargs: Any) -> Any:
        if (name := self._names.get(function)) is None:
            name = self._names[function] = "" if function.is_view else kernel_name(function.name())
        if name in self._kernels and any(map(self._is_of_the_device, tree_leaves((args, kwargs)))):
            detour = Detour(f"aten::{name}", routes.ON_THE_CPU, self._kernels[name])
            return self._costs.timed(detour, partial(on_the_cpu, self._device, function, args, kwargs))
        if name and torch.is_inference_mode_enabled() and self._is_made_of_others(function):
            with self:  # without autograd it arrives whole, and its kernels would pass unseen
                return function.decompose(*args, **kwargs)
        return function(*args, **kwargs)

    def _is_made_of_others(self, function: Any) -> bool:
        name, has = function.name(), torch._C._dispatch_has_kernel_for_dispatch_key
        own = torch._C._dispatch_key_for_device(self._device.type)
        return bool(
            torch._C._dispatch_has_kernel(name) and has(name, "CompositeImplicitAutograd") and not has(name, own)
        )


def _name_of(path: str) -> str:
    return operator_name(CallSpec(path, ()).operator)
