"""Draw mutants from the calls of models that are not in the area `models`. No one picks them.

Operators are drawn evenly from those that the models use, then one of the operator's calls, then one or two facts
about its arguments, then an effect that changes that very call's result.
"""

from __future__ import annotations

import json
import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click
import torch
from mutants import mutant
from record_models import load_sim
from zoo import scenarios
from zoo.held_out import HELD_OUT

# For each operator: the facts about each of its calls, and the effects that would change its result.
Calls = dict[str, dict[frozenset[str], list[str]]]


def held_out_calls() -> Calls:
    device, is_recording = load_sim(), False
    calls: Calls = defaultdict(dict)

    def note(name: str, arguments: mutant.Arguments, run: Callable[[], Any]) -> Any:
        facts, result = frozenset(mutant.facts_about(arguments, tightest=True)), run()
        output = mutant.first_output(name, arguments, result)
        if is_recording and facts and output is not None and facts not in calls[name]:
            calls[name][facts] = [effect for effect in mutant.EFFECTS if mutant.changes(effect, output)]
        return result

    @contextmanager
    def recording() -> Iterator[None]:
        nonlocal is_recording
        is_recording = True  # to the scenario's end, so that the backward pass is seen too
        yield

    mutant.hook_kernels(note)
    for name, architecture in HELD_OUT.items():
        click.echo(f"Running {name}")
        torch.manual_seed(0)
        built = architecture.build()
        for mode, precision in scenarios.scenarios(architecture):
            is_recording = False
            scenarios.run(architecture, built, mode, precision, device, recording)
    return calls


def write_mutants(calls: Calls, count: int, seed: int) -> None:
    chance, lines = random.Random(seed), dict[str, None]()
    while len(lines) < count:
        operator = chance.choice(sorted(calls))
        facts, effects = chance.choice(list(calls[operator].items()))
        conditions = sorted(chance.sample(sorted(facts), min(len(facts), chance.choice((1, 2)))))
        lines[json.dumps(mutant.Mutant(operator, conditions, chance.choice(effects)))] = None
    mutant.PATH.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


@click.command(help=__doc__)
@click.option("--count", default=300, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(count: int, seed: int) -> None:
    write_mutants(held_out_calls(), count, seed)


if __name__ == "__main__":
    main()
