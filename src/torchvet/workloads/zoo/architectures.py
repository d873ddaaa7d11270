"""The architectures, from configs with the real widths, head sizes, kernels and vocabularies, and few layers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from torchvet.extras import framework
from torchvet.workloads.zoo import plain_models

Batch = dict[str, Any]
Optimizer = Callable[[Iterable[Tensor]], torch.optim.Optimizer]
ADAMW = partial(torch.optim.AdamW, lr=1e-3, foreach=True)
FUSED_ADAMW = partial(torch.optim.AdamW, lr=1e-3, fused=True)
ADAM = partial(torch.optim.Adam, lr=1e-3, weight_decay=5e-4, foreach=False)
SGD = partial(torch.optim.SGD, lr=0.1, momentum=0.9, weight_decay=1e-4, nesterov=True, foreach=True)
RMSPROP = partial(torch.optim.RMSprop, lr=0.01, momentum=0.9, foreach=True)


def _library(name: str) -> Any:
    return framework(name, "zoo")


def _config(kind: str, **fields: Any) -> Any:
    return _library("transformers").AutoConfig.for_model(kind, **fields)


def own_loss(model: Any, batch: Batch) -> Any:
    output = model(**batch)
    return output if isinstance(output, Tensor) else output.loss


@dataclass(frozen=True)
class Architecture:
    build: Callable[[], nn.Module]
    # From a length, such as tokens or pixels, to a batch on the CPU.
    batch: Callable[[int], Batch]
    short: int
    # A real length, for the mode `long`.
    long: int | None = None
    optimizer: Optimizer = ADAMW
    loss: Callable[[Any, Batch], Tensor] = own_loss
    takes_images: bool = False
    # "decoder" also gets the modes that use a cache.
    generates: str = ""
    # Whether it routes tokens to experts.
    routes: bool = False
    autocasts: bool = True
    # Whether its length is the number of its samples.
    is_flat: bool = False


def hf(head: str, kind: str, **config: Any) -> Callable[[], nn.Module]:
    return lambda: getattr(_library("transformers"), f"AutoModelFor{head}").from_config(_config(kind, **config))


def text(vocabulary: int, length: int) -> Batch:
    """Long batches have one row. In short ones the second is padded."""
    tokens, mask = torch.randint(3, vocabulary, (2, length)), torch.ones(2, length, dtype=torch.int64)
    mask[1, -length // 4 :] = 0
    batch = {"input_ids": tokens, "attention_mask": mask, "labels": tokens.masked_fill(mask == 0, -100)}
    return {name: one[: 1 if length > 500 else 2].clone() for name, one in batch.items()}


def language_model(kind: str, vocabulary: int, long: int | None = None, **config: Any) -> Architecture:
    build = hf("CausalLM", kind, vocab_size=vocabulary, num_hidden_layers=1, tie_word_embeddings=True, **config)
    return Architecture(
        build, partial(text, vocabulary), 19, long, FUSED_ADAMW, generates="decoder", routes="moe" in kind
    )


def widths(hidden: int, heads: int, key_heads: int, inner: int) -> dict[str, Any]:
    return {
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "intermediate_size": inner,
    }


def images(side: int) -> Batch:
    return {"pixel_values": torch.randn(2, 3, side, side), "labels": torch.tensor([7, 912])}


def classifier(kind: str, short: int, long: int | None, optimizer: Optimizer, **config: Any) -> Architecture:
    build = hf("ImageClassification", kind, num_labels=1000, **config)
    return Architecture(build, images, short, long, optimizer, takes_images=True)


def with_lora() -> Any:
    peft = _library("peft")
    config = peft.LoraConfig(r=8, lora_dropout=0.05, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    return peft.get_peft_model(SHIPPED["llama"].build(), config)


def detector() -> Any:
    backbone = _config("resnet", depths=[1, 1, 1, 1], out_features=["stage2", "stage3", "stage4"])
    config = {"backbone_config": backbone, "encoder_layers": 1, "decoder_layers": 2, "num_labels": 91}
    return hf("ObjectDetection", "deformable_detr", **config, disable_custom_kernels=True)()


def boxes(side: int) -> Batch:
    labels = [{"class_labels": torch.tensor([3, 17, 60]), "boxes": 0.2 + torch.rand(3, 4) / 4} for _ in range(2)]
    return {"pixel_values": torch.randn(2, 3, side, side * 3 // 2), "labels": labels}


def diffusion_unet() -> Any:
    """Stable Diffusion 1.5, with two of its four levels."""
    return _library("diffusers").UNet2DConditionModel(
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        block_out_channels=(320, 640),
        layers_per_block=1,
        cross_attention_dim=768,
    )


def denoising_loss(model: Any, batch: Batch) -> Tensor:
    latents, scheduler = batch["latents"], _library("diffusers").DDPMScheduler()
    noise, steps = torch.randn_like(latents), torch.randint(1000, (len(latents),), device=latents.device)
    noisy = scheduler.add_noise(latents, noise, steps)
    if "prompt" in batch:
        return functional.mse_loss(model(noisy, steps, batch["prompt"]).sample, noise)
    return functional.mse_loss(model(noisy, steps, batch["labels"]).sample[:, :4], noise)


def vae() -> Any:
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 3, "up_block_types": ["UpDecoderBlock2D"] * 3}
    return _library("diffusers").AutoencoderKL(**blocks, block_out_channels=(128, 256, 512))


def vae_loss(model: Any, batch: Batch) -> Any:
    posterior = model.encode(batch["pixel_values"]).latent_dist
    decoded = model.decode(posterior.sample()).sample.clamp(-1, 1)
    return functional.l1_loss(decoded, batch["pixel_values"]) + 1e-6 * posterior.kl().mean()


def clicks(size: int) -> Batch:
    offsets, items = torch.arange(size) * 3, torch.randint(100_000, (3 * size,))
    return {"dense": torch.randn(size, 13), "items": items, "offsets": offsets, "clicks": torch.rand(size).round()}


def graph(nodes: int) -> Batch:
    edges = torch.randint(nodes, (2, 2 * nodes))
    return {"nodes": torch.randn(nodes, 128), "edges": edges, "labels": torch.randint(40, (nodes,))}


def volumes(side: int) -> Batch:
    return {"volume": torch.randn(2, 1, side, side, side), "labels": torch.randint(3, (2, side, side, side))}


ONE_LAYER = {"num_hidden_layers": 1}
ONE_EACH = {"encoder_layers": 1, "decoder_layers": 1}

SHIPPED: dict[str, Architecture] = {
    "gpt2": language_model("gpt2", 50_257, 1024),
    # SmolLM2-360M, Qwen2.5-0.5B, and Granite 3.0 with 400M active parameters.
    "llama": language_model("llama", 49_152, 1100, **widths(960, 15, 5, 2560)),
    "qwen2": language_model("qwen2", 151_936, **widths(896, 14, 2, 4864)),
    "moe": language_model(
        "granitemoe",
        49_155,
        **widths(1024, 16, 8, 512),
        num_local_experts=32,
        num_experts_per_tok=8,
        experts_implementation="eager",
    ),
    "lora": Architecture(with_lora, partial(text, 49_152), 19),
    "bert": Architecture(hf("MaskedLM", "bert", **ONE_LAYER), partial(text, 30_522), 19, 512),
    "t5": Architecture(
        hf("Seq2SeqLM", "t5", num_layers=1, num_decoder_layers=1, decoder_start_token_id=0),
        partial(text, 32_128),
        19,
        optimizer=lambda parameters: _library("transformers").Adafactor(parameters),
        generates="text",
    ),
    "vit": classifier("vit", 224, None, ADAMW, **ONE_LAYER),
    "resnet": classifier("resnet", 64, 224, SGD, depths=[1, 1, 1, 1]),
    "mobilenet": classifier("mobilenet_v2", 64, None, RMSPROP),
    "efficientnet": classifier(
        "efficientnet", 64, None, RMSPROP, width_coefficient=1.0, depth_coefficient=0.2, hidden_dim=1280
    ),
    "convnext": classifier("convnext", 64, 224, ADAMW, depths=[1, 1, 1, 1], drop_path_rate=0.1),
    "detr": Architecture(detector, boxes, 96, takes_images=True),
    "unet3d": Architecture(plain_models.UNet3D, volumes, 8, 32, SGD, takes_images=True),
    "diffusion": Architecture(
        diffusion_unet,
        lambda side: {"latents": torch.randn(2, 4, side, side), "prompt": torch.randn(2, 77, 768)},
        8,
        32,
        loss=denoising_loss,
        takes_images=True,
    ),
    "vae": Architecture(vae, images, 16, loss=vae_loss, takes_images=True),
    "whisper": Architecture(
        hf("SpeechSeq2Seq", "whisper", **ONE_EACH),
        lambda length: {"input_features": torch.randn(1, 80, 3000), "labels": torch.randint(50_000, (1, length))},
        19,
        448,
    ),
    "wav2vec2": Architecture(
        hf("CTC", "wav2vec2", **ONE_LAYER, layerdrop=0.0),
        lambda length: {"input_values": torch.randn(2, length), "labels": torch.randint(1, 32, (2, 5))},
        8000,
        80_000,
    ),
    "lstm": Architecture(
        plain_models.Forecaster,
        lambda length: {"past": torch.randn(4, length, 10), "future": torch.randn(4, 6)},
        12,
        168,
        ADAM,
    ),
    "nbeats": Architecture(
        plain_models.NBeats,
        lambda size: {"past": torch.randn(size, 96), "future": torch.randn(size, 24)},
        32,
        1024,
        is_flat=True,
    ),
    "dlrm": Architecture(
        plain_models.Recommender, clicks, 32, 2048, partial(torch.optim.Adagrad, foreach=True), is_flat=True
    ),
    "gat": Architecture(plain_models.GraphAttention, graph, 300, 89_250, ADAM, is_flat=True),
    "autoencoder": Architecture(
        plain_models.Autoencoder, lambda size: {"images": torch.rand(size, 3, 224, 224)}, 4, 8, ADAM, is_flat=True
    ),
}
