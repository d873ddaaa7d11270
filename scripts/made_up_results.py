"""Made-up results of any size, shaped like a run of the operator checks. They say nothing of any backend."""

from __future__ import annotations

import random
from collections.abc import Iterator
from itertools import count, islice, product
from pathlib import Path

from torchvet.results.cases import AREA, Case
from torchvet.results.records import BackendRecord, CheckRecord
from torchvet.results.writer import ResultsWriter

_DTYPES = ("float32", "float64", "float16", "bfloat16", "int64", "int32", "int8", "uint8", "bool", "complex64")
_PROMISE = "For each of the entry's sample inputs, the operator gives the CPU's dtype, shape and values."
_FRAME = "  torch/nn/functional.py:{} in {}\n    return handle(input, other, alpha=alpha, out=out)\n"


def write_results(path: Path, name: str, checks: int, failing: float) -> None:
    """A `failing` share has a stack and a reproducer of its own, and as many again are unsupported."""
    draw = random.Random(name)
    writer = ResultsWriter(path, "check", {"backends": [name], "level": "full"})
    facts = {"device_name": f"Made-up {name}", "versions": {"torch": "2.13.0"}, "planned": {AREA: checks}}
    writer.write(BackendRecord.model_validate({"backend": name, "device": name, "available": True, **facts}))
    for case in islice(_cases(), checks):
        error = {"error": draw.random() * 1e-6, "cpu_error": draw.random() * 1e-6}
        record = CheckRecord(
            backend=name,
            device=name,
            id=case.id,
            area=AREA,
            outcome="pass",
            promise=_PROMISE,
            duration=round(draw.random(), 6),
            seed=draw.getrandbits(31),
            measured={
                "placement": draw.choice(("device", "device", "fallback")),
                "trials": draw.randrange(40),
                **error,
            },
        )
        if (luck := draw.random()) < failing:
            stack = "".join(_FRAME.format(draw.randrange(5000), case.operator) for _ in range(8))
            values = [round(draw.gauss(0, 1), 4) for _ in range(100)]
            record.outcome, record.message = "fail", f"{draw.randrange(999)} values differ from the CPU's\n\n{stack}"
            record.reproducer = (
                f"import torch\n\nx = torch.tensor({values})\nprint(torch.{case.operator}(x.to('acme')))\n"
            )
        elif luck < 2 * failing:
            record.outcome, record.message = "unsupported", f"aten::{case.operator} has no kernel for {case.dtype}"
            record.measured = {}
        writer.write(record)
    writer.close(0)


def _cases() -> Iterator[Case]:
    for number in count():
        for dtype, form in product(_DTYPES, ("forward", "backward", "out")):
            yield Case(form, f"operator_{number}", dtype)  # type: ignore[arg-type]
