"""transformers' `Trainer` for an adapter."""

from __future__ import annotations

import copy
from typing import Any

import torch
import transformers
from accelerate.state import AcceleratorState
from torch import nn

from torchvet.backend.features import has_fused_optimizers
from torchvet.integrations.accelerate import make_accelerator
from torchvet.integrations.accelerate.environment import own_device
from torchvet.integrations.devices import Named, loaded, named_index
from torchvet.integrations.transformers.moving import moving
from torchvet.workloads.transfer import on_host


class Trainer(transformers.Trainer):
    """It takes `backend`, and all that `transformers.Trainer` takes."""

    def __init__(self, model: Any = None, args: Any = None, *rest: Any, backend: Named = "auto", **more: Any) -> None:
        args = copy.copy(args or transformers.TrainingArguments("tmp_trainer"))
        self._backend = loaded(backend, mixed_precision=args.fp16 or args.bf16)
        device = own_device(self._backend, named_index(backend))
        # The arguments have chosen a device already, among those that transformers knows.
        vars(args).update(_setup_devices=device, _n_gpu=int(device.type != "cpu"), use_cpu=device.type == "cpu")
        args.dataloader_pin_memory &= bool(self._backend.pinning())
        if args.optim == "adamw_torch_fused" and not has_fused_optimizers(device):  # it is the default
            args.optim = type(args.optim)("adamw_torch")
        super().__init__(model, args, *rest, **more)
        if self.optimizer is not None:
            self.accelerator.mover.follow(self.optimizer)

    def _build_accelerator_args(self, **given: Any) -> Any:
        self._accelerator_options = super()._build_accelerator_args(**given)
        return self._accelerator_options | {"mixed_precision": "no", "cpu": True}

    @property
    def accelerator(self) -> Any:
        return self._accelerator

    @accelerator.setter
    def accelerator(self, _: Any) -> None:
        """transformers offers no way to give it an accelerator, so its own is replaced as it is stored."""
        AcceleratorState._reset_state(reset_partial_state=True)
        self._accelerator = make_accelerator(self._backend, **self._accelerator_options)

    def _move_model_to_device(self, model: nn.Module, device: torch.device) -> None:
        with moving(model, device, self.accelerator.mover):
            super()._move_model_to_device(model, device)

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        super()._save(output_dir, on_host(state_dict) if state_dict else self.accelerator.get_state_dict(self.model))

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        optimizer: Any = getattr(self.optimizer, "optimizer", self.optimizer)
        with optimizer.register_state_dict_post_hook(lambda _, state: on_host(state)):
            super()._save_optimizer_and_scheduler(output_dir)

    def _save_rng_state(self, output_dir: str) -> None:
        super()._save_rng_state(output_dir)
        self.accelerator.save_random_state(output_dir)

    def _load_rng_state(self, checkpoint: str | None) -> None:
        super()._load_rng_state(checkpoint)
        if checkpoint:
            self.accelerator.load_random_state(checkpoint)
