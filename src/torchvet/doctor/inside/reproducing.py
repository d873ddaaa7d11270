"""From a wrong call inside a model to a script that stands alone."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torch import Tensor

from torchvet.contract.backend import Backend
from torchvet.contract.registry import Spec
from torchvet.doctor.inside import comparing
from torchvet.operators.judging import Finding, Right, Wrong
from torchvet.operators.observing import CPU, observe
from torchvet.operators.recipes import made
from torchvet.operators.reproducer import ScriptWriter
from torchvet.operators.shrinking import shrink
from torchvet.operators.trials import OTHER_LAYOUTS, LeftOut, Trial
from torchvet.probes.oracle import Oracle
from torchvet.supervisor.link import tick

_MOST_LISTED = 1000
_MOST_WRITTEN_OUT = 300_000


def scripts(backend: Backend, spec: Spec, trial: Trial) -> Iterator[str]:
    """Each better than the last, since a raw kernel may crash on a smaller call. None if it is right when alone."""
    oracle, writer = Oracle(backend), ScriptWriter(backend, spec)

    def judge(candidate: Trial) -> Finding:
        tick()
        try:
            native = observe(candidate, CPU)
            seen = comparing.answers(observe(candidate, backend.device(backend.index), backend.synchronize))
        except Exception:
            return LeftOut("the call is refused")
        return comparing.disagreement(candidate, seen, native, lambda: oracle.precision) or Right()

    # Seeded numbers keep the script short, and the user's weights and data out of a bug report.
    for values in (trial.with_tensors(_seeded), trial):
        for layout in ("contiguous", *OTHER_LAYOUTS):
            candidate = replace(values, layout=layout)
            if isinstance(wrong := judge(candidate), Wrong):
                if values is not trial or trial.size <= _MOST_WRITTEN_OUT:
                    yield writer.write(candidate, wrong)
                candidate, wrong = shrink(candidate, wrong, judge)
                if values is not trial or candidate.size <= _MOST_WRITTEN_OUT:
                    yield writer.write(candidate, wrong)
                return


def _seeded(tensor: Tensor) -> Tensor:
    is_long = tensor.is_floating_point() and tensor.numel() > _MOST_LISTED and not tensor.is_sparse
    return made(tensor.shape, tensor.dtype, tensor.numel() % 1000) if is_long else tensor
