"""What the scripts need to know of the suite."""

from pathlib import Path

from torchvet.contract.registry import Spec
from torchvet.plugin.messages import Check
from torchvet.plugin.runner import SupervisedRunner
from torchvet.plugin.targets import Targets
from torchvet.supervisor.limits import Limits

ROOT = Path(__file__).resolve().parents[1]


def all_checks() -> list[Check]:
    """Every check of every level."""
    runner = SupervisedRunner(Spec("cpu"), Limits.of(), Targets([]), ROOT, seed=0, echo=None)
    runner.close()
    if runner.problems or not runner.checks:
        raise SystemExit("\n".join(runner.problems) or runner.record.reason)
    return runner.checks
