"""Draw pairs of symptoms from results, so that a judge who cannot see the defects says which have one cause.

Half of the pairs are in one defect. The others are in two, and are made hard: they share their operator if they can,
and else their kind. A judge writes a line such as "7 same" or "7 different" for each pair, and --labels scores those.
"""

from __future__ import annotations

import random
from pathlib import Path

import click

from torchvet.analysis.assessment import Assessment
from torchvet.analysis.defects import Defect, Sighting
from torchvet.results.reader import merge, read_runs

Pair = tuple[Sighting, Sighting, bool]
_PAIRS = 30


def draw(defects: list[Defect], chance: random.Random) -> list[Pair]:
    """Each symptom is as likely to be the first of a pair, so a large defect counts for more."""
    everyone = [(defect, one) for defect in defects for one in defect.sightings]
    pairs: list[Pair] = []
    while len(pairs) < _PAIRS:
        (defect, first), is_joined = chance.choice(everyone), len(pairs) < _PAIRS // 2
        others = [one for own, one in everyone if (own is defect) == is_joined and one.check.id != first.check.id]
        if not is_joined:
            akin = [one for one in others if one.symptom.operator == first.symptom.operator != ""]
            others = akin or [one for one in others if one.symptom.kind == first.symptom.kind]
        pairs += [(first, chance.choice(others), is_joined)] if others else []
    chance.shuffle(pairs)
    return pairs


def described(one: Sighting) -> str:
    script = one.symptom.reproducer or one.check.reproducer or f"# {one.check.promise}\n# {one.check.message}"
    return f"# {one.check.id} {one.symptom.subcase}\n# {one.symptom.message}\n{script}"


@click.command(help=__doc__)
@click.argument("results", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--seed", default=0)
@click.option("--out", default="torchvet-results/pairs", type=click.Path(path_type=Path), show_default=True)
@click.option("--labels", type=click.Path(exists=True, path_type=Path))
def main(results: tuple[Path, ...], seed: int, out: Path, labels: Path | None) -> None:
    [device] = merge(read_runs(results, click.echo))
    pairs = dict(enumerate(draw(Assessment.of(device).defects, random.Random(seed)), start=1))
    if labels is None:
        out.mkdir(parents=True, exist_ok=True)
        for number, (first, second, _) in pairs.items():
            (out / f"{number:02}a.py").write_text(described(first), encoding="utf-8")
            (out / f"{number:02}b.py").write_text(described(second), encoding="utf-8")
        return
    said = {int(line.split()[0]): line.split()[1] == "same" for line in labels.read_text("utf-8").splitlines()}
    missed = [pair for number, pair in pairs.items() if said[number] != pair[2]]
    for first, second, is_joined in missed:
        click.echo(f"wrongly {'joined' if is_joined else 'apart'}: {first.check.id}, {second.check.id}")
    click.echo(f"{len(pairs) - len(missed)} of {len(pairs)} pairs are rightly joined or rightly apart.")


if __name__ == "__main__":
    main()
