"""Plant each fault in the simulated device, and show that the suite catches it.

A fault is caught if a check of its area goes wrong that passes without the fault; for a clean refusal, the check
must become `unsupported`. Only the checks that a fault aims at are run, and with them a few controls: a fault that
breaks most of those proves nothing about any check.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool

import click
from suite import all_checks, run_checks

from torchvet.results.cases import case_of
from torchvet.results.records import CheckRecord
from torchvet.sim import FAULT_VARIABLE, profiles
from torchvet.sim.faults import Fault, catalogue

CONTROLS = (
    "tensors::test_float32_survives_a_round_trip[3x5]",
    "tensors::test_arithmetic_is_right",
    "tensors::test_matmul_is_right",
    "training::test_forward_pass_is_right[mlp]",
    "training::test_loss_and_gradients_are_right[mlp]",
)
# Their cases differ only in their data, so one that fails stands for all.
GENERATED = ("models::test_calls[", "operators::test_pairs[", "operators::test_triples[")
# `error` is left out: it is torchvet's fault, not a catch.
CAUGHT = ("fail", "crash", "timeout")
# Short, so that planted freezes end soon. The runs without a fault have the same.
TIMEOUT = 15


@dataclass
class Trial:
    fault: Fault
    aimed_at: list[str]
    results: dict[str, CheckRecord]

    @property
    def catches(self) -> list[str]:
        right = ("unsupported",) if self.fault.refusal else CAUGHT
        return [name for name in self.aimed_at if name in self.results and self.results[name].outcome in right]

    @property
    def is_targeted(self) -> bool:
        passed = [name for name in CONTROLS if name in self.results and self.results[name].outcome == "pass"]
        return len(passed) >= 2


def aimed_at(fault: Fault, checks: Collection[str]) -> list[str]:
    """An aim is a check's id, with `*` for any text. The fault's own area and the `[case]` may be left out."""
    found = []
    for aim in fault.aims:
        whole = aim if "::" in aim else f"{fault.area}::{aim}"
        pattern = re.compile(re.escape(whole).replace(r"\*", ".*") + r"(\[.*)?")
        # The cases of OpInfo's entries are made on demand, and the run refuses one that does not exist.
        matches = [whole] if case_of(whole) else [name for name in checks if pattern.fullmatch(name)]
        if not matches:
            raise click.ClickException(f"fault {fault.name} aims at {aim}, which matches no check")
        found += matches
    return list(dict.fromkeys(found))


def run_on_sim(checks: Sequence[str], profile: str, fault: str = "") -> dict[str, CheckRecord]:
    options = ["--backend=sim", f"--timeout={TIMEOUT}", "--startup-timeout=120", "--fill-memory"]
    return run_checks([*options, *checks], {profiles.VARIABLE: profile, FAULT_VARIABLE: fault})


def attempt(fault: Fault, aims: list[str], verbose: bool) -> Trial:
    trial = Trial(fault, aims, run_on_sim([*CONTROLS, *aims], fault.profile, fault.name))
    verb = "were refused" if fault.refusal else "went wrong"
    lines = [f"{fault.area:14} {fault.name}: {len(trial.catches)} of {len(aims)} checks {verb}"]
    if not trial.is_targeted:
        lines[0] += ", but so did the controls"
    if verbose:
        records = [trial.results[name] for name in aims if name in trial.results]
        lines += [f"    {one.outcome:8} {one.id}  {one.message.partition(chr(10))[0][:160]}" for one in records]
    click.echo("\n".join(lines))
    return trial


def listing(title: str, names: Sequence[str]) -> bool:
    click.echo("\n  ".join([f"{title}: {len(names) or 'none'}", *names]))
    return bool(names)


@click.command(help=__doc__)
@click.option("--area", "areas", multiple=True, help="Only the faults and checks of this area.")
@click.option("--fault", "names", multiple=True, help="Only this fault.")
@click.option("--every", default=1, help="Only every Nth fault, and the first of each area.")
@click.option("--jobs", default=2, show_default=True, help="Runs side by side.")
@click.option("-v", "--verbose", is_flag=True, help="Show each check's outcome.")
def main(areas: tuple[str, ...], names: tuple[str, ...], every: int, jobs: int, verbose: bool) -> None:
    checks = {check.id: check.area for check in all_checks()}
    faults = [one for one in catalogue() if (not areas or one.area in areas) and (not names or one.name in names)]
    if unknown := set(names) - {fault.name for fault in faults}:
        raise click.ClickException(f"no such fault: {', '.join(sorted(unknown))}")
    if not faults:
        raise click.ClickException("no fault is selected")
    by_area = [[one for one in faults if one.area == area] for area in dict.fromkeys(one.area for one in faults)]
    faults = [fault for group in by_area for fault in group[::every]]
    aims = {fault.name: aimed_at(fault, checks) for fault in faults}
    used = {fault.profile: dict[str, None]() for fault in faults}
    for fault in faults:
        used[fault.profile] |= dict.fromkeys(aims[fault.name])

    with ThreadPool(jobs) as pool:
        pending = {profile: pool.apply_async(run_on_sim, ([*CONTROLS, *ids], profile)) for profile, ids in used.items()}
        trials = pool.map(lambda fault: attempt(fault, aims[fault.name], verbose), faults, chunksize=1)
        sound = {profile: result.get() for profile, result in pending.items()}

    proven: set[str] = set()
    missed = []
    for trial in trials:
        without = sound[trial.fault.profile]
        catches = [name for name in trial.catches if name in without and without[name].outcome == "pass"]
        catches = [case.template if (case := case_of(name)) else name for name in catches]
        catches += [name for name in checks for one in GENERATED if name.startswith(one) and one in " ".join(catches)]
        if not any(checks[name] == trial.fault.area for name in catches):
            missed.append(trial.fault.name)
        if trial.is_targeted and not trial.fault.refusal:
            proven.update(catches)
    false_alarms = [
        f"{record.id} on {profile}: {record.message.partition(chr(10))[0]}"
        for profile, results in sound.items()
        for record in results.values()
        if record.outcome in (*CAUGHT, "error")
    ]
    click.echo(f"\n{len(trials)} faults planted; {len(proven)} checks seen to fail.")
    wrong = listing("Checks that go wrong without a fault", false_alarms)
    wrong |= listing("Faults that no check of their area caught", missed)
    if every == 1 and not names:
        unproven = [name for name, area in checks.items() if name not in proven and (not areas or area in areas)]
        wrong |= listing("Checks that no targeted fault made fail", unproven)
    sys.exit(wrong)


if __name__ == "__main__":
    main()
