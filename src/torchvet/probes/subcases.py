"""Many named subcases under one verdict. All of them run, so that one wrong operator does not hide the next."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from torchvet.checks import Unsupported, unsupported
from torchvet.errors import one_line
from torchvet.probes.blockers import obstacle
from torchvet.probes.oracle import Mismatch, Oracle, OwnFault
from torchvet.supervisor.link import tick

_Case = TypeVar("_Case")


def check_each(cases: Mapping[str, _Case], check: Callable[[_Case], object]) -> None:
    """Call `check` with each case, and fail with the names of those for which it raised.

    If none fails but some are refused or blocked, the check is `unsupported`.
    """
    if not cases:
        raise OwnFault("there are no subcases")
    failures, obstacles = [], []
    for name, case in cases.items():
        try:
            check(case)
        except (OwnFault, NameError, ImportError):
            raise
        except Unsupported as reason:
            obstacles.append(f"{reason} (in {name})")
        except Exception as error:
            if reason_text := obstacle(error):
                obstacles.append(f"{reason_text} (in {name})")
            else:
                failures.append(f"{name}: {error if isinstance(error, AssertionError) else one_line(error)}")
        tick()
    if len(failures) > 1:
        failures[0] = f"{len(failures)} of {len(cases)} subcases fail. {failures[0]}"
    if failures:
        raise Mismatch("\n".join([*failures, *obstacles]))
    if obstacles:
        unsupported("\n".join([*obstacles, f"{len(cases) - len(obstacles)} of {len(cases)} subcases are right."]))


def compare_each(oracle: Oracle, computations: Mapping[str, Callable[..., Any]], *inputs: Any, **options: Any) -> None:
    """`Oracle.compare` for each computation, on the same inputs."""
    check_each(computations, lambda compute: oracle.compare(compute, *inputs, **options))
