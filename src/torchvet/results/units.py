"""Sizes, times and rates, as people read them."""

from __future__ import annotations

SIZE_UNITS = {"k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}


def format_size(size: float) -> str:
    """Bytes in the units that `--max-memory` takes, where 1 GB is 2**30."""
    for unit in "tgmk":
        if abs(size) >= SIZE_UNITS[unit]:
            return f"{size / SIZE_UNITS[unit]:.4g} {unit.upper()}B"
    return f"{size:.0f} bytes"


def with_prefix(value: float, unit: str) -> str:
    """Three digits, as in 12.3 ms or 4.5 GFLOP/s. Units that are words take no prefix."""
    prefixes = {1e12: "T", 1e9: "G", 1e6: "M", 1e3: "k", 1.0: "", 1e-3: "m", 1e-6: "u"}
    rounded = float(f"{value:.3g}")
    if unit.islower() and (unit != "s" or rounded >= 1):
        return f"{rounded:,.10g} {unit}"
    scale = next((scale for scale in prefixes if rounded >= scale), 1e-6)
    return f"{rounded / scale:.3g} {prefixes[scale]}{unit}"
