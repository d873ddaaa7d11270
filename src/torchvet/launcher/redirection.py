"""All that sends a program's use of CUDA to a backend."""

from __future__ import annotations

import math
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils._device import DeviceContext
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten
from torch.utils.data import DataLoader

from torchvet.backend.contract import Backend
from torchvet.backend.features import has_fused_optimizers
from torchvet.backend.patches import Patches
from torchvet.backend.redirect import Redirect
from torchvet.calls.call import CPU, dtype_name
from torchvet.calls.copies import names_device, on_the_cpu
from torchvet.calls.sources import OWN_FOLDER, is_internal, is_users
from torchvet.errors import TorchvetError
from torchvet.launcher import checkpoints, cuda_module, precision
from torchvet.launcher.cuda_module import Devices
from torchvet.workloads.batches import to_device
from torchvet.workloads.transfer import Mover

Warn = Callable[[str], None]

_READS = frozenset({Tensor.item, Tensor.tolist, Tensor.cpu, Tensor.__bool__})
_CHECKPOINT_OPTIONS = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop")
_CASTS = {Tensor.bfloat16: torch.bfloat16, Tensor.half: torch.float16, Tensor.double: torch.float64}
_IS_CUDA: Any = Tensor.is_cuda.__get__  # type: ignore[attr-defined]
_SPECIAL = frozenset({*_READS, *_CASTS, Tensor.to, Tensor.type, Tensor.pin_memory, _IS_CUDA})


class Redirection(Redirect):
    def __init__(self, backend: Backend, devices: Devices) -> None:
        super().__init__(devices.at)
        self._backend, self._device = backend, backend.device()
        self._absent, self._pinning = backend.absent_dtypes(), cache(backend.pinning)
        self.has_used_the_device = self._device == CPU

    def _call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = self._with_care(function, args, kwargs) if kwargs or function in _SPECIAL else function(*args)
        if not self.has_used_the_device and isinstance(result, Tensor):
            self.has_used_the_device = result.device.type == self._device.type
        return result

    def _with_care(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if function in _READS and not args[0].is_cpu:
            # Or a device that builds graphs would compute all earlier work again, and xla may confuse two such graphs.
            self._backend.end_step()
        elif function == _IS_CUDA:  # a library asks in order to call a CUDA kernel
            return function(*args) or (self._is_there(args[0]) and is_users(sys._getframe(3).f_code.co_filename))
        elif function is Tensor.pin_memory:
            return pinning.pin(args[0]) if (pinning := self._pinning()) else args[0]
        elif function is Tensor.type and (dtype := cuda_module.dtype_of((*args[1:], *kwargs.values(), None)[0])):
            function, args, kwargs = Tensor.to, (args[0], self.device("cuda"), dtype), {}
        if self._absent:
            self._refuse_absent_dtypes(function, args, kwargs)
        if kwargs.get("pin_memory"):
            return self._call(Tensor.pin_memory, (function(*args, **kwargs | {"pin_memory": False}),), {})
        generator = kwargs.get("generator")
        if generator and generator.device == CPU != self._device and self._is_there(*args, *kwargs.values()):
            return on_the_cpu(self._device, function, args, kwargs)
        return function(*args, **kwargs)

    def _is_there(self, *values: Any) -> bool:
        return any(names_device(one.device if isinstance(one, Tensor) else one, self._device) for one in values)

    def _refuse_absent_dtypes(self, function: Any, args: Any, kwargs: dict[str, Any]) -> None:
        """On DirectML they would end the process without a word."""
        given = [*args, *kwargs.values()]
        dtypes = [_CASTS.get(function), *(one for one in given if isinstance(one, torch.dtype))]
        # `x.to(other)` takes the other tensor's dtype.
        dtypes += [one.dtype for one in reversed(given) if function is Tensor.to and isinstance(one, Tensor)]
        dtype = next(filter(None, dtypes), None)
        if dtype and dtype_name(dtype) in self._absent:
            targets = [one for one in given if isinstance(one, str | torch.device)]
            if self._is_there(*(targets or given)):
                raise TorchvetError(
                    f"{self._backend.name} has no {dtype_name(dtype)}. Use another dtype for this tensor."
                )


def redirect(patches: Patches, backend: Backend, warn: Warn) -> Redirection:
    """`warn` is told once of each thing that has no counterpart."""
    devices, warn = Devices(backend), cache(warn)
    mode = Redirection(backend, devices)
    if backend.device().type == "cuda":
        mode.has_used_the_device = True  # nothing needs to be redirected, so nothing is watched
        return mode
    cuda_module.install(patches, backend, devices, warn)
    precision.install(patches, backend, warn)
    checkpoints.install(patches, backend, mode)
    _keep_parameters(patches)
    _adapt_training(patches, backend, warn)
    _adapt_generators(patches, mode)
    patches.wrap(DeviceContext, "__init__", lambda init, self, device: init(self, mode.device(device)))
    patches.wrap(warnings, "showwarning", _show_warning)
    patches.enter_everywhere(mode)
    return mode


def _show_warning(show: Any, message: Any, category: Any, filename: str, lineno: int, *rest: Any, **more: Any) -> None:
    """torch blames the innermost Python frame, which is now one of ours."""
    if filename.startswith(OWN_FOLDER):
        outer = (one for one in traceback.walk_stack(sys._getframe(2)) if one[0].f_globals is not vars(warnings))
        with suppress(StopIteration):
            frame, lineno = next(one for one in outer if not is_internal(one[0].f_code.co_filename))
            filename = frame.f_code.co_filename
    show(message, category, filename, lineno, *rest, **more)


def _keep_parameters(patches: Patches) -> None:
    """On CUDA a move keeps tied weights tied, and optimizers on their parameters."""
    mover = Mover()

    def move(original: Any, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        with mover.moving(module):
            return original(module, *args, **kwargs)

    def follow(original: Any, optimizer: torch.optim.Optimizer, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        mover.follow(optimizer)

    for name in ("to", "cuda", "cpu"):
        patches.wrap(nn.Module, name, move)
    patches.wrap(torch.optim.Optimizer, "__init__", follow)


def _adapt_training(patches: Patches, backend: Backend, warn: Warn) -> None:
    def make_loader(init: Any, loader: DataLoader[Any], *args: Any, **kwargs: Any) -> None:
        init(loader, *args, **kwargs)
        if loader.pin_memory:
            options = pinning.loader_options if (pinning := backend.pinning()) else {}
            vars(loader).update({"pin_memory": False, "pin_memory_device": "", **options})

    def make_optimizer(init: Any, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("fused") and not has_fused_optimizers(backend.device()):
            warn(f"{backend.name} has no fused optimizers, so the usual one is taken.")
            kwargs["fused"] = None
        init(*args, **kwargs)

    def make_parallel(
        init: Any, self: nn.Module, module: nn.Module, device_ids: Any = None, output_device: Any = None, dim: int = 0
    ) -> None:
        warn("DataParallel needs CUDA, so the model takes the parts of each batch in turn, on one device.")
        nn.Module.__init__(self)
        self.module, vars(self)["device_ids"] = module.cuda(), list(device_ids or range(backend.device_count()))
        self.dim = dim  # type: ignore[assignment]

    def leave_uncompiled(compile: Any, model: Any = None, **_: Any) -> Any:
        warn("torch.compile cannot see through the redirection, so the model runs without it.")
        return (lambda one: one) if model is None else model

    def join_group(init: Any, name: str | None = None, *args: Any, **kwargs: Any) -> None:
        name = kwargs.pop("backend", name)
        if name == "nccl" and not (name := backend.process_group()):
            raise TorchvetError(f"{backend.name} has no process group that could stand for nccl.")
        init(name, *args, **kwargs)

    def keep_activations(_: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
        warn(f"torch cannot checkpoint activations on {backend.name}, so they are all kept, which takes more memory.")
        return function(*args, **{name: one for name, one in kwargs.items() if name not in _CHECKPOINT_OPTIONS})

    if not hasattr(torch, backend.device().type):  # checkpointing asks that module for the generator's state
        patches.wrap(torch.utils.checkpoint, "checkpoint", keep_activations)
    patches.wrap(DataLoader, "__init__", make_loader)
    for kind in (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD):
        patches.wrap(kind, "__init__", make_optimizer)
    patches.wrap(nn.DataParallel, "__init__", make_parallel)
    patches.wrap(nn.DataParallel, "forward", lambda _, *args, **kwargs: _in_turn(backend.device(), *args, **kwargs))
    patches.wrap(torch, "compile", leave_uncompiled)
    if torch.distributed.is_available():
        patches.wrap(torch.distributed, "init_process_group", join_group)
    patches.enter_context(register_optimizer_step_post_hook(lambda *_: backend.end_step()))


def _in_turn(device: torch.device, parallel: nn.DataParallel[Any], /, *args: Any, **kwargs: Any) -> Any:
    """Scripts count on the split: they get one loss for each device, and scale it by their number."""
    (args, kwargs), count, dim = to_device((args, kwargs), device), len(parallel.device_ids), parallel.dim
    if count == 1:
        return parallel.module(*args, **kwargs)
    leaves, layout = tree_flatten((args, kwargs))
    chunks = {at: _chunks(one, count, dim) for at, one in enumerate(leaves) if isinstance(one, Tensor) and one.dim()}
    outputs = []
    for part in range(min(map(len, chunks.values()), default=1)):
        args, kwargs = tree_unflatten(
            [chunks[at][part] if at in chunks else one for at, one in enumerate(leaves)], layout
        )
        outputs.append(parallel.module(*args, **kwargs))
    return tree_map(partial(_gathered, dim), *outputs)


def _chunks(tensor: Tensor, count: int, dim: int) -> list[Tensor]:
    """By slices, which more backends get right than `chunk`."""
    length = tensor.shape[dim]
    rows = max(1, math.ceil(length / count))
    return [tensor.narrow(dim, start, min(rows, length - start)) for start in range(0, length or 1, rows)]


def _gathered(dim: int, *parts: Any) -> Any:
    if not isinstance(parts[0], Tensor):
        return parts[0]
    return torch.cat(parts, dim) if parts[0].dim() else torch.stack(parts)


def _adapt_generators(patches: Patches, mode: Redirection) -> None:
    """Where the device has no generators, the numbers are drawn on the CPU."""
    native = torch.Generator

    def make(_: type, device: Any = "cpu") -> torch.Generator:
        try:
            return native(mode.device(device))
        except RuntimeError:
            return native(device if mode.device(device) is device else CPU)

    methods = {"__call__": make, "__instancecheck__": staticmethod(lambda one: isinstance(one, native))}
    patches.set(torch, "Generator", type("GeneratorType", (type(native),), methods)("Generator", (native,), {}))
