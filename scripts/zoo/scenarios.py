"""The ways in which people run a model. They run on the simulated device, which has CUDA's autocast and kernels."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from torchvet.workloads.zoo.architectures import Architecture, Batch

# What runs inside one is recorded.
Recording = Callable[[], AbstractContextManager[object]]
_PLAIN = ("float32", "float16", "bfloat16")
_CACHE_LENGTHS = {"decoding": 19, "long_decoding": 1000}
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def scenarios(architecture: Architecture) -> Iterator[tuple[str, str]]:
    """Each mode, with its precisions. Every model meets both half dtypes, pure and under autocast."""
    modes = {
        "inference": ("float32", "float16", "autocast_bfloat16"),
        "training": ("float32", "bfloat16", "autocast_float16"),
        "channels_last": ("float32", "autocast_float16") * architecture.takes_images,
        "long_inference": ("float16",) * bool(architecture.long),
        "long_training": ("float32",) * bool(architecture.long),
        **dict.fromkeys(("prefill", *_CACHE_LENGTHS), _PLAIN * (architecture.generates == "decoder")),
        "sampling": _PLAIN * bool(architecture.generates),
    }
    pairs = ((mode, precision) for mode, precisions in modes.items() for precision in precisions)
    return (pair for pair in pairs if architecture.autocasts or "autocast" not in pair[1])


def run(
    architecture: Architecture, built: Any, mode: str, precision: str, device: torch.device, recording: Recording
) -> None:
    """`built` is the model on the CPU, and is left as it is."""
    torch.manual_seed(0)
    is_autocast, reduced = precision.startswith("autocast"), getattr(torch, precision.removeprefix("autocast_"))
    autocast = torch.autocast(device.type, reduced if is_autocast else None, enabled=is_autocast)
    dtype = torch.float32 if is_autocast else reduced

    def moved(tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor.to(device)
        layout = _CHANNELS_LAST.get(tensor.dim()) if mode == "channels_last" else None
        return tensor.to(device, dtype, memory_format=layout or torch.preserve_format)

    model = copy.deepcopy(built)._apply(moved).eval()
    length = _CACHE_LENGTHS.get(mode) or (mode.startswith("long") and architecture.long) or architecture.short
    batch = tree_map_only(Tensor, moved, architecture.batch(length))
    if mode.endswith("training") or mode == "channels_last":
        _train(architecture, model.train(), batch, autocast, recording, updates=mode != "long_training")
    elif mode.endswith("inference"):
        with torch.no_grad(), autocast, recording():
            architecture.loss(model, batch)
    else:
        _generate(model, batch, mode, recording)


def _train(
    architecture: Architecture, model: Any, batch: Batch, autocast: Any, recording: Recording, *, updates: bool
) -> None:
    with autocast, recording():
        loss = architecture.loss(model, batch)
    parameters = [one for one in model.parameters() if one.requires_grad]
    optimizer = architecture.optimizer(parameters)
    scaler = torch.amp.GradScaler(loss.device.type, 16.0, enabled=autocast._enabled)
    with recording():
        scaled = scaler.scale(loss)
    scaled.backward()
    if updates:
        # The first step only makes the state. It must not spoil the weights.
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        with recording():
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            scaler.step(optimizer)
            scaler.update()


@torch.no_grad()
def _generate(model: Any, batch: Batch, mode: str, recording: Recording) -> None:
    tokens, mask = batch["input_ids"], batch["attention_mask"].flip(1)  # a prompt is padded on the left
    prompt = {"input_ids": tokens, "attention_mask": mask}
    if mode == "prefill":
        with recording():
            model(**prompt, use_cache=True, logits_to_keep=1).logits.argmax(-1)
    elif mode == "sampling":
        options = {"max_new_tokens": 2, "pad_token_id": 0, "eos_token_id": 2}
        with recording():
            model.generate(**prompt, **options, do_sample=True, temperature=0.7, top_p=0.9, repetition_penalty=1.1)
            model.generate(**prompt, **options, num_beams=2)
    else:
        cache = model(tokens[:, :-1], attention_mask=mask[:, :-1], use_cache=True, logits_to_keep=1).past_key_values
        with recording():
            model(tokens[:, -1:], attention_mask=mask, past_key_values=cache).logits.argmax(-1)
