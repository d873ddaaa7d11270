"""The installed torch's OpInfo database. All use of it is here, and it is imported only when asked for."""

from __future__ import annotations

import random
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy
import torch

from torchvet.calls import traits
from torchvet.calls.call import Call, dtype_name
from torchvet.errors import TorchvetError, one_line
from torchvet.testing.operators.catalogue import Entry


@cache
def _database() -> dict[str, Any]:
    arguments, sys.argv = sys.argv, sys.argv[:1]  # torch's test helpers parse the command line
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            from torch.testing._internal import common_methods_invocations as source
    except Exception as error:
        raise TorchvetError(f"this torch's OpInfo database cannot be imported: {one_line(error)}") from error
    finally:
        sys.argv = arguments
    # It would give a random operator the same seed at every call, and on the CPU and CUDA only.
    vars(source)["wrapper_set_seed"] = lambda function, *args, **kwargs: function(*args, **kwargs)
    return {".".join(filter(None, (info.name, info.variant_test_name))): info for info in source.op_db}


def entries() -> list[Entry]:
    return [
        Entry(
            name=name,
            dtypes=_dtypes(info),
            backward_dtypes=sorted(
                dtype_name(dtype)
                for dtype in info.supported_backward_dtypes("cpu")
                if info.supports_autograd and (dtype.is_floating_point or dtype.is_complex)
            ),
            has_out=bool(info.supports_out),
            has_in_place=info.inplace_variant is not None,
            has_errors=info.error_inputs_func is not None,
        )
        for name, info in _database().items()
    ]


class Operator:
    def __init__(self, name: str) -> None:
        self.name = name
        self._info = _database()[name]
        kinds = {kind.__name__ for kind in type(self._info).__mro__}
        self.dtypes = _dtypes(self._info)
        self.is_reduction = "ReductionOpInfo" in kinds
        self.in_place: Callable[..., Any] | None = self._info.inplace_variant
        self.has_out = bool(self._info.supports_out)
        is_unary = "UnaryUfuncInfo" in kinds or name in traits.UNARY
        self.elementwise = 2 if "BinaryUfuncInfo" in kinds else int(is_unary)

    def samples(self, dtype: torch.dtype, seed: int, *, with_gradients: bool) -> Iterator[Call]:
        _seed(seed)
        # Not `sample_inputs`, which seeds every device again for each sample.
        return map(self._trial, self._info.sample_inputs_func(self._info, "cpu", dtype, with_gradients))

    def error_samples(self, seed: int) -> Iterator[Call]:
        _seed(seed)
        for error in self._info.error_inputs_func(self._info, "cpu"):
            yield replace(self._trial(error.sample_input), mode="error")

    def _trial(self, sample: Any) -> Call:
        call = Call(self.name, self._info.op, (sample.input, *sample.args), dict(sample.kwargs))
        if not call.tensors and self.name != "broadcast_shapes":
            call.kwargs.setdefault("device", "cpu")
        # prelu and a few more have operands of other shapes.
        elementwise = self.elementwise if len(call.tensors) <= self.elementwise else 0
        return replace(call, elementwise=elementwise, broadcasts=bool(sample.broadcasts_input))


def _dtypes(info: Any) -> list[str]:
    # The jiterator's entries list dtypes for every device, and run only on CUDA.
    return [] if info.name.startswith("jiterator") else sorted(map(dtype_name, info.supported_dtypes("cpu")))


def _seed(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    numpy.random.seed(seed)
