"""Whether a check's calls ran on the device, or fell back to the CPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

import torch

from torchvet.backend.contract import Backend


class Placement:
    """Some backends announce an operator only once in a process. Later uses of it are found by the profiler."""

    def __init__(self, backend: Backend) -> None:
        self._watch = backend.fallback_watch()
        self._is_the_cpu = backend.device(backend.index).type == "cpu"
        self._announced: set[str] = set()
        # Those that were announced, and then not again for the same call.
        self._silenced: set[str] = set()
        self.fallbacks: set[str] = set()

    def begin(self) -> None:
        self.fallbacks = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        if self._watch is None:
            yield
            return
        with self._watch() as operators, torch.autograd.profiler.profile(enabled=bool(self._silenced)) as profile:
            yield
        self.fallbacks.update(operators)
        if self._silenced:
            called = {event.name for event in profile.function_events}
            self.fallbacks.update(name for name in self._silenced if name.partition(".")[0] in called)

    def confirm(self, repeat: Callable[[], object]) -> None:
        """After a call: if it brought a new announcement, see whether repeating it does so too."""
        if new := self.fallbacks - self._announced:
            self._announced |= new
            first, self.fallbacks = self.fallbacks, set()
            repeat()
            self._silenced |= new - self.fallbacks
            self.fallbacks |= first

    @property
    def verdict(self) -> Literal["device", "fallback", "unknown"]:
        if self.fallbacks:
            return "fallback"
        if self._watch is None:
            return "device" if self._is_the_cpu else "unknown"
        # A warning that names no operator, and comes only once, leaves no way to tell.
        return "device" if all("::" in name for name in self._silenced) else "unknown"
