"""Faults in copies, views and strides."""

from itertools import count
from typing import Any

import torch

from torchvet.sim import copies
from torchvet.sim.faults import fault, kit
from torchvet.sim.internals.dispatch import Kernel

_LIMIT = 2**31


def _as_if_dense(tensor: torch.Tensor) -> torch.Tensor:
    """What a kernel addresses if it takes the tensor for a dense one at the start of its storage."""
    if tensor.numel() * tensor.itemsize > tensor.untyped_storage().nbytes():
        return tensor
    return tensor.as_strided(tensor.shape, torch.empty(tensor.shape, device="meta").stride(), 0)


@fault(
    "copy-is-a-plain-memcpy",
    area="tensors",
    aims=(
        *("test_copy_reads_any_layout", "test_copy_writes_any_layout", "test_copy_converts_and_broadcasts"),
        *("test_copy_of_unaligned_bytes_is_exact", "test_copy_between_parts_of_one_tensor"),
    ),
)
def copy_is_a_plain_memcpy() -> None:
    """A copy moves a run of elements from the start of one storage to the start of the other."""

    @kit.wrap_kernel("copy_")
    def _(original: Kernel, target: torch.Tensor, source: torch.Tensor) -> Any:
        values = _as_if_dense(source).flatten()[: target.numel()]
        if target.is_contiguous() and len(values) < target.numel():
            original(target.view(-1)[: len(values)], values)
        else:
            original(_as_if_dense(target), _as_if_dense(source))
        return target


@fault(
    "kernels-ignore-strides",
    area="tensors",
    aims=("test_operators_*_through_a_view", "test_any_sequence_of_views_*", "test_channels_last_changes_no_values"),
)
def kernels_ignore_strides() -> None:
    """`neg`, `add_` and convolution take a view for a dense tensor at the start of its storage."""
    kit.wrap_kernel("neg.default", "convolution.default")(lambda original, x, *args: original(_as_if_dense(x), *args))

    @kit.wrap_kernel("add_.Tensor")
    def _(original: Kernel, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        original(_as_if_dense(tensor), *args, **kwargs)
        return tensor


@fault(
    "views-are-materialised",
    area="tensors",
    aims=(
        *("test_view_follows_its_base", "test_view_as_another_dtype_keeps_the_bits"),
        *("test_resizing_keeps_the_leading_elements", "test_as_strided_addresses_the_storage"),
    ),
)
def views_are_materialised() -> None:
    """Rarer views are emulated: `unfold` copies, a dtype view converts, a stride of 0 is 1, and growing discards."""
    kit.wrap_operator("unfold")(lambda original, *args: original(*args).clone())
    kit.wrap_operator("view.dtype")(lambda original, tensor, dtype: tensor.to(dtype))

    @kit.wrap(torch.Tensor, "as_strided")
    def _(original: Kernel, tensor: torch.Tensor, size: Any, stride: Any, *args: Any) -> Any:
        return original(tensor, size, stride if tensor.is_cpu else [step or 1 for step in stride], *args)

    @kit.wrap_operator("resize_")
    def _(original: Kernel, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        before = tensor.numel()
        return tensor.zero_() if original(tensor, *args, **kwargs).numel() > before else tensor


@fault("copies-cached-by-address", area="tensors", aims=("test_copy_is_a_snapshot",))
def copies_cached_by_address() -> None:
    """Moving the same tensor to the same place twice running returns the first copy again."""
    last: list[Any] = [None, None, None]

    @kit.wrap(copies, "to_copy")
    def _(original: Kernel, source: torch.Tensor, **options: Any) -> Any:
        if last[0] is not source or last[1] != options:
            last[:] = source, options, original(source, **options)
        return last[2].clone()


@fault("every-500th-upload-is-lost", area="tensors", aims=("test_many_transfers_all_arrive",))
def every_500th_upload_is_lost() -> None:
    """An upload is dropped whenever the ring of staging buffers wraps round."""
    uploads = count(1)
    kit.wrap(copies, "upload")(lambda original, *args: next(uploads) % 500 and original(*args))


@fault(
    "uploads-are-lossy",
    area="tensors",
    aims=(
        *(
            f"test_float32_survives_a_round_trip[{shape}]"
            for shape in ("scalar", "1", "7", "3x5", "2x3x4x5", "257x129")
        ),
        "test_extreme_values_survive_a_round_trip[bool]",
    ),
)
def uploads_are_lossy() -> None:
    """An upload changes the last bit of float32 fractions, and loses the booleans that do not fill a byte."""

    @kit.wrap(copies, "upload")
    def _(original: Kernel, target: torch.Tensor, source: torch.Tensor, non_blocking: bool) -> None:
        if source.dtype == torch.float32:
            source = torch.where(source == source.round(), source, source.nextafter(source * 2))
        elif source.dtype == torch.bool:
            source = source & (torch.arange(source.numel()) < source.numel() // 8 * 8).view(source.shape)
        original(target, source, non_blocking)


@fault(
    "element-write-takes-the-next-value",
    area="tensors",
    report="https://github.com/pytorch/pytorch/issues/122016",
    aims=("test_element_writes_keep_their_own_values",),
)
def element_write_takes_the_next_value() -> None:
    """Writes of single elements share one argument buffer, so the earlier of two gets the later one's value."""
    queued: list[torch.Tensor] = []

    @kit.wrap_operator("fill_", "copy_")
    def _(original: Kernel, target: torch.Tensor, value: Any, *args: Any) -> Any:
        earlier = queued.pop() if queued else None
        if target.dim() == 0 and not target.is_cpu:
            if earlier is not None:
                original(earlier, value, *args)
            queued.append(target)
        return original(target, value, *args)


@fault(
    "empty-tensors-are-refused",
    area="tensors",
    aims=("test_float32_survives_a_round_trip[0]", "test_empty_tensors_are_ordinary_operands"),
)
def empty_tensors_are_refused() -> None:
    """The driver rejects a buffer of no bytes."""

    @kit.wrap(copies, "to_copy")
    def _(original: Kernel, source: torch.Tensor, **options: Any) -> Any:
        if not source.numel():
            raise RuntimeError("The parameter is incorrect.")
        return original(source, **options)


@fault(
    "huge-cat-leaves-its-tail",
    area="tensors",
    profile="large",
    report="https://github.com/pytorch/pytorch/issues/189960",
    aims=("test_cat_passes_31_bits",),
)
def huge_cat_leaves_its_tail() -> None:
    """`cat` does not write the part of its result that lies past 2^31 elements."""

    @kit.wrap_kernel("cat.default")
    def _(original: Kernel, *args: Any) -> Any:
        result = original(*args)
        if result.numel() > _LIMIT:
            result.view(-1)[_LIMIT:] = 0
        return result


@fault(
    "32-bit-offsets-wrap-round",
    area="tensors",
    profile="large",
    report="https://github.com/MooreThreads/torch_musa/issues/147",
    aims=("test_elementwise_*_31_bits", "test_reductions_*_31_bits", "test_whole_equals_its_pieces_past_31_bits"),
)
def offsets_wrap_round() -> None:
    """Past 2^31 elements, several kernels read from the start of their input again."""

    @kit.wrap_kernel("add.Tensor", "mul_.Tensor", "max.default")
    def _(original: Kernel, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if tensor.numel() > _LIMIT:
            flat = tensor.view(-1)
            flat[_LIMIT:] = flat[: len(flat) - _LIMIT]  # in place, since a copy would double the host's memory
        return original(tensor, *args, **kwargs)
