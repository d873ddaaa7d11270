"""The simulated device, which also knows the faults of the blind rounds."""

import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from torchvet.backend.loader import find_adapter
from torchvet.backend.registry import Spec

Sim: Any = find_adapter(Spec("sim"))


class Blind(Sim):  # type: ignore[misc]
    name = "blind"
    device_type = "sim"

    def load(self) -> None:
        sys.path.append(str(Path(__file__).parents[1]))
        for path in Path(__file__).parent.glob("round_*.py"):
            import_module(f"blind.{path.stem}")
        super().load()
