"""Making any model compute the same thing on two devices, whose generators differ."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten, tree_map_only

_DRAWS = {
    *("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like"),
    *("bernoulli", "binomial", "multinomial", "normal", "poisson", "gumbel_softmax", "rrelu"),
    *("_standard_gamma", "_sample_dirichlet"),
    *("bernoulli_", "cauchy_", "exponential_", "geometric_", "log_normal_", "normal_", "random_", "uniform_"),
}
# Where the dropout rate stands among the arguments.
_RATE_POSITIONS = {"scaled_dot_product_attention": 4, "multi_head_attention_forward": 10}


@contextmanager
def same_draws(model: nn.Module) -> Iterator[None]:
    """Inside, dropout is off, and other random numbers come from the CPU, from the same seeds every time."""
    # Set on the modules too, since a checkpointed block runs again where no mode is active.
    rates = [
        (module, name, getattr(module, name))
        for module in model.modules()
        for name, kinds in (("p", nn.modules.dropout._DropoutNd), ("dropout", nn.RNNBase | nn.MultiheadAttention))
        if isinstance(module, kinds)
    ]
    for module, name, _ in rates:
        setattr(module, name, 0.0)
    random.seed(0)
    numpy.random.seed(0)
    try:
        with _OnTheHost():
            yield
    finally:
        for module, name, rate in rates:
            setattr(module, name, rate)


class _OnTheHost(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._draws = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if "dropout" in name and name != "native_dropout":
            return args[0] if args else kwargs["input"]
        if name in _DRAWS:
            return self._draw(func, args, kwargs, in_place=name.endswith("_"))
        if (position := _RATE_POSITIONS.get(name)) is not None:
            if len(args) > position:
                args = (*args[:position], 0.0, *args[position + 1 :])
            else:
                kwargs["dropout_p"] = 0.0
        return func(*args, **kwargs)

    def _draw(self, func: Any, args: Any, kwargs: dict[str, Any], *, in_place: bool) -> Any:
        tensors = [one for one in tree_flatten((args, kwargs))[0] if isinstance(one, Tensor)]
        device = kwargs.pop("device", None) or (tensors[0].device if tensors else "cpu")
        kwargs.pop("generator", None)
        host_args, host_kwargs = tree_map_only(Tensor, Tensor.cpu, (args, kwargs))
        self._draws += 1
        # The generator is put back, so that a draw which went past this mode can be noticed.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._draws)
            drawn = func(*host_args, **host_kwargs).to(device)
        return tensors[0].copy_(drawn) if in_place else drawn
