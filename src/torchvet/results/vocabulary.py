"""The fixed words of torchvet. Imports nothing heavy, since option parsing needs them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

Outcome = Literal["pass", "fail", "unsupported", "crash", "timeout", "skip", "error", "notrun"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
# The outcomes that make a run fail.
WENT_WRONG: frozenset[Outcome] = frozenset({"fail", "crash", "timeout", "error"})
# Those of them that are the backend's fault.
DEFECTS = WENT_WRONG - {"error"}
# Where attempts or machines disagree, the outcome that is later in this list stands.
SEVERITY: tuple[Outcome, ...] = ("notrun", "skip", "pass", "unsupported", "error", "fail", "timeout", "crash")
# How an outcome compares with a baseline. `flaky` needs none: reruns of the check differed.
Standing = Literal["expected", "regressed", "improved", "flaky", "new"]

# What a defect does, the worst first.
DefectKind = Literal["wrong", "crash", "hang", "leak", "raises", "missing", "lenient"]
DEFECT_KINDS: tuple[DefectKind, ...] = get_args(DefectKind)

# Why a backend is unavailable. Only an absent one may be passed over.
Problem = Literal["absent", "broken", "wrong"]

# What an entry of a baseline can depend on.
CONDITIONS = ("torch", "os", "driver", "device")

Level = Literal["quick", "standard", "full"]
LEVELS: tuple[Level, ...] = get_args(Level)

AREAS = (
    "device",
    "tensors",
    "autocast",
    "streams",
    "memory",
    "leaks",
    "dataloader",
    "freezes",
    "training",
    "rng",
    "serialization",
    "fallback",
    "multidevice",
    "distributed",
    "compile",
    "operators",
    "models",
    "api",
    "frameworks",
)
# The area of a user's own check that carries no area marker.
OTHER_AREA = "other"

TIERS = ("inference", "training", "mixed-precision", "multi-device")

# What a bench measures. The raw figures of a device, such as its matmul rate, have a mode of their own.
Mode = Literal["training", "inference"]
# A job whose name begins so is a model on Hugging Face, or in a folder.
HUGGING_FACE = "hf:"
MODES: tuple[Mode, ...] = get_args(Mode)
PRIMITIVE = "primitive"
# The workload that times single calls, for the cost model.
CALLS = "calls"
Precision = Literal["float32", "autocast"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)
# A speed-up of less than this factor decides nothing.
MARGIN = 1.1
# What "auto" takes without measurements, in this order.
UNMEASURED_DEFAULTS = ("cuda", "xpu", "mps")
Failure = Literal["wrong", "crash", "timeout", "error", "memory", "workload"]
Stop = Literal["faster", "never", "budget", "memory", "failure", "top"]

# What the doctor finds, the worst first, and whose doing it is.
FindingKind = Literal["divergence", "crash", "placement", "freeze", "leak", "fallback"]
FINDING_KINDS: tuple[FindingKind, ...] = get_args(FindingKind)
Cause = Literal["job", "backend", "unknown"]
Family = Literal["dense", "convolutional", "attention", "recurrent"]

# A CPU does about this many FLOPs in the time that it takes to move a byte.
_FLOPS_PER_BYTE = 5


def area_order(area: str) -> tuple[int, str]:
    return (AREAS.index(area) if area in AREAS else len(AREAS), area)


class CallWork(NamedTuple):
    """Like calls of about one size in a step. The figures are those of one call's forward pass."""

    # As the user calls it, and as torch runs it: "linear" and "addmm".
    operator: str
    kernel: str
    # The family of timed calls whose cost it has.
    kind: str
    dtype: str
    backward: bool
    times: int
    flops: int
    # Elements that are read and written: those that grow with the batch, and those of weights.
    elements: int
    weights: int


class Work(NamedTuple):
    flops: int
    # Bytes that operators read and write.
    traffic: int
    operators: int
    # Bytes needed on the device.
    memory: int
    family: Family
    calls: Sequence[CallWork] = ()
    batch_size: int = 1

    @property
    def per_operator(self) -> float:
        """A device pays more than the CPU to start an operator, and less to run it: this figure decides."""
        return max(1.0, (self.flops + _FLOPS_PER_BYTE * self.traffic) / self.operators)


def extent_of(outcome: Outcome) -> int:
    """How much an outcome shows: a skip or torchvet's own error shows more than no run, and less than a result."""
    return {"notrun": 0, "skip": 1, "error": 1}.get(outcome, 2)
