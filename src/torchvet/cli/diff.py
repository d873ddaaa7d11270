"""`torchvet diff`."""

from __future__ import annotations

from pathlib import Path

import click

from torchvet.cli.report import warn

_MOST_SHOWN = 25
# The status that `torchvet check` gives when nothing was executed.
_NOTHING_COMPARED = 5


@click.command()
@click.argument("old", type=click.Path(path_type=Path, readable=False))
@click.argument("new", type=click.Path(path_type=Path, readable=False))
@click.option("--allow-missing", is_flag=True, help="Do not count what passed, and now has no result, as a regression.")
@click.option("--format", "kind", type=click.Choice(("text", "markdown", "json")), default="text", show_default=True)
@click.option("--all", "show_all", is_flag=True, help=f"List every change, not {_MOST_SHOWN} of each kind.")
def diff(old: Path, new: Path, allow_missing: bool, kind: str, show_all: bool) -> None:
    """Show what changed from OLD to NEW, each a results file or a folder of them.

    The exit status is 1 if there is a regression, and 5 if the two have no result in common.
    """
    from torchvet.report import changes
    from torchvet.results.comparing import compare
    from torchvet.results.matrix import read_matrix

    before, after = (read_matrix([path], warn) for path in (old, new))
    for notice in (*before.notices, *after.notices):
        warn(notice)
    comparisons = compare(before, after, allow_missing=allow_missing)
    if kind == "json":
        click.echo(changes.as_json(comparisons), nl=False)
    else:
        render = changes.as_markdown if kind == "markdown" else changes.as_text
        click.echo(render(comparisons, None if show_all else _MOST_SHOWN), nl=False)
    if changes.regressions(comparisons):
        raise SystemExit(1)
    raise SystemExit(0 if any(one.compared for one in comparisons) else _NOTHING_COMPARED)
