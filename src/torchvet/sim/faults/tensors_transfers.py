"""Faults in transfers that depend on what made the tensor."""

from typing import Any

import torch
from torch import Tensor

from torchvet.sim import copies
from torchvet.sim.faults import fault, kit
from torchvet.sim.internals.dispatch import Kernel


@fault(
    "upload-rounds-its-address-down",
    area="tensors",
    aims=("test_upload_keeps_values_*",),
)
def upload_rounds_its_address_down() -> None:
    """An upload from between two machine words, as from a checkpoint file, takes each element's bytes shifted."""

    @kit.wrap(copies, "upload")
    def _(original: Kernel, target: Tensor, source: Tensor, non_blocking: bool) -> None:
        if shift := source.data_ptr() % source.itemsize:
            source = source.detach().clone().view(torch.uint8).roll(shift).view(source.dtype)
        original(target, source, non_blocking)


@fault("upload-ignores-fortran-order", area="tensors", aims=("test_python_and_numpy_data_*",))
def upload_ignores_fortran_order() -> None:
    """A volume in Fortran order is uploaded as if it were in C order."""

    @kit.wrap(copies, "upload")
    def _(original: Kernel, target: Tensor, source: Tensor, non_blocking: bool) -> None:
        if source.dim() == 3 and source.permute(2, 1, 0).is_contiguous():
            source = source.permute(2, 1, 0).reshape(source.shape)
        original(target, source, non_blocking)


@fault(
    "download-counts-its-offset-in-words",
    area="tensors",
    aims=("test_download_keeps_values_*", "test_values_reach_python_and_numpy"),
)
def download_counts_its_offset_in_words() -> None:
    """A download of a narrow dtype starts at the machine word before its first element."""

    @kit.wrap(copies, "download")
    def _(original: Kernel, target: Tensor, source: Tensor, non_blocking: bool) -> None:
        offset = int(source.storage_offset())
        start = offset - offset % max(1, 4 // source.itemsize)
        original(target, source.as_strided(source.shape, source.stride(), start), non_blocking)


@fault("download-misses-shared-memory", area="tensors", aims=("test_download_fills_any_host_memory",))
def download_misses_shared_memory() -> None:
    """A download into shared memory goes to a private copy."""

    @kit.wrap(copies, "download")
    def _(original: Kernel, target: Tensor, source: Tensor, non_blocking: bool) -> None:
        original(target.clone() if target.is_shared() else target, source, non_blocking)


@fault("transfers-drop-the-conjugation", area="tensors", aims=("test_conjugated_and_negated_views_*",))
def transfers_drop_the_conjugation() -> None:
    """A transfer moves the memory of a conjugated view, and forgets its flag."""

    @kit.wrap(copies, "upload", "download")
    def _(original: Kernel, target: Tensor, source: Tensor, *args: Any) -> None:
        original(target, source.conj() if source.is_conj() else source, *args)
