"""The strategies for Fabric."""

from __future__ import annotations

from typing import Any

from torch import nn
from torch.optim import Optimizer

from torchvet.integrations.lightning.plugins import precision_plugin
from torchvet.integrations.lightning.strategy import InOneProcess, InSeveralProcesses, OnAdapter


class _ForFabric(OnAdapter):
    @property
    def precision(self) -> Any:
        return self._precision

    @precision.setter
    def precision(self, offered: Any) -> None:
        self._precision = precision_plugin(self._package, self._plan, offered)

    def module_to_device(self, module: nn.Module) -> None:
        self._place(module)

    def setup_optimizer(self, optimizer: Optimizer) -> Optimizer:
        self._mover.follow(optimizer)
        return optimizer


class Single(_ForFabric, InOneProcess):
    pass


class Parallel(_ForFabric, InSeveralProcesses):
    def setup_module(self, module: nn.Module) -> nn.Module:
        return self._replicate(module)
