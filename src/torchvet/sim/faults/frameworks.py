"""The ways in which Lightning and Accelerate go silently wrong on a device, as they would look from a check.

Some break the device. The others undo one of torchvet's fixes, and so bring back the framework's own behaviour.
"""

from functools import cache
from importlib import import_module
from typing import Any

import torch

from torchvet.sim import devices
from torchvet.sim.allocator import MIB
from torchvet.sim.faults import fault, kit
from torchvet.sim.internals import DEVICE_TYPE
from torchvet.sim.internals.dispatch import Kernel
from torchvet.workloads.transfer import Mover


def _integration(name: str) -> Any:
    return import_module(f"torchvet.integrations.{name}")


def _replace_parameters_on_moving() -> None:
    """As `lazy` and `xla` do."""
    torch.__future__.set_overwrite_module_params_on_conversion(True)


@fault(
    "lightning-stays-on-the-cpu",
    area="frameworks",
    aims=("test_trainer_fits_*", "test_fabric_trains_*", "test_trainer_validates_*", "test_trainer_takes_*"),
)
def lightning_stays_on_the_cpu() -> None:
    """The strategy's device is the CPU, as when Lightning is given only an accelerator. All answers are right."""

    @kit.wrap(_integration("lightning.strategy").InOneProcess, "__init__")
    def _(original: Kernel, strategy: Any, *args: Any) -> None:
        original(strategy, *args)
        strategy._root_device = torch.device("cpu")


@fault(
    "mixed-precision-is-opened-for-cuda",
    area="frameworks",
    report="https://github.com/Lightning-AI/pytorch-lightning/pull/20876",
    aims=("test_*_in_mixed_precision", "test_accelerate_trains_*16]"),
)
def mixed_precision_is_opened_for_cuda() -> None:
    """Autocast is opened for "cuda", so the step stays in float32."""

    @kit.wrap(torch.autocast, "__init__")
    def _(original: Kernel, region: Any, device_type: str, *args: Any, **kwargs: Any) -> None:
        original(region, "cuda" if device_type == DEVICE_TYPE else device_type, *args, **kwargs)


@fault("scaler-is-made-for-cuda", area="frameworks", aims=("test_*[16-mixed]", "test_accelerate_trains_*[fp16]"))
def scaler_is_made_for_cuda() -> None:
    """The gradient scaler is CUDA's, and switches itself off: float16 trains without loss scaling."""
    kit.wrap(torch.amp.GradScaler, "__init__")(lambda original, scaler, *_, **kwargs: original(scaler, enabled=False))


@fault(
    "optimizer-keeps-the-old-parameters",
    area="frameworks",
    aims=("test_fabric_trains_*", "test_fabric_resumes_*", "test_accelerate_trains_*", "test_accelerate_accumulates_*"),
)
def optimizer_keeps_the_old_parameters() -> None:
    """Moving a model makes new parameters, and the optimizer is not told: nothing is learned."""
    _replace_parameters_on_moving()
    kit.disable(Mover, "follow")


@fault("moving-unties-weights", area="frameworks", aims=("test_trainer_fits_as_on_the_cpu",))
def moving_unties_weights() -> None:
    """Moving a model makes a new parameter for each use of a shared one, and they are not tied again."""
    _replace_parameters_on_moving()
    kit.wrap(Mover, "moving")(lambda original, mover, _: original(mover, torch.nn.Module()))


@fault("resuming-loses-the-momentum", area="frameworks", aims=("test_*_resumes_*",))
def resuming_loses_the_momentum() -> None:
    """An optimizer's state arrives on the device as zeros."""

    @kit.wrap(torch.optim.Optimizer, "load_state_dict")
    def _(original: Kernel, optimizer: torch.optim.Optimizer, state: dict[str, Any]) -> None:
        original(optimizer, state)
        for held in optimizer.state.values():
            held["momentum_buffer"].zero_()


@fault(
    "checkpoint-keeps-device-tensors",
    area="frameworks",
    report="https://github.com/Lightning-AI/pytorch-lightning/issues/17618",
    aims=("test_trainer_resumes_*", "test_fabric_resumes_*"),
)
def checkpoint_keeps_device_tensors() -> None:
    """Tensors are saved as they are, so that loading them needs the device."""
    kit.wrap(_integration("lightning.plugins"), "on_host")(lambda original, state: state)


@fault("custom-batches-stay-on-the-cpu", area="frameworks", aims=("test_accelerate_moves_batches_*",))
def custom_batches_stay_on_the_cpu() -> None:
    """A prepared loader passes over what has no `.to()`."""
    kit.wrap(_integration("accelerate.accelerator"), "to_device")(lambda original, batch, device: batch)


@fault("device-group-collapses", area="frameworks", aims=("test_trainer_keeps_a_model_*",))
def device_group_collapses() -> None:
    """The whole model is moved to the first device of its group. All answers are right."""
    kit.wrap(_integration("lightning.strategy"), "_spread")(lambda original, module, group: module.to(group[0]))


@fault("device-index-is-not-selected", area="frameworks", aims=("test_trainer_takes_*",))
def device_index_is_not_selected() -> None:
    """Selecting a device does nothing, so whatever names no index goes to the first."""
    kit.wrap(kit.device_module(), "set_device")(lambda original, device: devices.select(0))


@fault("statistics-are-read-once", area="frameworks", aims=("test_trainer_logs_device_statistics",))
def statistics_are_read_once() -> None:
    """The memory counter keeps its first answer."""
    kit.device_module().memory_allocated = cache(kit.device_module().memory_allocated)


@fault("validation-leaks", area="frameworks", aims=("test_memory_is_flat_over_validation_loops",))
def validation_leaks() -> None:
    """Each loss that is computed without gradients loses 64 KiB on the device, and as much on the host."""

    @kit.wrap(torch.nn.functional, "cross_entropy")
    def _(original: Kernel, *args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled():
            kit.leak_device_memory(MIB // 16)
            kit.leak_host_memory(MIB // 16)
        return original(*args, **kwargs)
