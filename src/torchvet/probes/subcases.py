"""Many named subcases under one verdict. All of them run, so that one wrong operator does not hide the next."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from torchvet.errors import one_line
from torchvet.probes.oracle import Mismatch, Oracle, OwnFault
from torchvet.supervisor.link import tick

_Case = TypeVar("_Case")


def check_each(cases: Mapping[str, _Case], check: Callable[[_Case], object]) -> None:
    """Call `check` with each case, and fail with the names of those for which it raised."""
    if not cases:
        raise OwnFault("there are no subcases")
    failures = []
    for name, case in cases.items():
        try:
            check(case)
        except (OwnFault, NameError, ImportError):
            raise
        except Exception as error:
            failures.append(f"{name}: {error if isinstance(error, AssertionError) else one_line(error)}")
        tick()
    if len(failures) > 1:
        failures[0] = f"{len(failures)} of {len(cases)} subcases fail. {failures[0]}"
    if failures:
        raise Mismatch("\n".join(failures))


def compare_each(oracle: Oracle, computations: Mapping[str, Callable[..., Any]], *inputs: Any, **options: Any) -> None:
    """`Oracle.compare` for each computation, on the same inputs."""
    check_each(computations, lambda compute: oracle.compare(compute, *inputs, **options))
