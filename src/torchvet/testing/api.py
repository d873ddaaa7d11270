"""For checks of torch's Python API, whose subcases are short calls that must behave as on the CPU."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor

from torchvet.backend.contract import Backend
from torchvet.oracle.assertions import is_on
from torchvet.testing.samples import usable_dtypes
from torchvet.testing.subcases import check_each

_Case = TypeVar("_Case")


def common_dtypes(backend: Backend) -> dict[str, torch.dtype]:
    """Those of weights, token ids and masks, as far as the backend has them."""
    wanted = ("float32", "float16", "bfloat16", "int64", "bool")
    return {name: dtype for name, dtype in usable_dtypes(backend).items() if name in wanted}


def crossed(first: Mapping[str, Any], second: Mapping[str, _Case]) -> dict[str, tuple[Any, _Case]]:
    """Every pair of a case from each table."""
    return {f"{one} with {other}": (first[one], second[other]) for one in first for other in second}


def compare_answers(device: torch.device, questions: Mapping[str, Callable[..., Any]], *inputs: Tensor) -> None:
    """Each question gives plain Python values. They must be the CPU's, with the same types."""

    def check(ask: Callable[..., Any]) -> None:
        seen = repr(ask(*(one.clone().to(device) for one in inputs)))
        expected = repr(ask(*(one.clone() for one in inputs)))
        assert seen == expected, f"it gives {seen}, not {expected}"

    check_each(questions, check)


def assert_on(device: torch.device | str, tensors: Tensor | Iterable[Tensor], what: str = "the result") -> None:
    for tensor in [tensors] if isinstance(tensors, Tensor) else tensors:
        assert is_on(tensor, torch.device(device)), f"{what} is on {tensor.device}, not on {device}"
