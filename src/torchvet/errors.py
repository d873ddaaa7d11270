"""Errors whose message is meant for the user, and is shown without a traceback."""


class TorchvetError(Exception):
    """Bad input: an unknown backend, a broken adapter file, an unreadable results file."""


class BackendUnavailable(TorchvetError):
    """The backend exists but cannot compute on this machine."""


def one_line(error: BaseException) -> str:
    """An exception's type and the start of its message."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {clipped(lines[0])}" if lines else type(error).__name__


def clipped(line: str, most: int = 300) -> str:
    return line if len(line) <= most else f"{line[:most]} ..."
