"""Run the scripts in scripts/tutorials unchanged, under `torchvet exec` and under plain `python`, and compare.

Each prints its losses or tokens. Run it in the backend's own environment, on a machine without CUDA.
"""

from __future__ import annotations

import math
import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import click

_FOLDER = Path(__file__).resolve().with_name("tutorials")
# Relative. The CPU's run is in float32, and a script's name says whether the device's is not.
_FULL_PRECISION, _MIXED_PRECISION = 2e-3, 5e-2


def results_of(command: list[str]) -> tuple[list[float], str]:
    """The numbers that it prints, and its last words if it fails."""
    with TemporaryDirectory() as folder:
        run = subprocess.run([sys.executable, *command], cwd=folder, capture_output=True, text=True, errors="replace")
    numbers = [float(one) for one in re.findall(r"^result (\S+)", run.stdout, re.MULTILINE)]
    return numbers, "\n".join([f"status {run.returncode}", *run.stderr.splitlines()[-12:]]) if run.returncode else ""


@click.command(help=__doc__)
@click.argument("backend")
@click.argument("results", nargs=-1, type=click.Path(exists=True, resolve_path=True))
@click.option("-k", "pattern", default="", help="Only scripts whose name matches this regular expression.")
@click.option(
    "--models", type=click.Path(exists=True, resolve_path=True), help="A folder with a model for each script."
)
def main(backend: str, results: tuple[str, ...], pattern: str, models: str | None) -> None:
    os.environ["USE_TORCH_XLA"] = "0"  # or transformers would not run on the CPU beside torch-xla
    scripts, agreed = [one for one in sorted(_FOLDER.glob("*.py")) if re.search(pattern, one.stem)], 0
    options = [f"--backend={backend}", *(f"--results={one}" for one in results)]
    for script in scripts:
        words = [str(script), *([str(Path(models, script.stem))] if models else [])]
        expected, problem = results_of(words)
        if problem or not expected:
            raise click.ClickException(f"{script.name} fails on the CPU: {problem}")
        got, problem = results_of(["-m", "torchvet", "exec", *options, "--", *words])
        allowed = _MIXED_PRECISION if "amp" in script.stem else 0 if "generation" in script.stem else _FULL_PRECISION
        pairs = zip(got, expected, strict=True)
        agrees = not problem and len(got) == len(expected) and all(math.isclose(*one, rel_tol=allowed) for one in pairs)
        agreed += agrees
        click.echo(f"{script.name}: {'agrees' if agrees else problem or f'it gives {got}, and the CPU {expected}'}")
    click.echo(f"{agreed} of {len(scripts)} run on {backend} and agree with the CPU.")
    sys.exit(agreed < len(scripts))


if __name__ == "__main__":
    main()
