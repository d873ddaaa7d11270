"""Sentences that the terminal and the reports share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

from torchvet.analysis.tiers import TierResult
from torchvet.results.records import BackendRecord, BenchRecord
from torchvet.results.units import with_prefix
from torchvet.results.vocabulary import OUTCOMES, Outcome, Stop

_MOST_BLOCKERS = 5
_MOST_SHARDS = 4
STOPS: dict[Stop, str] = {
    "faster": "the device was faster at two sizes in a row",
    "never": "the device was slower at two sizes in a row, and the time that it loses in each step grew with the size",
    "budget": "the next size would break the time budget",
    "memory": "out of memory",
    "failure": "the last size failed",
    "top": "that was the last size",
}


# What grows with a built-in workload's size, and how much of it there is at size 1.
_SIZES = {
    "mlp": ("width", 64, 16),
    "cnn": ("channels", 8, 2),
    "transformer": ("width", 32, 2),
    "lstm": ("width", 32, 8),
    "dataloader": ("width", 64, 16),
}


def size_in_words(workload: str, size: int) -> str:
    """Empty for a workload of the user's, or a raw figure."""
    if workload == "elementwise":
        return f"{2048 * size**3:,} elements"
    if workload not in _SIZES:
        return ""
    name, width, batch = _SIZES[workload]
    return f"{name} {width * size:,}, batch {batch * size:,}"


def versions(backend: BackendRecord) -> str:
    return ", ".join(f"{name} {version}" for name, version in backend.versions.items())


def title(backend: BackendRecord) -> str:
    return f"{backend.backend} ({backend.caveat})" if backend.caveat else backend.backend


def introduce(backend: BackendRecord) -> str:
    """On one line, so that a device's name cannot pass for a line of torchvet's own."""
    return " ".join(f"{title(backend)}: {backend.device_name}; {versions(backend)}".split())


def unavailability(backend: BackendRecord) -> str:
    advice = f"\nTo get it: {backend.install}" if backend.install else ""
    if backend.state == "absent":
        return f"{backend.backend} is unavailable: {backend.reason}{advice}"
    trouble = "is broken" if backend.state == "broken" else "gives wrong results"
    return f"{backend.backend} is unavailable, because it {trouble}: {backend.reason}"


def tally(counts: Counter[Outcome]) -> str:
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES if counts[outcome])


def tier_sentence(tier: TierResult) -> str:
    """The tier's status, and on further lines the checks that block it."""
    ran = [f"{outcome}: {name}" for name, outcome in tier.blockers.items() if outcome != "notrun"]
    lines = ran[:_MOST_BLOCKERS]
    if len(ran) > _MOST_BLOCKERS:
        lines.append(f"and {len(ran) - _MOST_BLOCKERS} more")
    unrun = len(tier.blockers) - len(ran)
    headline = f"{tier.name}: {tier.status}" + (f" ({unrun} of its checks did not run)" if unrun else "")
    headline += " (its tensors are on the CPU)" * tier.is_cpu_alias
    return "\n  ".join([headline, *lines])


def ladder(bench: BenchRecord) -> str:
    return f"{bench.workload} {bench.mode}, {bench.precision}"


def speed(bench: BenchRecord) -> str:
    if bench.speedup is None:
        again = {None: "", True: " (reproduced)", False: " (once, not when tried again)"}[bench.reproduced]
        return f"{bench.verdict}{again}: {bench.message.partition(chr(10))[0]}"
    middle, low, high = (_two_digits(value or 0) for value in (bench.speedup, bench.speedup_low, bench.speedup_high))
    return f"{bench.verdict}: {middle}x ({low} to {high})"


def batch_in_words(bench: BenchRecord) -> str:
    """Empty unless it is of a real model."""
    rows = {"tokens": "rows of {} tokens", "new tokens": "prompts of {} tokens", "images": "images of side {}"}
    shape = rows.get(bench.unit, "samples of length {}").format(bench.length)
    return f"a batch of {bench.batch_size:,} {shape}" if bench.batch_size else ""


def throughput(bench: BenchRecord) -> str:
    words = f"{with_prefix(bench.rate or 0, bench.unit)} a second, with {batch_in_words(bench)}"
    first = bench.first_token_seconds
    return words + (f"; the first token takes {with_prefix(first, 's')}" if first else "")


def comparison(speedup: float) -> str:
    return f"about {_two_digits(max(speedup, 1 / speedup))} times {'faster' if speedup >= 1 else 'slower'}"


def factor(speedup: float) -> str:
    return f"{_two_digits(speedup)}x"


def shards(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_SHARDS} more" if len(names) > _MOST_SHARDS else ""
    return f"shard{'s' * (len(names) > 1)} {', '.join(names[:_MOST_SHARDS])}{more}"


def _two_digits(value: float) -> str:
    return f"{Decimal(f'{value:.2g}'):f}"
