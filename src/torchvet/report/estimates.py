"""What the cost model says about a step, in words."""

from __future__ import annotations

from torchvet.analysis.costs import CONFIDENCE, Estimate
from torchvet.report.sentences import comparison, factor

_MOST_NAMED = 4


def in_words(estimate: Estimate, winning_batch: int | None) -> list[str]:
    """Clauses, of which the first completes "It is"."""
    interval = f"{factor(estimate.low)} to {factor(estimate.high)} its speed, with {CONFIDENCE:.0%} confidence"
    clauses = [f"{comparison(estimate.speedup)} than the CPU ({interval})"]
    clauses.append(
        f"it wins from a batch of {winning_batch:,}" if winning_batch else "it wins at no batch size that was measured"
    )
    if steps := estimate.payback_steps:
        clauses.append(f"{steps:,} step{'s pay' if steps > 1 else ' pays'} back its cold start")
    if estimate.unmeasured:
        clauses.append(
            f"this is rough, since the bench has not timed {', or '.join(estimate.unmeasured[:_MOST_NAMED])}"
        )
    return clauses


def time_shares(estimate: Estimate) -> str:
    largest = ", ".join(f"{name} {share:.0%}" for name, share in list(estimate.operators.items())[:_MOST_NAMED])
    fallen = f" Calls that go to the CPU take {estimate.fallback_share:.0%}." * (estimate.fallback_share >= 0.01)
    return f"The device's time, estimated from the timed calls: {largest}.{fallen}"
