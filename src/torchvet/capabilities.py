"""The optional parts that an adapter has or lacks. Public: adapters build these."""

from torchvet.backend.capabilities import (
    CurrentDevice,
    FallbackWatch,
    Float32Precision,
    MemoryStats,
    Pinning,
    RngState,
    Streams,
    watch_counters,
    watch_stderr,
    watch_warnings,
)

__all__ = [
    "CurrentDevice",
    "FallbackWatch",
    "Float32Precision",
    "MemoryStats",
    "Pinning",
    "RngState",
    "Streams",
    "watch_counters",
    "watch_stderr",
    "watch_warnings",
]
