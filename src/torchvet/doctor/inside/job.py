"""The user's job: a Workload, or a LightningModule with its loaders."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from torchvet.bench.plan import is_named_model
from torchvet.errors import TorchvetError
from torchvet.workloads.loader import WorkloadFile, blaming, build
from torchvet.workloads.workload import Workload


@dataclass
class Job:
    workload: Workload
    # The file's own, for its global variables.
    module: ModuleType
    validate: Callable[[Any, Any], Any]
    end_epoch: Callable[[nn.Module, bool], object] = lambda model, training: None


def load_job(name: str) -> Job:
    if is_named_model(name):
        workload = build(name, None)
        return Job(workload, ModuleType(name), workload.loss)
    file = WorkloadFile(name)
    made = file.call(1 if file.sizing == "required" else None)
    if isinstance(made, Workload):
        return Job(made, file.module, made.loss)
    module, *data = made if isinstance(made, tuple | list) and made else [made]
    with blaming(name, "preparing the LightningModule"):
        if not (isinstance(module, nn.Module) and hasattr(module, "training_step")):
            kinds = "a torchvet.Workload, or a LightningModule with its loaders"
            raise TorchvetError(f"the function returns {type(module).__name__}, not {kinds}")
        # Lightning's own `validation_step` does nothing, so inference would run no model.
        validate = _validation_step if _overrides(module, "validation_step") else _training_step
        return Job(_as_workload(module, data), file.module, validate, _end_epoch)


def _as_workload(module: Any, data: list[Any]) -> Workload:
    """Its steps are called without a Trainer, so that each can be measured alone. Lightning is never imported."""
    if not module.automatic_optimization:
        raise TorchvetError("manual optimization needs a Trainer; return a torchvet.Workload instead")
    if not data or hasattr(data[0], "train_dataloader"):
        source = data[0] if data else module
        source.prepare_data()
        source.setup("fit")
        data = [source.train_dataloader(), source.val_dataloader() if _overrides(source, "val_dataloader") else None]
    module.log = module.log_dict = lambda *_, **__: None
    validation = data[1] if len(data) > 1 and _overrides(module, "validation_step") else None
    return Workload(module, data[0], _training_step, _optimizer_like(module), validation)


def _overrides(instance: Any, method: str) -> bool:
    return not getattr(instance, method).__module__.startswith(("lightning.", "pytorch_lightning."))


def _training_step(module: Any, batch: Any) -> Tensor:
    result = module.training_step(*_step_arguments(module, module.training_step, batch))
    loss: Tensor = result["loss"] if isinstance(result, Mapping) else result
    return loss


def _validation_step(module: Any, batch: Any) -> Any:
    return module.validation_step(*_step_arguments(module, module.validation_step, batch))


def _step_arguments(module: Any, step: Any, batch: Any) -> tuple[Any, ...]:
    batch = module.on_after_batch_transfer(module.transfer_batch_to_device(batch, module.device, 0), 0)
    with suppress(AttributeError):
        if step.__code__.co_argcount == 2:  # batch_idx is optional
            return (batch,)
    return batch, 0


def _end_epoch(module: Any, training: bool) -> None:
    """These hooks are where the outputs of an epoch are cleared."""
    (module.on_train_epoch_end if training else module.on_validation_epoch_end)()


def _optimizer_like(module: Any) -> Callable[[Any], torch.optim.Optimizer]:
    """The module's optimizer, made again for the parameters of a copy."""
    optimizer = module.configure_optimizers()
    while optimizer and isinstance(optimizer, Mapping | list | tuple):
        optimizer = optimizer["optimizer"] if isinstance(optimizer, Mapping) else optimizer[0]
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise TorchvetError("configure_optimizers gives no optimizer")
    places = {id(one): place for place, one in enumerate(module.parameters())}

    def make(parameters: Any) -> torch.optim.Optimizer:
        copies = list(parameters)
        groups = [
            {**group, "params": [copies[places[id(one)]] for one in group["params"]]}
            for group in optimizer.param_groups
        ]
        kind: Any = type(optimizer)
        made: torch.optim.Optimizer = kind(groups)
        return made

    return make


class Stream:
    """Batches without end, epoch after epoch. A generator that has no more repeats its last batch."""

    def __init__(self, data: Iterable[Any], field: str, end_epoch: Callable[[], object]) -> None:
        self._data, self._field, self._end_epoch = data, field, end_epoch
        self._epoch: Iterator[Any] = iter(())
        self._last: list[Any] = []

    def __next__(self) -> Any:
        batches = list(islice(self._epoch, 1))
        if not batches:
            self._end_epoch()
            self._epoch = iter(self._data)
            batches = list(islice(self._epoch, 1))
        if batches:
            self._last = batches
            return batches[0]
        if not self._last:
            raise TorchvetError(f"{self._field} yields no batches")
        return copy.deepcopy(self._last[0])

    @property
    def workers(self) -> set[int]:
        """Their process ids, if the data is a DataLoader."""
        return {worker.pid for worker in getattr(self._epoch, "_workers", ())}
