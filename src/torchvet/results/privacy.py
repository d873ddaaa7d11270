"""Keeping the names of the user and the host out of results, so that they can be published."""

from __future__ import annotations

import getpass
import platform
import re
from contextlib import suppress
from functools import cache
from typing import Any

from torchvet.results.paths import anonymous
from torchvet.results.records import (
    BackendRecord,
    BenchRecord,
    CheckRecord,
    DiagnosisRecord,
    FindingRecord,
    Record,
    RunRecord,
    Symptom,
)
from torchvet.results.text import MOST_MESSAGE, map_text

_USER, _HOST = "<user>", "<host>"
# These name nobody, and are words of ordinary messages.
_GENERIC = {"root", "user", "admin", "runner", "worker", "test", "tests", "localhost", "torch", "device", "python"}
# A shorter name, such as "max", is hidden only where it stands as a name.
_DISTINCTIVE_LENGTH = 5


def publishable(record: Record) -> Record:
    """A copy to be written. Ids, names and versions stay, since records are matched by them."""
    changes: dict[str, object] = {}
    if isinstance(record, CheckRecord | BenchRecord | FindingRecord) and record.message:
        changes["message"] = _shortened(nameless(record.message))
    if isinstance(record, CheckRecord) and record.symptoms:
        changes["symptoms"] = tuple(Symptom(**nameless_symptom(one.model_dump())) for one in record.symptoms)
    if isinstance(record, FindingRecord):
        changes["evidence"] = _shortened(nameless(record.evidence))
    if isinstance(record, FindingRecord | DiagnosisRecord):
        changes["job"] = nameless_paths(record.job)
    if isinstance(record, DiagnosisRecord):
        changes["notes"] = map_text(record.notes, nameless)
    elif isinstance(record, CheckRecord | FindingRecord):
        changes |= {"measured": map_text(record.measured, nameless), "reproducer": nameless_paths(record.reproducer)}
    elif isinstance(record, BackendRecord):
        changes["loading"] = nameless_paths(record.loading)
        changes["reason"] = _shortened(nameless(record.reason))
        changes["adapter_file"] = record.adapter_file and nameless_paths(record.adapter_file)
    elif isinstance(record, RunRecord):
        changes["options"] = map_text(record.options, nameless_paths)
    return record.model_copy(update=changes)


def nameless_symptom(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {"message": nameless(fields["message"]), "reproducer": nameless_paths(fields["reproducer"])}


def nameless(text: str) -> str:
    """Free text, such as a backend's error."""
    text = nameless_paths(text)
    for name, placeholder in _names():
        if name.lower() in text.lower():
            word = rf"(?<![^\W_]){re.escape(name)}(?![^\W_])"
            as_a_name = rf"{word}(?=@|:\d)|(?:(?<=@)|(?<=user )|(?<=host )){word}"
            pattern = word if len(name) >= _DISTINCTIVE_LENGTH else as_a_name
            # Windows gives a host's name in either case.
            text = re.sub(pattern, placeholder, text, flags=re.IGNORECASE if placeholder == _HOST else 0)
    return text


def nameless_paths(text: str) -> str:
    """Only folders change, as in /scratch/NAME/ or /tmp/cache_NAME/, and `with_names` turns them back."""
    for name, placeholder in _names():
        if name in text:
            text = re.sub(rf"(?<=[\\/_-]){re.escape(name)}(?=[\\/])", placeholder, anonymous(text))
    return anonymous(text) if "/" in text or "\\" in text else text


def with_names(path: str) -> str:
    """A recorded path, for use on the machine that recorded it."""
    for name, placeholder in _names():
        path = path.replace(placeholder, name)
    return path


def _shortened(message: str) -> str:
    """A line of the file must stay far below what a reader takes. A stack is at a message's end."""
    if len(message) <= MOST_MESSAGE:
        return message
    half = MOST_MESSAGE // 2
    return f"{message[:half]}\n... {len(message) - MOST_MESSAGE:,} characters left out ...\n{message[-half:]}"


@cache
def _names() -> list[tuple[str, str]]:
    host = platform.node()
    names = {host: _HOST, host.partition(".")[0]: _HOST}
    with suppress(OSError, KeyError, ImportError):  # a container's user may have no name
        names[getpass.getuser()] = _USER
    telling = [(name, placeholder) for name, placeholder in names.items() if name and name.lower() not in _GENERIC]
    # A host is often named after its user.
    return sorted(telling, key=lambda pair: -len(pair[0]))
