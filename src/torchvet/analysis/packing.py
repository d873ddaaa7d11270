"""Large parts of a rules file are packed into one string each, which costs nothing until a model needs it."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

_Built = TypeVar("_Built")


def pack(fields: object) -> str:
    return base64.b64encode(zlib.compress(json.dumps(fields).encode(), 9)).decode()


def unpack(text: str, build: Callable[[Any], _Built]) -> _Built:
    """Raises `ValueError` if the text is damaged, or does not hold what `build` takes."""
    try:
        return build(json.loads(zlib.decompress(base64.b64decode(text))))
    except (zlib.error, TypeError, LookupError, AttributeError) as error:
        raise ValueError(str(error)) from error
