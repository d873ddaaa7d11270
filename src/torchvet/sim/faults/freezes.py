"""Stalls and deadlocks. A stall is just long enough to show under a timeout of 15 s."""

import atexit
import itertools
import threading
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from torchvet.sim import copies, launch, timeline
from torchvet.sim.allocator import MIB, allocators
from torchvet.sim.faults import fault, kit
from torchvet.sim.internals.dispatch import Kernel


def _before_each_update(action: Callable[[int], object]) -> None:
    """`action` is told how many steps an optimizer on the device has made before."""

    def hook(optimizer: Any, *_: object) -> None:
        if not optimizer.param_groups[0]["params"][0].is_cpu:
            action(next(vars(optimizer).setdefault("sim_updates", itertools.count())))

    register_optimizer_step_pre_hook(hook)


@fault(
    "slow-cold-start",
    area="freezes",
    aims=("test_the_first_result_comes_promptly",),
    report="https://github.com/intel/intel-extension-for-pytorch/issues/721",
)
def slow_cold_start() -> None:
    """The first use of the device takes 30 s."""
    uses = itertools.count()

    @kit.wrap(launch.Launch, "__init__")
    def _(original: Kernel, *args: Any) -> None:
        if not next(uses):
            time.sleep(30)
        original(*args)


@fault("hang-at-exit", area="freezes", aims=("test_the_interpreter_exits*",))
def hang_at_exit() -> None:
    """The runtime's shutdown waits for good if a side stream still has work."""

    @atexit.register
    def _() -> None:
        if not all(timeline.is_complete(queue.position()) for queue in timeline._queues[0][1:]):
            kit.freeze()


@fault("slow-first-update", area="freezes", aims=("test_training_starts_promptly",))
def slow_first_update() -> None:
    """Each model's first optimizer step compiles for 8 s."""
    _before_each_update(lambda done: time.sleep(0 if done else 8))


@fault(
    "large-networks-stall",
    area="freezes",
    aims=("test_growing_does_not_freeze",),
    report="https://github.com/Lightning-AI/pytorch-lightning/issues/18188",
)
def large_networks_stall() -> None:
    """Training starts only after 8 s if the network and its batch take over 256 KiB."""

    @kit.wrap(torch.autograd, "backward")
    def _(original: Kernel, loss: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(loss, torch.Tensor) and not loss.is_cpu and allocators[0].allocated() > MIB // 4:
            time.sleep(8)
        original(loss, *args, **kwargs)


@fault(
    "odd-shapes-search-for-a-kernel",
    area="freezes",
    aims=("test_a_new_shape_does_not_stall",),
    report="https://github.com/Comfy-Org/ComfyUI/issues/12672",
)
def odd_shapes_search_for_a_kernel() -> None:
    """Products, convolutions and attention search for 3 s on each new shape with an odd side of 11 to 31."""
    known = set()

    @kit.wrap_operator("mm.default", "convolution.default", "scaled_dot_product_attention")
    def _(original: Kernel, first: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if first.shape not in known and any(side in range(11, 32, 2) for side in first.shape):
            known.add(first.shape)
            time.sleep(3.1)
        return original(first, *args, **kwargs)


@fault("kernel-cache-has-one-entry", area="freezes", aims=("test_known_shapes_are_not_compiled_again",))
def kernel_cache_has_one_entry() -> None:
    """A convolution compiles for 0.1 s whenever its shape is not that of the call before."""
    last: list[torch.Size] = []

    @kit.wrap_operator("convolution.default")
    def _(original: Kernel, images: torch.Tensor, *args: Any) -> Any:
        if last != [images.shape]:
            last[:] = [images.shape]
            time.sleep(0.1)
        return original(images, *args)


@fault("periodic-stall", area="freezes", aims=("test_no_step_of_a_warm_loop_stalls",))
def periodic_stall() -> None:
    """Every 100th training step stalls for 3 s."""
    _before_each_update(lambda done: time.sleep(3 if done % 100 == 99 else 0))


@fault("steps-get-ever-slower", area="freezes", aims=("test_steps_do_not_get_slower",))
def steps_get_ever_slower() -> None:
    """Each training step walks a list that has an entry for every step before it."""
    _before_each_update(lambda done: time.sleep(done * 1e-4))


@fault("synchronize-polls-slowly", area="freezes", aims=("test_synchronize_returns_at_once_when_idle",))
def synchronize_polls_slowly() -> None:
    """Synchronize sleeps for a fifth of a second before it first looks."""

    @kit.wrap(timeline, "complete_device")
    def _(original: Kernel, index: int) -> None:
        time.sleep(0.2)
        original(index)


@fault("full-queue-stalls", area="freezes", aims=("test_a_deep_queue_drains",))
def full_queue_stalls() -> None:
    """After 2048 kernels with no wait between them, the driver stalls for 6 s."""
    queued: list[None] = []

    @kit.wrap(launch.Launch, "__init__")
    def _(original: Kernel, *args: Any) -> None:
        queued.append(None)
        if len(queued) == 2048:
            time.sleep(6)
        original(*args)

    @kit.wrap(timeline, "complete")
    def _(original: Kernel, position: timeline.Clock) -> None:
        queued.clear()
        original(position)


@fault("reading-back-deadlocks", area="freezes", aims=("test_a_backward_hook_may_wait*", "test_threads_may_wait*"))
def reading_back_deadlocks() -> None:
    """Only the main thread, outside a backward pass, can wait for the device. Any other wait deadlocks."""
    passes: list[None] = []

    @kit.wrap(torch.autograd, "backward")
    def _(original: Kernel, *args: Any, **kwargs: Any) -> None:
        passes.append(None)
        try:
            original(*args, **kwargs)
        finally:
            passes.pop()

    def wait(original: Kernel, *args: Any) -> Any:
        if passes or threading.current_thread() is not threading.main_thread():
            kit.freeze()
        return original(*args)

    kit.wrap(copies, "download")(wait)
    kit.wrap_operator("_local_scalar_dense")(wait)
