"""`torchvet devices`."""

from __future__ import annotations

import json
import textwrap
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

from torchvet.cli import options

if TYPE_CHECKING:
    from torchvet.results.records import BackendRecord


@click.command()
@options.backends
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@options.limits
def devices(backends: tuple[str, ...], as_json: bool, **limits: Any) -> None:
    """List every backend with its devices, or why it has none.

    A device is available if a tiny computation on it came back right.
    """
    from torchvet.contract.registry import ALL, parse_spec
    from torchvet.hosting.discovery import discover
    from torchvet.supervisor.limits import Limits

    specs = [] if ALL in map(str.lower, backends) else [parse_spec(name) for name in backends]
    records = [found.record for found in discover(Limits.of(**limits), specs)]
    if as_json:
        click.echo(json.dumps(_by_backend(records), indent=2))
    else:
        width = max(len(record.backend) for record in records) + 2
        for record in records:
            state = click.style("available  ", fg="green") if record.available else "unavailable"
            details = textwrap.indent("\n".join(_details(record)), " " * (width + 13)).lstrip()
            click.echo(f"{record.backend:<{width}}{state}  {details}")
    if specs and not all(record.available for record in records):
        raise SystemExit(1)


def _details(record: BackendRecord) -> list[str]:
    from torchvet.report.wording import versions
    from torchvet.supervisor.limits import format_size

    if not record.available:
        advice = [f"To get it: {record.install}"] if record.install else []
        return [record.reason.partition("\n")[0], *advice]
    memory = format_size(record.total_memory) if record.total_memory else None
    traits = ", ".join(filter(None, [record.caveat, record.device_kind, memory]))
    return [f"{record.device_name} ({traits})" if traits else str(record.device_name), versions(record)]


def _by_backend(records: list[BackendRecord]) -> list[dict[str, Any]]:
    entries = []
    for name, group in groupby(sorted(records, key=lambda record: record.adapter), key=lambda record: record.adapter):
        members = list(group)
        best = next((record for record in members if record.available), members[0])
        found = [
            {
                "backend": record.backend,
                "index": record.device_index,
                "name": record.device_name,
                "kind": record.device_kind,
                **record.model_dump(include={"available", "reason", "total_memory", "capabilities"}),
            }
            for record in members
            if record.device_index is not None
        ]
        shared = best.model_dump(include={"available", "reason", "install", "simulated", "emulation", "versions"})
        entries.append({"backend": name, **shared, "devices": found})
    return entries
