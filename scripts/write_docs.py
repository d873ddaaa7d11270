"""Write docs/checks.md and docs/faults.md from the code."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from itertools import groupby

import click
from suite import ROOT, all_checks

from torchvet.analysis import tiers
from torchvet.results.cases import RECORDED, TEMPLATES
from torchvet.results.vocabulary import TIERS
from torchvet.runner.messages import Check
from torchvet.sim.faults import Fault, catalogue

NOTICE = "<!-- Written by `nox -s docs`. Edit the code, not this page. -->\n"


def row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def checks_page(checks: Sequence[Check]) -> Iterator[str]:
    functions = {check.id.partition("[")[0] for check in checks}
    yield f"# Checks\n\n{NOTICE}"
    yield f"{len(functions)} checks with {len(checks)} cases. A case's id is `area::check[case]`."
    yield f"{len(TEMPLATES)} of these stand for all the entries of [OpInfo](operators.md), whose number follows torch."
    yield f"The last column names the lowest [tier](running.md#tiers) (version {tiers.version()}) that needs the check."
    lowest_tier = {name: tier for tier in reversed(TIERS) for name in tiers.members(tier)}
    for area, in_area in groupby(checks, key=lambda check: check.area):
        yield f"\n## {area}\n"
        yield row("Check", "Promise", "Level", "Tier")
        yield row(*["---"] * 4)
        for name, group in groupby(in_area, key=lambda check: check.id.partition("::")[2].partition("[")[0]):
            cases = list(group)
            labels = [case.id.partition("[")[2][:-1] for case in cases if "[" in case.id]
            promise = cases[0].promise + (f" Cases: {', '.join(f'`{label}`' for label in labels)}." if labels else "")
            if cases[0].id.startswith(RECORDED):
                promise = f"{cases[0].promise} [Models](models.md) explains the {len(cases)} cases."
            levels = ", ".join(dict.fromkeys(case.level for case in cases))
            needed = ", ".join(dict.fromkeys(lowest_tier[case.id] for case in cases if case.id in lowest_tier))
            yield row(f"`{name}`", promise, levels, needed)


def faults_page(faults: Sequence[Fault]) -> Iterator[str]:
    reports = {fault.report for fault in faults if fault.report}
    yield f"# Faults\n\n{NOTICE}"
    yield f"{len(faults)} faults can be planted in the [simulated device](sim.md). They cover {len(reports)} public bug"
    yield "reports. A fault imitates the kind of defect that a report describes; the reports were not reproduced."
    for area, in_area in groupby(faults, key=lambda fault: fault.area):
        yield f"\n## {area}\n"
        yield row("Fault", "What is wrong", "Field report")
        yield row(*["---"] * 3)
        for fault in in_area:
            yield row(f"`{fault.name}`", fault.summary, link(fault.report) if fault.report else "")


def link(address: str) -> str:
    *_, owner, repository, _, number = address.split("/")
    return f"[{owner}/{repository}#{number}]({address})"


@click.command(help=__doc__)
@click.option("--check", is_flag=True, help="Write nothing, and fail if a page is out of date.")
def main(check: bool) -> None:
    pages = {"checks.md": checks_page(all_checks()), "faults.md": faults_page(catalogue())}
    for name, lines in pages.items():
        path, text = ROOT / "docs" / name, "\n".join(lines) + "\n"
        if not check:
            path.write_text(text, encoding="utf-8", newline="\n")
        elif not path.exists() or path.read_text(encoding="utf-8") != text:
            sys.exit(f"docs/{name} is out of date: run `nox -s docs`")


if __name__ == "__main__":
    main()
