"""Entering a plan in Lightning's registries.

The arguments are names and not objects, so that the same ones serve under both import names.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from functools import partial
from typing import Any

from torchvet.integrations.devices import Named
from torchvet.integrations.lightning import fabric, trainer
from torchvet.integrations.lightning.plan import Kind, Plan, packages
from torchvet.integrations.lightning.plugins import accelerator_class

_numbers = itertools.count(1)


def register(
    kind: Kind, backend: Named, precision: object, devices: object, ddp: Mapping[str, Any] | None
) -> dict[str, Any]:
    found = packages(kind)
    plan = Plan.of(backend, precision, devices, ddp)
    name = f"torchvet_{plan.backend.name.lower()}_{next(_numbers)}"
    for package in found:
        if kind == "trainer":
            accelerators, strategies = package.accelerators.AcceleratorRegistry, package.strategies.StrategyRegistry
            single, parallel = trainer.Single, trainer.Parallel
        else:
            accelerators, strategies = package.accelerators.ACCELERATOR_REGISTRY, package.strategies.STRATEGY_REGISTRY
            single, parallel = fabric.Single, fabric.Parallel
        base = package.strategies.SingleDeviceStrategy if plan.ddp is None else package.strategies.DDPStrategy
        strategy = type(f"Torchvet{base.__name__}", (single if plan.ddp is None else parallel, base), {})
        accelerators.register(name, accelerator_class(package, plan))
        strategies.register(name, partial(strategy, package, plan))
    return {"accelerator": name, "strategy": name, "devices": plan.indices}
