"""The options of checks and benchmarks, declared once for the command line and for pytest.

An option NAME is `--NAME` on the command line, and `--vet-NAME` in pytest. Parsing them must import nothing heavy.
"""

from collections.abc import Sequence
from typing import NamedTuple

from torchvet.results.vocabulary import AREAS, CONDITIONS, LEVELS, MODES, PRECISIONS, TIERS

DEFAULT_BUDGET, FULL_BUDGET = 300.0, 1800.0


class Option(NamedTuple):
    name: str
    help: str
    # `bool` is a flag, and a sequence lists the choices.
    kind: type | Sequence[str] = str
    metavar: str | None = None
    repeats: bool = False
    default: object = None


BACKEND = Option(
    "backend", "A name (xpu), a name and index (dml:1), an adapter's .py file, or all.", metavar="B", repeats=True
)
LEVEL = Option("level", "How deep to go. Default: standard.", LEVELS, default="standard")
JOBS = Option("jobs", "Workers that run checks at once. Default: 1.", int, "N", default=1)
RAY = Option("ray", "Run on the nodes of this Ray cluster: auto, or its address.", metavar="ADDRESS")
OUT = Option("out", "The results file.", metavar="FILE")
LIMITS = (
    Option("timeout", "Seconds allowed without progress. Default: 120.", float, "S"),
    Option("startup-timeout", "The same while loading. Default: 5 timeouts.", float, "S"),
    Option("max-memory", "Cap for a worker and its children, such as 2GB. Default: 3/5 of RAM.", metavar="SIZE"),
)
CHECK = (
    Option("area", f"Only this area: {', '.join(AREAS)}.", AREAS, "AREA", repeats=True),
    LEVEL,
    Option("shard", "Only the Ith of N parts of what is selected.", metavar="I/N"),
    JOBS,
    Option("baseline", "Fail only where outcomes differ from this baseline.", metavar="FILE"),
    Option("update-baseline", "Write the outcomes to the baseline.", bool),
    Option("update-for", "Make the update hold only for the current value of this.", CONDITIONS, repeats=True),
    Option("reruns", "Rerun an unexpected result up to N times, to name flakes.", int, "N", default=0),
    Option("require-tier", "Fail unless the basic checks earn this tier (version 1).", TIERS, repeats=True),
    Option("resume", "Complete the run in the results file.", bool),
    Option("seed", "Vary the checks' random inputs. Default: 0.", int, "N", default=0),
    Option("fill-memory", "Also fill the device's memory, to check what happens when it runs out.", bool),
    Option("no-isolation", "Run in this process, unsupervised. --pdb implies it.", bool),
)
BENCH = (
    Option(
        "workload",
        "A built-in model (mlp, resnet18), a raw rate (matmul, upload), calls, hf:NAME or FILE.py:FUNC. "
        "Default: calls, five small models and four real ones.",
        metavar="W",
        repeats=True,
    ),
    Option("mode", "Default: training, but the default decoder generates.", MODES, repeats=True),
    Option("precision", "Default: float32.", PRECISIONS, repeats=True),
    Option("sizes", "Time just these sizes, such as 1,4,16.", metavar="N,N"),
    Option(
        "budget",
        f"Seconds a backend. Default: {DEFAULT_BUDGET:g}; {FULL_BUDGET:g} with --full, none with --sizes.",
        float,
        "S",
    ),
    Option("full", "Every workload, mode and precision, at all sizes.", bool),
)
