"""Which cases OpInfo gives rise to, and at which level. Works from a list of its entries, without torch."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torchvet
from torchvet.errors import TorchvetError
from torchvet.results import machine
from torchvet.results.cases import Case, Form
from torchvet.results.machine import digest, machine_id
from torchvet.results.vocabulary import Level
from torchvet.results.writer import replace_file

# An entry without float32 is judged at level `standard` in the first of these that it has.
_MAIN_DTYPES = ("float32", "int64", "complex64")
_LAYERS = """
    adaptive_avg_pool2d avg_pool2d batch_norm conv1d conv2d conv_transpose2d cross_entropy dropout embedding gelu
    group_norm interpolate.bilinear interpolate.nearest layer_norm leaky_relu linear max_pool2d mse_loss pad.constant
    relu scaled_dot_product_attention silu
"""
_FUNCTIONS = """
    __getitem__ add addcdiv addcmul addmm arange argmax bmm cat clamp cos cumsum div.no_rounding_mode eq exp gather
    index_select lerp log log_softmax masked_fill matmul mean mul permute pow reshape rsqrt sigmoid sin softmax split
    sqrt stack sub sum tanh topk tril where
"""
# What MLPs, CNNs and transformers use, with their losses and optimizers.
COMMON = frozenset({*_FUNCTIONS.split(), *(f"nn.functional.{name}" for name in _LAYERS.split())})


class Entry(NamedTuple):
    name: str
    # Those that the CPU has, since no other can be judged.
    dtypes: list[str]
    backward_dtypes: list[str]
    has_out: bool
    has_in_place: bool
    has_errors: bool

    def forms(self, dtype: str) -> Iterator[Form]:
        yield "forward"
        if dtype in self.backward_dtypes:
            yield "backward"
        if dtype in self.dtypes:
            if self.has_out:
                yield "out"
            if self.has_in_place:
                yield "in_place"
            if dtype in ("float16", "bfloat16", "float32", "float64"):
                yield "non_finite"


def main_dtype(dtypes: Sequence[str]) -> str:
    return next((dtype for dtype in (*_MAIN_DTYPES, *dtypes) if dtype in dtypes), _MAIN_DTYPES[0])


def cases(entries: Sequence[Entry]) -> Iterator[tuple[Case, Level]]:
    """Those of one entry and dtype follow each other, since they share their samples."""
    for entry in entries:
        main = main_dtype(entry.dtypes)
        for form in entry.forms(main):
            is_quick = entry.name in COMMON and form in ("forward", "backward")
            yield Case(form, entry.name, main), "quick" if is_quick else "standard"
        if entry.has_errors:
            yield Case("errors", entry.name), "standard"
        for dtype in sorted(entry.dtypes, key=lambda dtype: dtype != main):
            for form in entry.forms(dtype):
                yield Case(form, entry.name, dtype, marked_all=dtype == main), "full"


def entries_of(torch_version: str, read_opinfo: Callable[[], Sequence[Sequence[Any]]]) -> list[Entry]:
    """Importing OpInfo takes longer than importing torch, so its list is kept for each torch of this machine."""
    path = machine.home() / f"opinfo-{digest(machine_id(), torch_version, torchvet.__version__, Entry._fields)}.json"
    with suppress(OSError, ValueError, TypeError, KeyError):
        kept = json.loads(path.read_bytes())
        if kept["digest"] == digest(kept["entries"]):
            return [Entry(*fields) for fields in kept["entries"]]
    entries = [Entry(*fields) for fields in read_opinfo()]
    with suppress(OSError, TorchvetError):
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, json.dumps({"digest": digest(entries), "entries": entries}))
    return entries
