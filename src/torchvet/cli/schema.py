"""`torchvet schema`."""

from __future__ import annotations

import json

import click


@click.command()
def schema() -> None:
    """Print the JSON Schema of a line of a results file."""
    from torchvet.results.schema import results_schema

    click.echo(json.dumps(results_schema(), indent=2))
