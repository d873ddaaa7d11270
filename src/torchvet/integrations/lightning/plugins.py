"""Lightning's precision and checkpoint plugins for an adapter."""

from __future__ import annotations

from typing import Any

from torchvet.contract.backend import Backend
from torchvet.errors import TorchvetError
from torchvet.integrations.devices import release_cache
from torchvet.integrations.lightning.plan import PRECISIONS, Plan
from torchvet.integrations.moving import on_host
from torchvet.integrations.precision import require


def precision_plugin(package: Any, plan: Plan, offered: Any) -> Any:
    """The plugin to use, given the one that Lightning offers.

    Lightning's own for mixed precision names "cuda", and on any other device silently does nothing.
    """
    plugins, backend = package.plugins.precision, plan.backend
    device_type = plan.groups[0][0].type
    is_default = offered is None or type(offered) is plugins.Precision
    name = plan.precision if is_default else offered.precision
    if plan.precision not in (name, "32-true"):
        raise TorchvetError(f"two precisions were given, {plan.precision!r} and {name!r}")
    if name in PRECISIONS:
        require(backend, name, PRECISIONS)
    if not is_default and not (isinstance(offered, plugins.MixedPrecision) and offered.device != device_type):
        return offered
    if PRECISIONS[name].is_mixed:
        make_scaler = backend.grad_scaler() if PRECISIONS[name].needs_scaler else None
        return plugins.MixedPrecision(name, device_type, make_scaler and make_scaler())
    if name == "64-true":
        return plugins.DoublePrecision()
    return plugins.Precision() if name == "32-true" else plugins.HalfPrecision(name)


def checkpoint_plugin(package: Any, backend: Backend) -> Any:
    base: Any = package.plugins.TorchCheckpointIO

    class TorchvetCheckpointIO(base):
        def save_checkpoint(self, checkpoint: dict[str, Any], *args: Any, **kwargs: Any) -> None:
            super().save_checkpoint(on_host(checkpoint), *args, **kwargs)

        def load_checkpoint(self, *args: Any, **kwargs: Any) -> Any:
            release_cache(backend)
            return super().load_checkpoint(*args, **kwargs)

    return TorchvetCheckpointIO()
