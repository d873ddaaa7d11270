"""The simulated device, with the mutant that a file names before each check. So one worker serves all mutants.

With no mutant, it notes the ones that each check would trigger.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torchvet.backend.loader import find_adapter
from torchvet.backend.registry import Spec

Sim: Any = find_adapter(Spec("sim"))


class Mutated(Sim):  # type: ignore[misc]
    name = "mutated"
    device_type = "sim"
    _active = ""

    def load(self) -> None:
        super().load()
        sys.path.append(str(Path(__file__).parents[1]))
        from mutants import mutant

        folder = Path(os.environ["TORCHVET_MUTANT_FOLDER"])
        self._orders, by_operator = folder / "active", dict[str, dict[str, mutant.Mutant]]()
        self._noted: set[str] = set()
        for number, one in enumerate(mutant.read()):
            by_operator.setdefault(one.operator, {})[str(number)] = one

        def hook(name: str, arguments: mutant.Arguments, run: Callable[[], Any]) -> Any:
            mutants = by_operator.get(name, {})
            watched = mutants.keys() & {self._active} if self._active else mutants.keys() - self._noted
            facts = mutant.facts_about(arguments) if watched else set()
            triggered, result = [one for one in watched if mutants[one].is_triggered(facts)], run()
            if triggered and not self._active:
                self._noted.update(triggered)
                with (folder / "triggered").open("a", encoding="utf-8") as file:
                    file.write(" ".join(triggered) + " ")
            elif triggered and (output := mutant.first_output(name, arguments, result)) is not None:
                effect = mutants[self._active].effect
                if output.is_floating_point() or "NaN" not in effect:
                    mutant.EFFECTS[effect](output)
            return result

        mutant.hook_kernels(hook)

    def manual_seed(self, seed: int) -> None:
        """Each check begins with this."""
        super().manual_seed(seed)
        active, self._noted = self._orders.read_text(encoding="utf-8"), set()
        if active != self._active:
            from torchvet.testing.operators import examiner

            self._active = active
            examiner.KNOWN.clear()
