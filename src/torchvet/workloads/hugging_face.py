"""A model on Hugging Face, or in a folder, as a workload with made-up inputs. It needs transformers."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from torchvet.errors import TorchvetError
from torchvet.extras import framework
from torchvet.workloads.batches import tensors_in
from torchvet.workloads.generation import generating
from torchvet.workloads.workload import Workload

_TOKENS, _SAMPLES_OF_SOUND = 64, 16_000
_DECODERS = ("CausalLM", "LMHeadModel")


def load(name: str, size: int) -> Workload:
    """The batch has twice `size` samples. Code that comes with a model is never run."""
    transformers = framework("transformers", "transformers")
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    kinds = [getattr(transformers, one) for one in config.architectures or () if hasattr(transformers, one)]
    # Kernels from the Hub are code too, and serve only the devices that transformers knows.
    model = (
        (*kinds, transformers.AutoModel)[0].from_pretrained(name, trust_remote_code=False, use_kernels=False).float()
    )
    workload = Workload(model, [batch := _batch(model, 2 * size)], _loss, torch.optim.AdamW)
    return generating(workload, batch["input_ids"]) if _is_named(model, *_DECODERS) else workload


def _is_named(model: Any, *endings: str) -> bool:
    return type(model).__name__.endswith(endings)


def _batch(model: Any, rows: int) -> dict[str, Tensor]:
    config, main = model.config, model.main_input_name
    tokens = torch.randint(getattr(config, "vocab_size", 2), (rows, _TOKENS))
    if main == "input_ids":
        # The first row is padded, since a mask of only ones is dropped.
        mask = torch.ones_like(tokens)
        mask[0, -_TOKENS // 4 :] = 0
        batch = {main: tokens, "attention_mask": mask}
    elif main == "pixel_values":
        side = getattr(config, "image_size", 224)
        batch = {main: torch.randn(rows, getattr(config, "num_channels", 3), side, side)}
    elif main == "input_values":
        batch = {main: torch.randn(rows, _SAMPLES_OF_SOUND)}
    elif main == "input_features" and hasattr(config, "max_source_positions"):
        batch = {main: torch.randn(rows, config.num_mel_bins, 2 * config.max_source_positions)}
    else:
        raise TorchvetError(f"torchvet cannot make up its input {main}; give the job as FILE.py:FUNC")
    if config.is_encoder_decoder and hasattr(config, "vocab_size"):
        return batch | {"labels": tokens}
    if _is_named(model, *_DECODERS, "MaskedLM"):
        return batch | {"labels": tokens}
    if _is_named(model, "SequenceClassification", "ImageClassification"):
        return batch | {"labels": torch.randint(config.num_labels, (rows,))}
    return batch


def _loss(model: Any, batch: dict[str, Tensor]) -> Tensor:
    outputs = model(**batch)
    loss: Tensor | None = outputs.get("loss")
    return next(tensors_in(outputs)).square().mean() if loss is None else loss
