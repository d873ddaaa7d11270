"""Judging a live program's call by making it again, apart from the program, on values like its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress

from torchvet.backend.capabilities import Float32Precision
from torchvet.calls import traits
from torchvet.calls.description import CallSpec
from torchvet.calls.recorder import forms_of
from torchvet.oracle.call_policy import CallPolicy


def policies_of(forms: list[CallSpec], precision: Callable[[], Float32Precision]) -> Iterator[CallPolicy]:
    """A form that has no one answer on the CPU is left out."""
    for form in forms:
        for spec in (form, *forms_of(form, is_differentiated=False)):  # its result may have no gradient
            with suppress(Exception):
                policy = CallPolicy(spec.make(0), precision)
                if not (policy.native.drew or traits.why_undefined(policy.original)):
                    yield policy
                break
