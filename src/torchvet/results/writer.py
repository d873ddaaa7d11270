"""Writing a results file record by record, without ever losing an earlier one."""

from __future__ import annotations

import itertools
import os
import platform
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, TextIO

import torchvet
from torchvet.errors import TorchvetError
from torchvet.results.machine import machine_id, system_name
from torchvet.results.privacy import publishable
from torchvet.results.reader import read_results
from torchvet.results.records import FORMAT, EndRecord, Record, RunRecord
from torchvet.results.text_files import open_text


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TorchvetError(f"cannot write {path}: {error.strerror or error}") from error


def require_writable(path: Path) -> None:
    """Raise now, rather than after the work, if `path` cannot be written. Leaves the file as it is."""
    with explained(path):
        if blocker := next((folder for folder in path.parents if folder.is_file()), None):
            raise TorchvetError(f"cannot write {path}: {blocker} is a file, not a folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        # Never by making and removing the file itself, which another process may be about to write.
        with path.open("ab") if os.path.lexists(path) else tempfile.TemporaryFile(dir=path.parent):
            pass


def require_results_path(path: Path) -> None:
    """As `require_writable`, and refuse to put results in the place of a file of another kind."""
    require_writable(path)
    if _has_content(path) and not opening(path).startswith(('{"type":"run"', '{"type": "run"')):
        raise TorchvetError(f"{path} exists and is not a torchvet results file; choose another name")


def opening(path: Path) -> str:
    """Enough of a file to tell its kind."""
    with open_text(path, "file") as file:
        return file.read(1024).lstrip()


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Write so that an interruption leaves either the old content or the new."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    with explained(path):
        try:
            with draft.open("w", encoding="utf-8", newline="\n") as file:
                yield file
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def replace_file(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text)


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


class ResultsWriter:
    """Starts a run in `path`: after the run that it `resumes`, or else in a new file."""

    def __init__(
        self,
        path: Path,
        command: str,
        options: dict[str, Any],
        say: Callable[[str], object] = bool,
        resumes: str | None = None,
    ) -> None:
        self.path = path
        self._run = uuid.uuid4().hex[:12]
        self._began = time.monotonic()
        with explained(path):
            if resumes:
                _make_appendable(path)
            elif _has_content(path):
                names = (path.with_name(f"{path.name}.{number}") for number in itertools.count(1))
                moved = path.rename(next(name for name in names if not name.exists()))
                say(f"The earlier {path} is kept as {moved.name}.")
            self._file = path.open("ab")
        versions = {"torchvet": torchvet.__version__, "python": platform.python_version()}
        with suppress(PackageNotFoundError):
            versions["torch"] = version("torch")
        self.write(
            RunRecord(
                format=FORMAT,
                command=command,
                started=datetime.now(timezone.utc).isoformat(timespec="microseconds"),
                versions=versions,
                os=system_name(),
                options=options,
                resumes=resumes,
            )
        )

    def write(self, record: Record) -> None:
        record.run, record.machine = self._run, record.machine or machine_id()
        with explained(self.path):
            self._file.write(publishable(record).model_dump_json().encode() + b"\n")
            self._file.flush()

    def close(self, exit_status: int | None) -> None:
        """Without a status the run was cut short, and gets no `end` record."""
        try:
            if exit_status is not None:
                self.write(EndRecord(exit_status=exit_status, duration=round(time.monotonic() - self._began, 3)))
        finally:
            with suppress(OSError):  # on a full disk, `write` has said so
                self._file.close()


def _make_appendable(path: Path) -> None:
    """Drop a half-written last line, and undo what an editor may have done to the encoding."""
    cut_off = read_results(path).cut_off
    with open_text(path, "results file") as file:
        text = file.read().rstrip()
    whole = text.rpartition("\n")[0] if cut_off else text
    if (whole + "\n").encode() != path.read_bytes():
        replace_file(path, whole + "\n")
