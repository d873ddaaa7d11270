"""Time an alias of the CPU against the CPU, again and again. No verdict may be `faster`."""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import busy
import click
from suite import results_of

ALIAS = """
import torchvet

class Alias(torchvet.Backend):
    name = "alias"
    device_type = "cpu"
    module = None
"""


@click.command(help=__doc__)
@click.option("--runs", default=20, show_default=True)
@click.option("--sizes", default="1,4", show_default=True)
@busy.options
def main(runs: int, sizes: str, only: str | None, spinners: int) -> None:
    verdicts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        adapter = Path(folder, "alias.py")
        adapter.write_text(ALIAS)
        for number, load in busy.turns(runs, only, spinners):
            records = results_of("bench", f"--backend={adapter}", f"--sizes={sizes}").benches.values()
            seen = Counter(record.verdict for record in records)
            verdicts.update(seen)
            estimates = [record.speedup or 0 for record in records]
            click.echo(
                f"run {number}, {load}: {dict(seen)}; speed-ups {min(estimates):.2f} to {max(estimates):.2f}, "
                f"highest lower bound {max(record.speedup_low or 0 for record in records):.2f}"
            )
    click.echo(f"All verdicts: {dict(verdicts)}")
    sys.exit(any(verdicts[verdict] for verdict in ("faster", "wrong", "failed")))


if __name__ == "__main__":
    main()
