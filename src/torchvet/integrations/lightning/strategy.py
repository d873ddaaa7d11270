"""What the strategies of Trainer and Fabric have in common. Each class is mixed into one of Lightning's."""

from __future__ import annotations

from contextlib import nullcontext
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from torchvet.errors import TorchvetError
from torchvet.integrations.lightning.plan import Plan
from torchvet.integrations.lightning.plugins import checkpoint_plugin
from torchvet.workloads.transfer import Mover

if TYPE_CHECKING:
    from torchvet.integrations.devices import Group

_Strategy: Any = object
# Where each tensor of a model was in its group. Trainer takes a model back to the CPU after every stage.
_layouts: WeakKeyDictionary[nn.Module, dict[str, int]] = WeakKeyDictionary()


class OnAdapter(_Strategy):
    def __init__(self, package: Any, plan: Plan) -> None:
        self._package, self._plan, self._mover = package, plan, Mover()
        own = {"device": plan.groups[0][0]} if plan.ddp is None else plan.ddp
        super().__init__(checkpoint_io=checkpoint_plugin(package, plan.backend), **own)

    @property
    def device_group(self) -> tuple[torch.device, ...]:
        """The devices of this process. Batches go to the first."""
        return self._plan.groups[self.local_rank]

    def optimizer_step(self, *args: Any, **kwargs: Any) -> Any:
        result = super().optimizer_step(*args, **kwargs)
        self._plan.backend.end_step()
        return result

    def _place(self, module: nn.Module) -> None:
        with self._mover.moving(module):
            if len(self.device_group) == 1:
                module.to(self.root_device)
            else:
                _spread(module, self.device_group)


class InOneProcess(OnAdapter):
    @property
    def num_nodes(self) -> int:
        return 1

    @num_nodes.setter
    def num_nodes(self, count: int) -> None:
        if count > 1:  # each node would train by itself
            raise TorchvetError("several nodes need DDP: give ddp={} to trainer_kwargs or fabric_kwargs")


class InSeveralProcesses(OnAdapter):
    def _replicate(self, module: nn.Module) -> DistributedDataParallel:
        """As Lightning does it, but for its CUDA stream."""
        device, streams = self.root_device, self._plan.backend.streams()
        is_whole = device.type != "cpu" and len(self.device_group) == 1
        side = streams.create(device) if streams and is_whole else None
        if streams and side:
            side.wait_stream(streams.current(device))
        with streams.use(side) if streams and side else nullcontext():
            replica = DistributedDataParallel(module, [device.index] if is_whole else None, **self._ddp_kwargs)
        if streams and side:
            streams.current(device).wait_stream(side)
        return replica


def _spread(module: nn.Module, group: Group) -> None:
    """What is on a device of the group stays, or returns to where it was. The rest goes to the first."""
    layout = _layouts.setdefault(module, {})
    destinations: dict[int, torch.device] = {}
    tensors: list[tuple[str, Tensor]] = [*module.named_parameters(), *module.named_buffers()]
    for name, tensor in tensors:
        if tensor.device in group:
            layout[name] = group.index(tensor.device)
        elif tensor.device.type == group[0].type:
            raise TorchvetError(f"{name} is on {tensor.device}, outside this process's group {list(map(str, group))}")
        position = layout.get(name, 0)
        destinations[id(tensor)] = destinations[id(tensor.grad)] = group[position if position < len(group) else 0]
    module._apply(lambda tensor: tensor.to(destinations.get(id(tensor), group[0])))
    if hasattr(module, "_device"):  # behind a LightningModule's `device`, which only `to` would set
        vars(module)["_device"] = group[0]
