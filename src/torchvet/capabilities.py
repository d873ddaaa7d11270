"""The optional parts that an adapter has or lacks. Public: adapters build these."""

from torchvet.contract.fallback import FallbackWatch, watch_counters, watch_stderr, watch_warnings
from torchvet.contract.parts import CurrentDevice, Float32Precision, MemoryStats, Pinning, RngState, Streams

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
