"""Accelerate's `Accelerator` for an adapter."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, DistributedType, PartialState
from accelerate.state import AcceleratorState
from accelerate.utils import is_torch_xla_available
from torch import nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from torchvet.backend.contract import Backend
from torchvet.errors import TorchvetError
from torchvet.integrations.accelerate.environment import PRECISIONS, launched_processes, variable
from torchvet.integrations.devices import make_current, release_cache
from torchvet.workloads.batches import to_device
from torchvet.workloads.transfer import Mover, on_host

# These choose their device and precision by themselves.
_NOT_COVERED = (DistributedType.DEEPSPEED, DistributedType.FSDP, DistributedType.MEGATRON_LM)


class TorchvetAccelerator(Accelerator):
    def __init__(self, backend: Backend, device: torch.device, precision: str, options: Mapping[str, Any]) -> None:
        self._backend, self.mover = backend, Mover()
        _refuse_conflicts(device, precision, options)
        make_current(backend, device)
        self._start(device, options)
        # Set only now, since Accelerate would judge it by the backend that it detects, and ignores fp16 on the CPU.
        self.state._mixed_precision = precision
        self.native_amp = PRECISIONS[precision].is_mixed
        if PRECISIONS[precision].needs_scaler and (make_scaler := backend.grad_scaler()):
            self.scaler = make_scaler(**(self.scaler_handler.to_kwargs() if self.scaler_handler else {}))
        if self.num_processes == 1 and self.dataloader_config.dispatch_batches is None:
            self.dataloader_config.dispatch_batches = False  # dispatching takes only containers of tensors
        self.register_save_state_pre_hook(lambda models, weights, folder: self.save_random_state(folder))
        self.register_load_state_pre_hook(lambda models, folder: self.load_random_state(folder))

    def _start(self, device: torch.device, options: Mapping[str, Any]) -> None:
        if AcceleratorState._shared_state:
            AcceleratorState._shared_state["_mixed_precision"] = "no"
        launched = launched_processes()
        alone = f"Accelerate cannot run {launched} processes on {self._backend.name}: each would train by itself"
        if launched > 1 and not hasattr(DistributedType, f"MULTI_{device.type.replace('cuda', 'gpu').upper()}"):
            raise TorchvetError(alone)
        with variable("ACCELERATE_TORCH_DEVICE", str(device)):
            super().__init__(**{**options, "mixed_precision": "no", "cpu": device.type == "cpu"})
        if self.distributed_type in _NOT_COVERED:
            raise TorchvetError(f"{self.distributed_type.value} under Accelerate is not covered; use Accelerator()")
        if self.num_processes != launched:
            raise TorchvetError(alone)

    def prepare_model(self, model: nn.Module, device_placement: bool | None = None, *args: Any, **kwargs: Any) -> Any:
        if self._places(device_placement) and not self.verify_device_map(model):
            with self.mover.moving(model):
                model.to(self.device)
        return super().prepare_model(model, device_placement, *args, **kwargs)

    def prepare_optimizer(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(optimizer, "accelerator_state"):  # or it is prepared already
            self.mover.follow(optimizer)
            optimizer.register_step_post_hook(lambda *_: self._backend.end_step())
        return super().prepare_optimizer(optimizer, *args, **kwargs)

    def prepare_data_loader(
        self, data_loader: Any, device_placement: bool | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        if type(data_loader) is MovingLoader:
            return data_loader
        prepared = super().prepare_data_loader(data_loader, device_placement, *args, **kwargs)
        return MovingLoader(prepared, self._backend, self.device) if self._places(device_placement) else prepared

    def skip_first_batches(self, dataloader: Any, num_batches: int = 0) -> Any:
        if type(dataloader) is not MovingLoader:
            return super().skip_first_batches(dataloader, num_batches)
        return MovingLoader(super().skip_first_batches(dataloader.prepared, num_batches), self._backend, self.device)

    def get_state_dict(self, model: nn.Module, unwrap: bool = True) -> Any:
        # With the parameters themselves, weights that are tied stay so on the host.
        return on_host((self.unwrap_model(model) if unwrap else model).state_dict(keep_vars=True))

    def save_state(self, *args: Any, **kwargs: Any) -> Any:
        with ExitStack() as hooks:
            for prepared in self._optimizers:
                hooks.enter_context(prepared.optimizer.register_state_dict_post_hook(lambda _, state: on_host(state)))
            return super().save_state(*args, **kwargs)

    def load_state(self, *args: Any, **kwargs: Any) -> Any:
        def stand_in(models: list[Any], folder: str) -> None:
            models[:] = map(_Loadable, models)

        with self.register_load_state_pre_hook(stand_in):  # last, so that the user's hooks see the models
            return super().load_state(*args, **kwargs)

    def free_memory(self, *objects: object) -> Any:
        # Accelerate's own goes through `torch.accelerator`, which fails an assertion on several backends.
        for held in (self._schedulers, self._optimizers, self._models, self._dataloaders):
            held.clear()
        self.step = 0
        gc.collect()
        release_cache(self._backend)
        return [None] * len(objects)

    def _places(self, device_placement: bool | None) -> bool:
        return bool(self.device_placement if device_placement is None else device_placement)

    def _random_state_file(self, folder: str) -> Path:
        """Accelerate saves the generator only of a backend that it detects."""
        return Path(folder, f"{self._backend.name}_random_state_{self.process_index}.pt")

    def save_random_state(self, folder: str) -> None:
        if rng := self._backend.rng_state():
            torch.save(rng.get(self.device), self._random_state_file(folder))

    def load_random_state(self, folder: str) -> None:
        if (rng := self._backend.rng_state()) and (file := self._random_state_file(folder)).is_file():
            rng.set(torch.load(file, weights_only=True), self.device)


class _Loadable:
    """safetensors looks for tied weights by their addresses, which the tensors of some devices lack."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self.load_state_dict = model.load_state_dict

    def state_dict(self) -> dict[str, torch.Tensor]:
        state = self._model.state_dict(keep_vars=True)
        blanks = {id(tensor): torch.empty(tensor.shape, dtype=tensor.dtype) for tensor in state.values()}
        return {name: blanks[id(tensor)] for name, tensor in state.items()}


def _refuse_conflicts(device: torch.device, precision: str, options: Mapping[str, Any]) -> None:
    if options.get("cpu") and device.type != "cpu":
        raise TorchvetError(f"cpu=True and the device {device} disagree")
    if is_torch_xla_available():
        raise TorchvetError(
            "Accelerate has found torch_xla and would take over: set USE_TORCH_XLA=0 before importing it"
        )
    earlier = PartialState._shared_state.get("device", device), AcceleratorState._shared_state.get("_mixed_precision")
    if earlier not in ((device, precision), (device, None)):
        raise TorchvetError(
            f"Accelerate keeps one device and precision for a process, and has them already ({earlier[0]}, "
            f"{earlier[1] or 'no'}). For {device} and {precision}, call make_accelerator before any other use of it."
        )


class MovingLoader(DataLoader[Any]):
    """Accelerate silently leaves an object without `.to()` on the CPU. In all else this is Accelerate's loader."""

    def __init__(self, prepared: Any, backend: Backend, device: torch.device) -> None:
        vars(self).update(prepared=prepared, _backend=backend, _destination=device)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.prepared)  # Accelerate tells its loaders apart by `isinstance`

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("prepared"), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.prepared, name, value)

    def __len__(self) -> int:
        return len(self.prepared)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        for batch in self.prepared:
            yield to_device(batch, self._destination)
            self._backend.end_step()  # the batch may have had no optimizer step
