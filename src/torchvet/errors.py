"""Errors whose message is meant for the user, and is shown without a traceback."""

import re


class TorchvetError(Exception):
    """Bad input: an unknown backend, a broken adapter file, an unreadable results file."""


class BackendUnavailable(TorchvetError):
    """The backend exists but cannot compute on this machine."""


def is_out_of_memory(error: BaseException) -> bool:
    """Most vendors raise a plain RuntimeError, each in words of its own."""
    words = r"out.of.memory|not enough .*memory|allocation failed|resource.exhausted|can't allocate memory"
    by_type = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return by_type or (isinstance(error, RuntimeError) and bool(re.search(words, str(error), re.IGNORECASE)))


def is_refusal(error: BaseException) -> bool:
    """Whether a backend says that it lacks something, and has not simply broken."""
    words = (
        r"not (\w+ ){0,2}(supported|implemented)|unsupported|unimplemented|(does not|doesn't|cannot|can't) support"
        r"|only supports (CPU|CUDA)|has no implementation for"
    )
    in_words = isinstance(error, RuntimeError | TypeError | ValueError) and re.search(words, str(error), re.IGNORECASE)
    return bool(isinstance(error, NotImplementedError) or in_words) and "INTERNAL ASSERT" not in str(error)


def one_line(error: BaseException) -> str:
    """An exception's type and the start of its message."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {clipped(lines[0])}" if lines else type(error).__name__


def clipped(line: str, most: int = 300) -> str:
    return line if len(line) <= most else f"{line[:most]} ..."
