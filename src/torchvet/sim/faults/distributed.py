"""Faults in the process group, and in what several devices need."""

from contextlib import suppress
from typing import Any

import torch

from torchvet.sim import copies
from torchvet.sim.faults import fault, kit
from torchvet.sim.internals.dispatch import Kernel

_DDP = ("test_ddp_*", "frameworks::test_*_with_ddp_*")


def _collectives() -> Any:
    from torchvet.sim.internals import collectives  # not every build of torch has torch.distributed

    return collectives


@fault("all-reduce-keeps-its-own-values", area="distributed", aims=("test_core_*", "test_further_*", *_DDP))
def all_reduce_keeps_its_own_values() -> None:
    """The sum of floating-point tensors is made and never written back, so each rank trains by itself."""

    @kit.wrap(_collectives().Group, "allreduce")
    def _(original: Kernel, group: Any, tensors: list[torch.Tensor], *args: Any, **kwargs: Any) -> Any:
        original(
            group, [tensor.clone() if tensor.is_floating_point() else tensor for tensor in tensors], *args, **kwargs
        )
        return _collectives().done(tensors)


@fault("broadcast-is-dropped", area="distributed", aims=("test_core_*", "test_ddp_*"))
def broadcast_is_dropped() -> None:
    """A broadcast of floating-point tensors does nothing, so ranks start from weights of their own."""

    @kit.wrap(_collectives().Group, "broadcast")
    def _(original: Kernel, group: Any, tensors: list[torch.Tensor], *args: Any, **kwargs: Any) -> Any:
        is_dropped = tensors[0].is_floating_point()
        return _collectives().done(tensors) if is_dropped else original(group, tensors, *args, **kwargs)


@fault("collectives-ignore-the-offset", area="distributed", aims=("test_core_*",))
def collectives_ignore_the_offset() -> None:
    """A collective reads from the start of a tensor's storage."""

    @kit.wrap(_collectives(), "fetch")
    def _(original: Kernel, tensor: torch.Tensor) -> Any:
        return original(tensor.as_strided(tensor.shape, tensor.stride(), 0))


@fault("reduce-scatter-gives-the-first-share", area="distributed", aims=("test_further_*", "test_fsdp_*"))
def reduce_scatter_gives_the_first_share() -> None:
    """Every rank receives the share of rank 0."""

    @kit.wrap(_collectives().Group, "reduce_scatter_single")
    def _(original: Kernel, group: Any, output: torch.Tensor, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        first = tensor.view(group.size(), -1)[:1]
        return original(group, output, first.repeat(group.size(), 1).view_as(tensor), *args, **kwargs)


@fault("dead-rank-hangs-the-group", area="distributed", aims=("test_a_dead_rank_*",))
def dead_rank_hangs_the_group() -> None:
    """A collective that has lost its peer waits for good, whatever the group's timeout."""

    @kit.wrap(_collectives(), "finish")
    def _(original: Kernel, work: Any) -> None:
        try:
            original(work)
        except RuntimeError:
            kit.freeze()


@fault("dead-rank-goes-unnoticed", area="distributed", aims=("test_a_dead_rank_*",))
def dead_rank_goes_unnoticed() -> None:
    """A collective that has lost its peer returns as if it had succeeded."""

    @kit.wrap(_collectives(), "finish")
    def _(original: Kernel, work: Any) -> None:
        with suppress(RuntimeError):
            original(work)


@fault(
    "peer-copy-repeats-the-first-transfer",
    area="distributed",
    aims=("test_a_model_on_a_device_group_trains", "frameworks::test_trainer_keeps_a_model_on_its_device_group"),
)
def peer_copy_repeats_the_first_transfer() -> None:
    """A copy between devices goes through a staging buffer for each shape, which is filled only once."""
    staged: dict[torch.Size, torch.Tensor] = {}

    @kit.wrap(copies, "between_devices")
    def _(original: Kernel, target: torch.Tensor, source: torch.Tensor) -> None:
        original(target, staged.setdefault(source.shape, source.clone()))
