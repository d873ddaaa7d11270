"""From the model and batch that `select_device` is given, to a job and a way to measure it."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from torch import nn

from torchvet.calls.call import CPU
from torchvet.errors import TorchvetError, one_line
from torchvet.selection.eligibility import Job
from torchvet.selection.job_calls import for_precision
from torchvet.selection.measurement import trial
from torchvet.selection.select import Trial
from torchvet.selection.step_calls import step_calls
from torchvet.workloads.estimate import (
    META,
    TooLargeToRun,
    estimate,
    fits_the_host,
    least_memory,
    leaving_no_trace,
)
from torchvet.workloads.loader import first_batches
from torchvet.workloads.workload import Workload, workloads_of


def sized(job: Job, model: Any, batch: Any, *, measure: bool) -> tuple[Job, Trial | None]:
    if not isinstance(model, nn.Module | Workload):
        raise TorchvetError(f"model must be a torch.nn.Module or a torchvet.Workload, not {type(model).__name__}")
    training = job.mode == "training"
    module = model.model if isinstance(model, Workload) else model
    weights_only = job._replace(memory=least_memory(module, training=training))
    if batch is None and isinstance(model, Workload):
        if isinstance(model.train_data, Iterator):
            raise TorchvetError("give a batch too: to take one from the workload's iterator would use it up")
        with leaving_no_trace():  # a loader that shuffles draws a seed
            [batch] = first_batches(model, 1, training=training)
    if batch is None:
        if measure:
            raise TorchvetError("measuring a model needs a batch")
        return weights_only, None
    try:
        workload, work = estimate(workloads_of(model, batch), batch, training=training)
    except TooLargeToRun:
        return weights_only, None
    except Exception as error:
        raise TorchvetError(
            f"the model cannot be run on the batch: {one_line(error)}. "
            "If it is called in a way of its own, pass a torchvet.Workload as the model."
        ) from error
    job = job._replace(work=work, memory=work.memory, calls=cache(partial(_calls, workload, batch, job)))
    subject = partial(_pickled, workload, batch) if measure else None
    likeness = " ".join(type(part).__qualname__ for part in module.modules())
    return job, lambda device: trial(device, job, likeness, subject)


def _calls(workload: Workload, batch: Any, job: Job) -> dict[str, str]:
    training = job.mode == "training"
    # Code that branches on values needs real ones.
    for device in (META, CPU) if fits_the_host(workload.model, training=training) else (META,):
        with suppress(Exception):
            return for_precision(step_calls(workload, [batch], device, training=training), job.precision)
    return {}


@contextmanager
def _pickled(workload: Workload, batch: Any) -> Iterator[tuple[str, None]]:
    from torchvet.workloads import pickling

    with tempfile.TemporaryDirectory(prefix="torchvet-") as folder:
        path = Path(folder, f"model{pickling.SUFFIX}")
        pickling.pack(workload, batch, path)
        yield str(path), None
