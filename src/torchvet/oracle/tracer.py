"""Judging each operator of a step, from the very inputs that the device has. The doctor and the bench use it."""

from __future__ import annotations

import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from torchvet.backend.contract import Backend
from torchvet.calls import portable, traits
from torchvet.calls.call import CPU, Call, Wrong
from torchvet.calls.observation import Observation, output_names
from torchvet.oracle.call_policy import CallPolicy
from torchvet.oracle.judge import judge
from torchvet.oracle.tolerance import float32_precision
from torchvet.worker.link import tick

# They have no values to compare, or act on storage.
_UNDEFINED = re.compile(r"empty|resize|set_|as_strided|record_stream|is_pinned|_local_scalar_dense|is_set_to")
# A larger input is read back only if the operator writes it, and a larger view is not compared.
_SMALL = 2**20


class Watcher(TorchDispatchMode):
    """Sees each operator of a step, and changes nothing that it gives."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._device = device
        # lazy and xla wrap each new tensor so that it can have views, but leave that out under a dispatch mode.
        self._wraps = torch._is_functional_tensor(torch.zeros(1).to(device))

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = self._call(function, args, kwargs or {})
        if self._wraps and not any(map(self._lacks_its_wrapper, tree_leaves((args, kwargs)))):
            return tree_map_only(Tensor, self._wrapped, result)
        return result  # torch took the inputs' wrappers off, and will put one on

    def _call(self, function: Any, args: Any, kwargs: Any) -> Any:
        raise NotImplementedError

    def _is_of_the_device(self, leaf: Any) -> bool:
        device = leaf.device if isinstance(leaf, Tensor) else leaf
        return isinstance(device, torch.device) and device.type == self._device.type

    def _lacks_its_wrapper(self, leaf: Any) -> bool:
        is_there = isinstance(leaf, Tensor) and leaf.device.type == self._device.type
        return is_there and not torch._is_functional_tensor(leaf)

    def _wrapped(self, tensor: Tensor) -> Tensor:
        return torch._to_functional_tensor(tensor) if self._lacks_its_wrapper(tensor) else tensor


class Tracer(Watcher):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend.device(backend.index))
        self._synchronize, self._precision = backend.synchronize, cache(partial(float32_precision, backend))
        # The first wrong call of each operator.
        self.found: dict[str, tuple[Call, Wrong]] = {}
        self.compared = 0
        # Calls by operator. One is unjudged if the CPU has no kernel of that form, as for cuDNN's.
        self.wrong, self.unjudged = Counter[str](), Counter[str]()
        self.random: set[str] = set()
        self._with_own_notes: set[str] = set()

    @property
    def first(self) -> tuple[Call, Wrong] | None:
        return next(iter(self.found.values()), None)

    def policy_for(self, call: Call) -> CallPolicy | None:
        """None if the CPU cannot make the call."""
        with suppress(Exception):
            return CallPolicy(call, self._precision)
        return None

    def _call(self, function: Any, args: Any, kwargs: Any) -> Any:
        tick()
        leaves = tree_leaves((args, kwargs))
        if not any(map(self._is_of_the_device, leaves)):
            return function(*args, **kwargs)
        tensors = list({id(one): one for one in leaves if isinstance(one, Tensor)}.values())
        is_large_view = function.is_view and any(one.numel() > _SMALL for one in tensors)
        has_values = not (is_large_view or _UNDEFINED.search(str(function)))
        call = self._copy_call(function, args, kwargs, tensors) if has_values else None
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            return self._recover(error, call, tensors)
        if call:
            # Or a device that builds graphs would run the operator again at each reading, with new random numbers.
            self._synchronize(
                *(one for one in tree_leaves(result) if self._is_of_the_device(one) and not one.is_sparse)
            )
            count = self.wrong.total()
            if is_random(call):
                self._judge_draw(call, result)
            else:
                self._judge(call, result, dict(zip(call.names, tensors, strict=True)))
            if self.wrong.total() > count:
                return self._correct(result, call, tensors)
        return result

    def _correct(self, result: Any, call: Call, tensors: list[Tensor]) -> Any:
        """Return what the step goes on with, after a wrong result."""
        return result

    def _recover(self, error: Exception, call: Call | None, tensors: list[Tensor]) -> Any:
        """Return a result in place of the one that the device did not give, or raise."""
        raise error

    def _copy_call(self, function: Any, args: Any, kwargs: Any, tensors: list[Tensor]) -> Call:
        copies = {id(one): one.detach().to(CPU, copy=True) for one in tensors}

        def moved(leaf: Any) -> Any:
            return copies[id(leaf)] if isinstance(leaf, Tensor) else CPU if self._is_of_the_device(leaf) else leaf

        operands = len(tensors) if torch.Tag.pointwise in function.tags else 0
        return replace(Call(str(function), function, *tree_map(moved, (args, kwargs))), elementwise=operands)

    def _judge_draw(self, call: Call, result: Any) -> None:
        """Dropout is judged by its mask. Other random operators would need many draws."""
        wrong = None
        if call.operator == "aten.native_dropout.default" and call.args[2] is not False and call.args[1] < 1:
            (output, mask), kept = map(portable.fetch, result), 1 - call.args[1]
            policy = self.policy_for(
                Call(call.operator, lambda x: x * (mask.to(x.dtype) / kept), call.args[:1], elementwise=1)
            )
            wrong = judge({"the result": output.detach()}, policy) if policy else None
        elif call.operator == "aten.bernoulli_.float":
            mask, kept = portable.fetch(result), (*call.args, 0.5)[1]
        else:
            self.random.add(call.operator)
            return
        # By Hoeffding's bound, a sound generator strays this far once in 1e10 calls.
        if mask.numel() and abs((share := float(mask.float().mean())) - kept) > 3.5 / mask.numel() ** 0.5 + 0.005:
            wrong = Wrong("distribution", f"it keeps {share:.1%} of the elements, not {kept:.1%}")
        self._note(call, wrong)

    def _note(self, call: Call, wrong: Wrong | None) -> None:
        self.compared += 1
        if wrong:
            self.wrong[call.operator] += 1
            self.found.setdefault(call.operator, (call, wrong))

    def _judge(self, call: Call, result: Any, inputs: dict[str, Tensor]) -> None:
        family = re.sub(r"^aten\._*|(_forward|_backward|_legit\w*)?\.\w+$", "", call.operator)
        policy = None if "backward" in call.operator and family in self._with_own_notes else self.policy_for(call)
        outputs = portable.leaves(result)
        if (
            policy is None
            or traits.why_undefined(call)
            or len(outputs) != len(theirs := portable.leaves(policy.native.result))
        ):
            self.unjudged[call.operator] += 1
            return
        if traits.defines_only_its_first_output(call):
            # The other outputs are notes for the backward pass. The CPU's would misread any that are not like its own.
            if not all(map(_are_alike, map(portable.fetch, outputs[1:]), map(portable.fetch, theirs[1:]))):
                self._with_own_notes.add(family)
            outputs = outputs[:1]
        named = dict(zip(output_names(call, len(outputs)), outputs, strict=True))
        # Where something is written, an input that overlaps it may change too.
        read = {name for name, one in inputs.items() if not call.written and one.numel() <= _SMALL} | policy.changed
        fetched, afterwards = (
            {name: portable.fetch(one).detach() for name, one in part.items()}
            for part in (named, {name: inputs[name] for name in sorted(read)})
        )
        self._note(call, policy.judge(Observation(result, named, fetched, afterwards, set(), False, call)))


class CorrectingTracer(Tracer):
    """The step goes on with the CPU's result in place of a wrong one, so that one defect does not hide another."""

    def _correct(self, result: Any, call: Call, tensors: list[Tensor]) -> Any:
        policy = None if is_random(call) or call.function.is_view else self.policy_for(call)  # type: ignore[attr-defined]
        is_a_download = isinstance(result, Tensor) and result.is_cpu
        return self._from_the_cpu(policy, call, tensors, CPU if is_a_download else self._device) if policy else result

    def _from_the_cpu(self, policy: CallPolicy, call: Call, tensors: list[Tensor], device: torch.device) -> Any:
        native, originals = policy.native, dict(zip(call.names, tensors, strict=True))
        for name in call.written | policy.changed:
            originals[name].copy_(native.afterwards[name])
        if native.returned and isinstance(native.result, Tensor):
            return originals[min(native.returned)]
        return tree_map_only(Tensor, lambda one: one.to(device), native.result)


def is_random(call: Call) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(call.function, "tags", ()):
        return False
    # Attention and recurrent kernels have that tag even when their dropout is off.
    parameters = call.function._schema.arguments  # type: ignore[attr-defined]
    given = dict(zip((one.name for one in parameters), call.args, strict=False)) | call.kwargs
    rates = [given.get(one.name, one.default_value) for one in parameters if one.name in ("dropout_p", "dropout")]
    return not rates or any(rates)


def _are_alike(got: Tensor, cpu: Tensor) -> bool:
    return not cpu.numel() or (got.shape == cpu.shape and torch.allclose(got.double(), cpu.double(), 0.02, 0.02, True))
