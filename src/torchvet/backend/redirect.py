"""Sending the calls that name a CUDA device to another device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# Their device may be given without its keyword.
_MOVES = frozenset({Tensor.to, torch._C._nn._parse_to})


class Redirect(TorchFunctionMode):
    def __init__(self, device_at: Callable[[int | None], torch.device]) -> None:
        """`device_at` gives the device that stands for CUDA's of that index, or for the current one."""
        super().__init__()
        self._device_at = device_at

    def device(self, named: Any) -> Any:
        """All that does not name a CUDA device stays as it is. A bare number names one."""
        if type(named) is int:
            return self._device_at(named)
        if isinstance(named, str | torch.device) and str(named).partition(":")[0] == "cuda":
            return self._device_at(torch.device(named).index)
        return named

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is Tensor.cuda:
            return self._cuda(*args, **kwargs or {})
        if function in _MOVES:
            args = tuple(map(self.device, args))
        elif function is torch.device and len(args) == 1 and type(args[0]) is int:
            args = "cuda", args[0]
        if not kwargs:
            return self._call(function, args, {})
        if "device" in kwargs:
            kwargs = kwargs | {"device": self.device(kwargs["device"])}
        return self._call(function, args, kwargs)

    def _call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return function(*args, **kwargs)

    def _cuda(self, tensor: Tensor, device: Any = None, non_blocking: bool = False, **options: Any) -> Any:
        target = self.device("cuda" if device is None else device)
        return self._call(Tensor.to, (tensor, target), {"non_blocking": non_blocking, **options})
