"""Fallback watches for the three ways in which vendors say that an operator ran on the CPU."""

from __future__ import annotations

import os
import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

# Calling it gives a context. Once that is left, its list names the operators that fell back inside.
FallbackWatch = Callable[[], AbstractContextManager[list[str]]]


def _operators(messages: Iterable[str], pattern: str) -> list[str]:
    """The operator that each matching message names, or the message itself where it names none."""
    found = []
    for message in messages:
        if re.search(pattern, message):
            operator = re.search(r"\w+::[\w.]*\w", message)
            found.append(operator[0] if operator else message.split(" (Triggered internally")[0].strip())
    return list(dict.fromkeys(found))


def watch_warnings(pattern: str) -> FallbackWatch:
    """For a backend that issues a Python warning matching the regular expression."""

    @contextmanager
    def watch() -> Iterator[list[str]]:
        import torch

        operators: list[str] = []
        warned_always = torch.is_warn_always_enabled()
        torch.set_warn_always(True)  # otherwise only the first fallback of the process is announced
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                yield operators
        finally:
            torch.set_warn_always(warned_always)
        operators += _operators((str(warning.message) for warning in caught), pattern)

    return watch


def watch_stderr(pattern: str) -> FallbackWatch:
    """For a backend that writes a matching line to native stderr, or may issue it as a warning."""

    @contextmanager
    def watch() -> Iterator[list[str]]:
        with tempfile.TemporaryFile() as capture:
            sys.stderr.flush()
            stderr = os.dup(2)
            os.dup2(capture.fileno(), 2)
            try:
                with watch_warnings(pattern)() as operators:
                    yield operators
            finally:
                sys.stderr.flush()
                os.dup2(stderr, 2)
                os.close(stderr)
                capture.seek(0)
                text = capture.read().decode(errors="replace")
                sys.stderr.write(text)
        operators += [name for name in _operators(text.splitlines(), pattern) if name not in operators]

    return watch


def watch_counters(read: Callable[[], Mapping[str, int]]) -> FallbackWatch:
    """For a backend that counts fallbacks. `read` gives the count so far for each operator."""

    @contextmanager
    def watch() -> Iterator[list[str]]:
        operators: list[str] = []
        before = dict(read())
        yield operators
        operators += [name for name, count in read().items() if count > before.get(name, 0)]

    return watch
