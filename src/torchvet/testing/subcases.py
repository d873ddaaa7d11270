"""Many named subcases under one verdict, such as the forward and backward passes of some layers.

All of them run, so that one wrong operator does not hide the next.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar, TypeVar

import pytest
import torch
from torch import Tensor, nn

from torchvet.calls.portable import leaves
from torchvet.checks import Unsupported, unsupported
from torchvet.errors import OwnFault, one_line
from torchvet.oracle.assertions import Oracle
from torchvet.oracle.judge import Mismatch
from torchvet.results.vocabulary import Outcome
from torchvet.testing.blockers import is_own_fault, obstacle
from torchvet.worker.link import tick

_Case = TypeVar("_Case")
# A module or function, and then its arguments.
Call = tuple[Any, ...]
# From a shape, and a function that makes a random device tensor of any shape, to the gradient of an output.
Upstream = Callable[[tuple[int, ...], Callable[[tuple[int, ...]], Tensor]], Tensor]


class Subcases:
    """Those of the check that this process is running."""

    # The outcome and the message of each that did not pass.
    results: ClassVar[dict[str, tuple[Outcome, str]]] = {}
    current = ""
    # While a failure is being explained, the others are left out.
    only: Collection[str] = ()


def check_each(cases: Mapping[str, _Case], check: Callable[[_Case], object]) -> None:
    """Call `check` with each case, and fail with the names of those for which it raised.

    If none fails but some are refused or blocked, the check is `unsupported`.
    """
    if not cases:
        raise OwnFault("there are no subcases")
    failures, obstacles, skips = [], [], []
    outer = Subcases.current
    for name, case in cases.items():
        if Subcases.only and not outer and name not in Subcases.only:
            continue
        Subcases.current = outer or name
        try:
            outcome, message = _attempt(check, case)
        finally:
            Subcases.current = outer
        if outcome == "fail":
            failures.append(f"{name}: {message}")
        elif outcome == "unsupported":
            obstacles.append(f"{message} (in {name})")
        elif outcome == "skip":
            skips.append(message)
        if outcome in ("fail", "unsupported") and not outer:
            Subcases.results[name] = outcome, message
        tick()
    if len(failures) > 1:
        failures[0] = f"{len(failures)} of {len(cases)} subcases fail. {failures[0]}"
    if failures:
        raise Mismatch("\n".join([*failures, *obstacles]))
    if skips:
        pytest.skip(skips[0])
    if obstacles:
        unsupported("\n".join([*obstacles, f"{len(cases) - len(obstacles)} of {len(cases)} subcases are right."]))


def _attempt(check: Callable[[_Case], object], case: _Case) -> tuple[Outcome, str]:
    try:
        check(case)
    except Unsupported as reason:
        return "unsupported", str(reason)
    except pytest.skip.Exception as reason:
        return "skip", str(reason)
    except (Exception, pytest.fail.Exception) as error:
        if is_own_fault(error):
            raise
        if reason_text := obstacle(error):
            return "unsupported", reason_text
        return "fail", str(error) if isinstance(error, AssertionError) else one_line(error)
    return "pass", ""


def compare_each(oracle: Oracle, computations: Mapping[str, Callable[..., Any]], *inputs: Any, **options: Any) -> None:
    """`Oracle.compare` for each computation, on the same inputs."""
    check_each(computations, lambda compute: oracle.compare(compute, *inputs, **options))


def leaf(*shape: int) -> Tensor:
    """A random CPU tensor whose gradient is wanted."""
    return torch.randn(shape, requires_grad=True)


def dense(shape: tuple[int, ...], draw: Callable[[tuple[int, ...]], Tensor]) -> Tensor:
    return draw(shape)


def forward_and_backward(function: Callable[..., Any], *inputs: Any, upstream: Upstream = dense) -> dict[str, Any]:
    """The outputs, the gradients of inputs and parameters, and the buffers afterwards.

    The outputs' own gradients are random, since ones hide most mistakes: a softmax turns them into zeros.
    """
    outputs = leaves(function(*inputs))
    generator = torch.Generator().manual_seed(0)

    def gradient_of(output: Tensor) -> Tensor:
        def draw(shape: tuple[int, ...]) -> Tensor:
            return torch.randn(shape, generator=generator).to(output.dtype).to(output.device)

        return upstream(tuple(output.shape), draw)

    torch.autograd.backward(outputs, [gradient_of(output) for output in outputs])
    results: dict[str, Any] = {"outputs": outputs}
    results |= {f"input {place}.grad": one.grad for place, one in enumerate(inputs) if isinstance(one, Tensor)}
    if isinstance(function, nn.Module):
        results |= {f"{name}.grad": parameter.grad for name, parameter in function.named_parameters()}
        results |= dict(function.named_buffers())
    return results


def compare_passes(oracle: Oracle, variants: Mapping[str, Call], upstream: Upstream = dense, **options: Any) -> Any:
    """Judge both passes of each variant. The options are those of `Oracle.compare`."""

    def passes(calls: Mapping[str, Call]) -> dict[str, Any]:
        return {name: forward_and_backward(*call, upstream=upstream) for name, call in calls.items()}

    def compare(calls: Mapping[str, Call]) -> Any:
        return oracle.compare(passes, dict(calls), synchronize=True, **options)

    try:
        return compare(variants)  # together, so that a device that builds graphs compiles one
    except Exception as error:
        if obstacle(error):  # one variant that is refused must not hide another that is wrong
            check_each({name: {name: call} for name, call in variants.items()}, compare)
        raise


def randomized(module: nn.Module) -> nn.Module:
    """Move parameters and running statistics off their initial ones and zeros, which hide a forgotten term."""
    with torch.no_grad():
        for tensor in (*module.parameters(), *module.buffers()):
            if tensor.is_floating_point():
                tensor.add_(torch.empty_like(tensor).uniform_(-0.3, 0.3))
    return module
