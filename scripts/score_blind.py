"""Count the faults of a blind round that level standard catches.

A fault is caught if a check that passes without it fails, crashes or hangs; or, where the report is of a refusal,
becomes `unsupported`. Only the checks that it aims at are run. With --whole, a fault without aims gets all of them.
"""

from __future__ import annotations

from importlib import import_module
from pathlib import Path

import click
from fault_sweep import CAUGHT, TIMEOUT
from suite import run_checks

from torchvet.results.records import CheckRecord
from torchvet.sim import FAULT_VARIABLE
from torchvet.sim.faults import catalogue

ADAPTER = Path(__file__).with_name("blind") / "adapter.py"


def run(checks: tuple[str, ...], fault: str) -> dict[str, CheckRecord]:
    options = [f"--backend={ADAPTER}", f"--timeout={2 * TIMEOUT}", "--startup-timeout=120"]
    return run_checks([*options, *checks], {FAULT_VARIABLE: fault})


@click.command(help=__doc__)
@click.argument("number", type=int)
@click.option("--whole", is_flag=True)
@click.option("--fault", "names", multiple=True, help="Only this fault.")
def main(number: int, whole: bool, names: tuple[str, ...]) -> None:
    module = import_module(f"blind.round_{number}").__name__
    faults = [one for one in catalogue() if one.plant.__module__ == module and (not names or one.name in names)]
    changed = {}
    for fault in faults:
        signs = (*CAUGHT, *["unsupported"] * fault.refusal)
        records = run(fault.aims, fault.name) if fault.aims or whole else {}
        changed[fault.name] = [name for name, one in records.items() if one.outcome in signs]
    suspects = tuple({name: None for found in changed.values() for name in found})
    sound = run(suspects, "") if suspects else {}
    caught = {fault: [name for name in found if sound[name].outcome == "pass"] for fault, found in changed.items()}
    for name, checks in caught.items():
        click.echo(f"{name}: {', '.join(checks) or 'MISSED'}")
    click.echo(f"Round {number}: {sum(map(bool, caught.values()))} of {len(faults)} are caught.")


if __name__ == "__main__":
    main()
