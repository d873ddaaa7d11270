"""`torchvet init`."""

from __future__ import annotations

import re
from pathlib import Path

import click

from torchvet.cli import options
from torchvet.errors import TorchvetError

_STARTER = Path(__file__).with_name("starter")


@click.command()
@click.argument("name")
@options.out(Path(), "The root of your repository.", "DIR")
def init(name: str, out: Path) -> None:
    """Start vetting a backend of your own: write an adapter and a GitHub Actions workflow for NAME."""
    from torchvet.backend.registry import ALL
    from torchvet.results.writer import replace_file, require_writable

    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,39}", name) or name.lower() == ALL:
        raise TorchvetError(
            f"{name!r} cannot name a backend: give up to 40 letters, digits, '_' and '-', a letter first, but not 'all'"
        )
    name = name.lower()
    identifier = name.replace("-", "_")
    # Never NAME.py, which would hide the vendor's own package.
    adapter, workflow = out / f"torchvet_{identifier}.py", out / ".github" / "workflows" / f"torchvet-{name}.yml"
    words = {
        "__NAME__": name,
        "__IDENTIFIER__": identifier,
        "__CLASS__": f"{identifier.title().replace('_', '')}Backend",
        "__ADAPTER__": adapter.name,
    }
    files = {adapter: "adapter.py.in", workflow: "workflow.yml.in"}
    if taken := [str(path) for path in files if path.exists() or path.is_symlink()]:
        raise TorchvetError(f"there is already {' and '.join(taken)}; nothing was written")
    for path in files:
        require_writable(path)
    for path, template in files.items():
        text = (_STARTER / template).read_text(encoding="utf-8")
        replace_file(path, re.sub("|".join(words), lambda match: words[match[0]], text))
        click.echo(f"Wrote {path}")
    click.echo(
        f"\nNext:\n  1. Make load() in {adapter.name} import your package.\n"
        f"  2. torchvet check --backend {adapter.name} --level quick\n"
        f"  3. Set up what the top of {workflow.name} lists."
    )
