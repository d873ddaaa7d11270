"""Errors whose message is meant for the user, and is shown without a traceback."""

import re
from typing import Literal

# The exit status that pytest gives, so that the two ways of running agree.
BAD_INPUT = 4

# These are compiled on first use, since compiling them takes as long as choosing a device.
_REFUSING_TYPES = r"NotImplemented|Unimplemented|NotSupported|Unsupported|(Operator|Kernel)NotFound"
_REFUSING_WORDS = (
    r"(not|n't) (\w+ ){0,2}(supported|implemented)|unsupported|unimplemented"
    r"|(does not|doesn't|cannot|can't) support"
    r"|(does not|doesn't) allow"
    r"|only supports (CPU|CUDA)|only supported on|has no implementation for|got unexpected device type"
    # cuDNN for a dtype that it lacks; torch for a device that has no fused optimizers, or no generators.
    r"|unable to find an engine|`fused=True` requires|not an accelerator"
)
_NO_REFUSAL = (
    # Python says "not supported" of a plain bug too, as in comparing a device with a number.
    r"between instances of|unsupported (operand type|format)|' object (does not|doesn't) support"
    # torch's assertions, one of which wrong strides set off; and a driver's error on older releases.
    r"|INTERNAL ASSERT|^unsupported operation: (more than one|some) element|^(CUDA|HIP) error:"
)
_ABSENT = (
    r"\bno (\S+ ){0,3}(device|gpu|card|adapter|accelerator|driver|platform|hardware)|\b(needs|requires)\b"
    r"|(not|n't) (\w+ )?(found|installed|available|present|detected|here)"
)


class TorchvetError(Exception):
    """Bad input: an unknown backend, a broken adapter file, an unreadable results file."""


class OwnFault(Exception):
    """torchvet's fault, not the backend's: the check's outcome is `error`."""


class BackendUnavailable(TorchvetError):
    """The backend exists but cannot compute on this machine. This class itself means that its device is absent."""

    problem: Literal["absent", "broken", "wrong"] = "absent"


class BackendBroken(BackendUnavailable):
    """The backend is installed, but raises, crashes or hangs before it has computed anything."""

    problem = "broken"


class BackendWrong(BackendUnavailable):
    """The device is there, and gets a tiny computation wrong."""

    problem = "wrong"


def means_absent(error: BaseException) -> bool:
    """Whether an error of loading says that the package or the device is simply not here."""
    return isinstance(error, ModuleNotFoundError) or bool(re.search(_ABSENT, str(error), re.IGNORECASE))


def is_out_of_memory(error: BaseException) -> bool:
    """Most vendors raise a plain RuntimeError, each in words of its own."""
    words = r"out.of.memory|not enough .*memory|allocation failed|resource.exhausted|can't allocate memory"
    by_type = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return by_type or (isinstance(error, RuntimeError) and bool(re.search(words, str(error), re.IGNORECASE)))


def is_refusal(error: BaseException) -> bool:
    """Whether a backend says that it lacks something, and has not simply broken.

    The exception's type decides. Only for the general types, which torch uses for everything, do its words count.
    """
    if re.search(_NO_REFUSAL, str(error)) or is_out_of_memory(error):
        return False
    if type(error).__module__ in ("io", "torch._dynamo.exc"):  # a file's error, or a graph break
        return False
    if any(re.search(_REFUSING_TYPES, kind.__name__) for kind in type(error).__mro__):
        return True
    # A subclass, such as torch.AcceleratorError, already says that the cause is another.
    return type(error) in (RuntimeError, TypeError, ValueError) and bool(
        re.search(_REFUSING_WORDS, str(error), re.IGNORECASE)
    )


def refused_operator(error: BaseException) -> str:
    """The operator that the message names, such as "aten::mm.out", or an empty string."""
    named = re.search(r"\b\w+::[\w.]*\w|\b\w+_overrideable\b|(?<=^\")\w+(?=\" not implemented)", str(error))
    return named[0] if named else ""


def one_line(error: BaseException) -> str:
    """An exception's type and the start of its message."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {clipped(lines[0])}" if lines else type(error).__name__


def clipped(line: str, most: int = 300) -> str:
    return line if len(line) <= most else f"{line[:most]} ..."
