"""What a check is written with, beside the fixtures. Public: docs/writing-checks.md describes it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import pytest

from torchvet.errors import is_refusal, one_line
from torchvet.results.vocabulary import LEVELS, Level
from torchvet.worker.link import tick

__all__ = ["level", "may_refuse", "requires", "tick", "unsupported"]


class Unsupported(pytest.skip.Exception):  # type: ignore[misc,name-defined]
    """The backend lacks what the check needs, or refused it cleanly."""


def requires(*needs: str) -> pytest.MarkDecorator:
    """Mark a check as `unsupported` on a backend without these capabilities or dtypes."""
    return pytest.mark.requires(*needs)


def level(name: Level) -> pytest.MarkDecorator:
    """The lowest level at which a check runs. Without this mark it is `standard`."""
    if name not in LEVELS:
        raise ValueError(f"unknown level {name!r}; the levels are {', '.join(LEVELS)}")
    return pytest.mark.level(name)


def unsupported(reason: str) -> NoReturn:
    raise Unsupported(reason)


@contextmanager
def may_refuse(what: str) -> Iterator[None]:
    """Name the optional feature that is used inside. A refusal makes a check `unsupported` here, as anywhere."""
    try:
        yield
    except Exception as error:
        if is_refusal(error):
            unsupported(f"the backend refuses {what}: {one_line(error)}")
        raise
