"""The strategies for Trainer."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from torchvet.integrations.lightning.plugins import precision_plugin
from torchvet.integrations.lightning.strategy import InOneProcess, InSeveralProcesses, OnAdapter
from torchvet.workloads.batches import to_device
from torchvet.workloads.transfer import seat_state


class _ForTrainer(OnAdapter):
    @property
    def precision_plugin(self) -> Any:
        return self._precision_plugin

    @precision_plugin.setter
    def precision_plugin(self, offered: Any) -> None:
        self._precision_plugin = precision_plugin(self._package, self._plan, offered)

    def setup(self, trainer: Any) -> None:
        # Several backends fail in inference mode. Lightning makes the same exception, but only for its own XLA.
        for loop in (trainer.validate_loop, trainer.test_loop, trainer.predict_loop):
            loop.inference_mode = False
        self._moves_batches = not any(
            self._package.utilities.model_helpers.is_overridden("transfer_batch_to_device", owner)
            for owner in (self.lightning_module, trainer.datamodule)
        )
        super().setup(trainer)
        for optimizer in self.optimizers:
            seat_state(optimizer)  # Lightning has put it all on the first device

    def model_to_device(self) -> None:
        self._place(self.model)

    def batch_to_device(self, batch: Any, device: torch.device | None = None, dataloader_idx: int = 0) -> Any:
        self._plan.backend.end_step()  # of the batch before, which may have had no optimizer step
        if getattr(self, "_moves_batches", False) and not _is_plain(batch):
            batch = _Carrier(batch)
        return super().batch_to_device(batch, device, dataloader_idx)

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        for optimizer, state in zip(self.optimizers, checkpoint["optimizer_states"], strict=False):
            optimizer.load_state_dict(state)  # which puts each parameter's state on its own device

    def teardown(self) -> None:
        module = self.lightning_module
        with nullcontext() if module is None else self._mover.moving(module):
            super().teardown()


class Single(_ForTrainer, InOneProcess):
    pass


class Parallel(_ForTrainer, InSeveralProcesses):
    def _setup_model(self, model: nn.Module) -> nn.Module:
        return self._replicate(model)


class _Carrier:
    """Lightning calls `to` on what has it, and goes on with the result."""

    def __init__(self, batch: Any) -> None:
        self._batch = batch

    def to(self, device: torch.device) -> Any:
        return to_device(self._batch, device)


def _is_plain(batch: Any) -> bool:
    """Such a batch is left to Lightning, whose copies do not block."""
    if type(batch) in (list, tuple, dict):
        return all(map(_is_plain, batch.values() if isinstance(batch, dict) else batch))
    return batch is None or isinstance(batch, Tensor | str | int | float)
