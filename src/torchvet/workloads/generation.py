"""Generating text as a workload's inference, and what the users of a model count."""

from __future__ import annotations

import inspect
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchvet.workloads.batches import tensors_in
from torchvet.workloads.workload import Workload

_PROMPT, _NEW_TOKENS = 32, 8


class Generation(NamedTuple):
    prompt: Tensor
    # They stand for the tokens that were chosen. A real choice could flip on a rounding difference.
    following: Tensor

    def first_token(self) -> Generation:
        return Generation(self.prompt, self.following[:, :0])


def generating(workload: Workload, tokens: Tensor) -> Workload:
    """Its inference reads a prompt, and then decodes against the cache. `tokens` gives the rows and the vocabulary."""
    # transformers has renamed the cache.
    parameters = inspect.signature(workload.model.forward).parameters
    if not (name := next((one for one in ("cache", "past_key_values") if one in parameters), "")):
        return workload

    def loss(model: Any, batch: Any) -> Tensor:
        return _generate(model, batch, name) if isinstance(batch, Generation) else workload.loss(model, batch)

    prompt, following = (torch.randint(int(tokens.max()) + 1, (len(tokens), n)) for n in (_PROMPT, _NEW_TOKENS - 1))
    return replace(workload, loss=loss, val_data=[Generation(prompt, following)])


def _generate(model: Any, batch: Generation, cache_name: str) -> Tensor:
    """The mean of the best logits, so that a device that builds graphs must compute each of them."""
    cache, best = None, []
    for tokens in (batch.prompt, *(batch.following[:, at : at + 1] for at in range(batch.following.shape[1]))):
        output = model(input_ids=tokens, use_cache=True, **{cache_name: cache})
        cache = getattr(output, cache_name)
        best.append(output.logits[:, -1].amax(-1))
    return torch.stack(best).float().mean()


def throughput(batch: Any) -> dict[str, Any]:
    """The fields of a bench's record that say what one step does."""
    first = next(tensors_in(batch))
    if isinstance(batch, Generation):
        unit, length, each = "new tokens", first.shape[1], batch.following.shape[1] + 1
    elif first.dim() == 2 and not first.is_floating_point():
        unit, length, each = "tokens", first.shape[1], first.shape[1]
    else:
        unit, length, each = "images" if first.dim() == 4 else "samples", max(first.shape[1:], default=1), 1
    return {"unit": unit, "amount": len(first) * each, "batch_size": len(first), "length": length}
