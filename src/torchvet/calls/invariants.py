"""The defining properties of outputs that are not unique. Pasted into scripts, so they use torch alone.

Each takes the outputs, on the CPU, and then the operator's own arguments. It returns what is the same for every
right answer. A decomposition's gradient is taken through the first two of these.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Outputs = list[Tensor]
Properties = dict[str, Tensor]
Invariant = Callable[..., Properties]


def picked(values: Tensor, indices: Tensor, dim: int) -> Tensor:
    if values.dim() == 0:
        return values.reshape(1)[indices]
    return values.gather(dim, indices if indices.dim() == values.dim() else indices.unsqueeze(dim))


def selection(outputs: Outputs, values: Tensor, dim: int = -1, *_: Any, **__: Any) -> Properties:
    found = {"the result": outputs[0]}
    if len(outputs) > 1:
        found["the input at the indices"] = picked(values, outputs[1], dim)
    return found


def kth_value(outputs: Outputs, values: Tensor, k: int, dim: int = -1, *_: Any, **__: Any) -> Properties:
    return selection(outputs, values, dim)


def sorting(outputs: Outputs, values: Tensor, dim: int = -1, *_: Any, stable: bool = False, **__: Any) -> Properties:
    indices = outputs[-1]
    found = {"the result": outputs[0]} if len(outputs) > 1 else {}
    found["the input at the indices"] = picked(values, indices, dim)
    return found | ({"the indices": indices} if stable else {"the set of indices": indices.sort(dim).values})


def top_k(
    outputs: Outputs, values: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True, **_: Any
) -> Properties:
    found = selection(outputs, values, dim)
    if not sorted:
        found = {name: part.sort(dim).values for name, part in found.items()}
    if values.dim():
        found["whether an index repeats"] = (outputs[1].sort(dim).values.diff(dim=dim) == 0).any()
    return found


def most_frequent(outputs: Outputs, values: Tensor, dim: int = -1, *_: Any, **__: Any) -> Properties:
    at_indices = picked(values, outputs[1], dim)
    return {
        "how often the value occurs": (values == at_indices).sum(dim),
        "whether the value is at its index": at_indices.flatten() == outputs[0].flatten(),
    }


def distinct(outputs: Outputs, values: Tensor, sorted: bool = True, dim: Any = None, **options: Any) -> Properties:
    if sorted or dim is not None:
        return {f"output {place}": output for place, output in enumerate(outputs)}
    order = outputs[0].argsort()
    found = {"the set of values": outputs[0][order]}
    if options.get("return_inverse"):
        found["the input rebuilt from the inverse"] = outputs[0][outputs[1]]
    if options.get("return_counts"):
        found["the count of each value"] = outputs[-1][order]
    return found


def pooled(outputs: Outputs, values: Tensor, dims: int) -> Properties:
    return selection([outputs[0], *(indices.flatten(-dims) for indices in outputs[1:])], values.flatten(-dims))


def pooled_1d(outputs: Outputs, values: Tensor, *_: Any, **__: Any) -> Properties:
    return pooled(outputs, values, 1)


def pooled_2d(outputs: Outputs, values: Tensor, *_: Any, **__: Any) -> Properties:
    return pooled(outputs, values, 2)


def pooled_3d(outputs: Outputs, values: Tensor, *_: Any, **__: Any) -> Properties:
    return pooled(outputs, values, 3)


def resized(outputs: Outputs, values: Tensor, *_: Any, **__: Any) -> Properties:
    return {"the part that is kept": outputs[0].flatten()[: values.numel()]}


def precise(outputs: Outputs) -> Outputs:
    dtype = torch.complex128 if any(output.is_complex() for output in outputs) else torch.float64
    return [output.to(dtype) if output.is_floating_point() or output.is_complex() else output for output in outputs]


def singular(outputs: Outputs, *_: Any, **__: Any) -> Properties:
    u, s, vh = precise(outputs)
    rank = s.shape[-1]
    product = u[..., :rank] * s.unsqueeze(-2) @ vh[..., :rank, :]
    return {"U S Vh": product, "S": s, "Uh U": u.mH @ u, "Vh V": vh @ vh.mH}


def singular_with_v(outputs: Outputs, *_: Any, **__: Any) -> Properties:
    return singular([outputs[0], outputs[1], outputs[2].mH])


def hermitian_eigen(outputs: Outputs, *_: Any, **__: Any) -> Properties:
    values, vectors = precise(outputs)
    return {"V L Vh": vectors * values.unsqueeze(-2) @ vectors.mH, "L": values, "Vh V": vectors.mH @ vectors}


def eigen(outputs: Outputs, *_: Any, **__: Any) -> Properties:
    values, *vectors = precise(outputs)
    found = {
        "L's real parts, sorted": values.real.sort().values,
        "L's imaginary parts, sorted": values.imag.sort().values,
    }
    if not vectors:
        return found
    product = vectors[0] * values.unsqueeze(-2) @ vectors[0].inverse()
    return {"V L V^-1": product, **found, "the norms of V's columns": vectors[0].norm(dim=-2)}


def orthogonal_triangular(outputs: Outputs, *_: Any, **__: Any) -> Properties:
    q, r = precise(outputs)
    return {"Q R": q @ r, "|R|": r.abs(), "Qh Q": q.mH @ q}


def reflectors(outputs: Outputs, *_: Any, **__: Any) -> Properties:
    packed, tau = precise(outputs)
    rank = tau.shape[-1]
    return orthogonal_triangular(
        [torch.linalg.householder_product(packed[..., :rank], tau), packed[..., :rank, :].triu()]
    )


def lower_upper(outputs: Outputs, *_: Any, **__: Any) -> Properties:
    p, lower, upper = precise(outputs)
    return {
        "P L U": p @ lower @ upper,
        "whether L's elements are small, as pivoting makes them": (lower.abs() < 1.5).all(),
        "L from its diagonal up": lower.triu(),
        "U below its diagonal": upper.tril(-1),
        "Pt P": p.mT @ p,
    }


def packed_lower_upper(outputs: Outputs, *_: Any, **__: Any) -> Properties:
    packed, pivots = precise(outputs[:2])
    return lower_upper(list(torch.lu_unpack(packed, pivots))) | dict(zip(["info"], outputs[2:], strict=False))


def packed_symmetric(outputs: Outputs, *_: Any, hermitian: bool = False, **__: Any) -> Properties:
    packed, pivots = precise(outputs[:2])
    size = packed.shape[-1]
    assert bool(((pivots != 0) & (pivots.abs() <= size)).all()), "a pivot is out of range"
    identity = torch.eye(size, dtype=packed.dtype).expand_as(packed)
    inverse = torch.linalg.ldl_solve(packed, pivots, identity, hermitian=hermitian)
    return {"the inverse that the factors give": inverse} | dict(zip(["info"], outputs[2:], strict=False))


# Where elements tie, any of them may be chosen. What is chosen is copied, so it must be exact.
CHOICES: dict[str, Invariant] = {
    **dict.fromkeys(("sort", "argsort"), sorting),
    **dict.fromkeys(("median", "nanmedian", "cummax", "cummin"), selection),
    **dict.fromkeys(("resize_", "resize_as_"), resized),
    "kthvalue": kth_value,
    "topk": top_k,
    "mode": most_frequent,
    "unique": distinct,
    **{
        f"nn.functional.{kind}max_pool{dims}d": invariant
        for kind in ("", "adaptive_", "fractional_")
        for dims, invariant in enumerate((pooled_1d, pooled_2d, pooled_3d), start=1)
    },
}
# Signs, phases, orders and pivots are the algorithm's choice.
DECOMPOSITIONS: dict[str, Invariant] = {
    "linalg.svd": singular,
    **dict.fromkeys(("svd", "svd_lowrank", "pca_lowrank"), singular_with_v),
    "linalg.eigh": hermitian_eigen,
    **dict.fromkeys(("linalg.eig", "linalg.eigvals"), eigen),
    **dict.fromkeys(("qr", "linalg.qr"), orthogonal_triangular),
    "geqrf": reflectors,
    "linalg.lu": lower_upper,
    **dict.fromkeys(("lu", "linalg.lu_factor", "linalg.lu_factor_ex"), packed_lower_upper),
    **dict.fromkeys(("linalg.ldl_factor", "linalg.ldl_factor_ex"), packed_symmetric),
}
