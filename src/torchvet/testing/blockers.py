"""Why a check could not reach its subject: the backend refused something, or a basic feature is broken.

Such a check is `unsupported`. A broken feature fails the checks that are about it, and blocks all others.
"""

from __future__ import annotations

import errno
import io
import re
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from torch.nn import functional

from torchvet.backend import features
from torchvet.bundled import CONFORMANCE, PACKAGE
from torchvet.calls.call import dtype_name
from torchvet.checks import unsupported
from torchvet.errors import OwnFault, is_refusal, one_line, refused_operator

_LIBRARY = re.compile(r"[\\/](site|dist)-packages[\\/](?!torchvet[\\/])|[\\/]sim[\\/]|^<")
_NARROWED = "has dtype"
_MOST_CHARACTERS = 200


@dataclass(frozen=True)
class Prerequisite:
    name: str
    # The smallest use of the feature. A failure is put down to it only if that has the very same message.
    use: Callable[[torch.device], object]
    # The checks that are about it: ids, or their beginnings. The first is a whole id.
    checks: tuple[str, ...]


def _keep_int64(device: torch.device) -> None:
    dtype = dtype_name(torch.tensor([1, 2]).to(device).cpu().dtype)
    if dtype != "int64":
        raise AssertionError(f"{_NARROWED} {dtype}, not int64")


def _backward(device: torch.device) -> None:
    weight = torch.ones(1).to(device).requires_grad_()
    (weight * weight).backward()


def _train_a_layer(device: torch.device) -> None:
    torch.nn.Linear(2, 1).to(device)(torch.ones(1, 2).to(device)).backward()


def _infer(device: torch.device) -> None:
    weight = torch.ones(2, 2).to(device)
    with torch.inference_mode():
        functional.linear(torch.ones(2, 2).to(device), weight).cpu()


def _grow_an_output(device: torch.device) -> None:
    values, out = torch.ones(2).to(device), torch.ones(0).to(device)
    torch.add(values, values, out=out)
    if out.numel() == 0:
        raise AssertionError("an empty out= tensor stays empty")


def _cast(device: torch.device) -> None:
    numbers, mask = torch.tensor([3.0, -2.0]).to(device), torch.tensor([True, False]).to(device)
    if (numbers.long().cpu().tolist(), mask.float().cpu().tolist()) != ([3, -2], [1, 0]):
        raise AssertionError("a cast gives wrong values")


# These two break with wrong values or crashes, whose messages vary. So they are asked for before they are used.
CASTS = Prerequisite("aten::_to_copy to another dtype", _cast, ("tensors::test_casts_truncate_and_test_for_zero",))
GROWING_OUTPUTS = Prerequisite("aten::resize_ of out=", _grow_an_output, ("operators::test_out[add-float32]",))

PREREQUISITES = (
    Prerequisite(
        "aten::transpose",
        lambda device: torch.ones(2, 3).to(device).transpose(0, 1),
        ("tensors::test_operators_read_through_a_view[transposed]", "operators::test_forward[transpose-"),
    ),
    Prerequisite(
        "aten::copy_ of a strided tensor",
        lambda device: torch.ones(2, 4).to(device)[:, ::2].cpu(),
        ("tensors::test_copy_reads_any_layout[download]", "tensors::test_copy_"),
    ),
    Prerequisite(
        "aten::_to_copy of int64",
        _keep_int64,
        ("tensors::test_extreme_values_survive_a_round_trip[int64]", "tensors::test_integer_arithmetic_is_exact"),
    ),
    Prerequisite(
        "Tensor.backward",
        _backward,
        ("training::test_loss_and_gradients_are_right[mlp]", "training::test_gradients_accumulate_"),
    ),
    Prerequisite(
        "the gradient of aten::linear",
        _train_a_layer,
        ("training::test_loss_and_gradients_are_right[mlp]", "training::test_loss_", "operators::test_backward"),
    ),
    Prerequisite(
        "torch.save",
        lambda device: torch.save(torch.ones(2).to(device), io.BytesIO()),
        ("serialization::test_saved_tensor_returns_to_its_device",),
    ),
    Prerequisite(
        "aten::linear in inference mode",
        _infer,
        (
            "training::test_models_run_with_gradients_switched_off[inference_mode]",
            "training::test_training_goes_on_after_inference_mode",
        ),
    ),
)


class _Current:
    """The check that this process is running."""

    device: torch.device | None = None
    check = ""


# For each prerequisite that was tried: its error's message, or nothing if it works.
_errors: dict[str, str] = {}


def begin(device: torch.device, check: str) -> None:
    _Current.device, _Current.check = device, check


def obstacle(error: BaseException) -> str:
    """The reason, if this error says nothing about the check's subject. Otherwise an empty string."""
    return refusal_of(error) or broken_prerequisite(str(error))


def refusal_of(error: BaseException) -> str:
    if not is_refusal(error):
        return ""
    return f"blocked by {refused_operator(error) or _call_at(error)}, which the backend refuses: {one_line(error)}"


def broken_prerequisite(message: str) -> str:
    """The reason, if the failure with this message is that of a feature which other checks are about."""
    first_line = message.strip().partition("\n")[0]
    for feature in PREREQUISITES if _Current.device else ():
        if (error := _error_of(feature)) and _repeats(first_line, error):
            return blocked_by(feature)
    return ""


def _repeats(line: str, error: str) -> bool:
    """Whether the line is that error, after words that say where it arose."""
    if error.startswith(_NARROWED):
        return error in line
    start = f": {line}".find(f": {error}")
    return start >= 0 and line[start:][:_MOST_CHARACTERS] == error


def blocked_by(feature: Prerequisite) -> str:
    """The reason, if the feature is broken and the current check is not about it."""
    if _Current.device is None or _Current.check.startswith(feature.checks) or not (error := _error_of(feature)):
        return ""
    return f"blocked by {feature.name}, which is broken (see {feature.checks[0]}): {error}"


def cast(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """For a check that is about something else. Where casts are broken, it is blocked."""
    if not tensor.is_cpu and (reason := blocked_by(CASTS)):
        unsupported(reason)
    return tensor.to(dtype)


def _error_of(feature: Prerequisite) -> str:
    assert _Current.device
    if feature.name in features.fatal():
        return "it ends the process, or hangs"
    if feature.name not in _errors:
        # After some errors a device raises the same for every call, or dies. That says nothing about the feature.
        if _attempt(_add, _Current.device):
            return ""
        with features.announcing(feature.name):
            message = _attempt(feature.use, _Current.device)
        if message and _attempt(_add, _Current.device):
            return ""
        _errors[feature.name] = message
    return _errors[feature.name]


def _add(device: torch.device) -> None:
    (torch.ones(1).to(device) + 1).cpu()


def _attempt(use: Callable[[torch.device], object], device: torch.device) -> str:
    try:
        # The check may go on, and must draw what it would have drawn.
        with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(devices=[]):
            use(device)
    except Exception as error:
        return "" if is_refusal(error) else str(error).strip().partition("\n")[0][:_MOST_CHARACTERS]
    return ""


def _call_at(error: BaseException) -> str:
    """The source line that was refused, for an error that names no operator."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.line]
    own = [frame for frame in frames if not _LIBRARY.search(frame.filename)]
    if not frames:
        return "a call"
    frame = (own or frames)[-1]
    return f"`{frame.line}` ({Path(frame.filename).name})"


def is_own_fault(error: BaseException) -> bool:
    if isinstance(error, OwnFault | pytest.FixtureLookupError):
        return True
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return True
    origin = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    in_suite = origin.is_relative_to(CONFORMANCE) or origin.is_relative_to(PACKAGE / "testing")
    return in_suite and isinstance(error, NameError | ImportError)
