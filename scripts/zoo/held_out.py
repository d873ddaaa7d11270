"""Architectures that are never shipped. The mutants take their conditions from these."""

from __future__ import annotations

from functools import partial

import diffusers
import torch
from torch import Tensor, nn
from torch.nn import functional

from torchvet.workloads.zoo.architectures import (
    ADAM,
    ADAMW,
    ONE_EACH,
    ONE_LAYER,
    SGD,
    Architecture,
    classifier,
    denoising_loss,
    hf,
    images,
    language_model,
    text,
)


class Gan(nn.Module):
    """DCGAN."""

    def __init__(self) -> None:
        super().__init__()
        self.generator = nn.Sequential(
            *(nn.ConvTranspose2d(100, 256, 4, bias=False), nn.BatchNorm2d(256), nn.ReLU(True)),
            *(nn.ConvTranspose2d(256, 128, 4, 2, 1), nn.ReLU(True), nn.ConvTranspose2d(128, 3, 4, 2, 1), nn.Tanh()),
        )
        layers = nn.Conv2d(3, 64, 4, 2, 1), nn.LeakyReLU(0.2, True), nn.utils.spectral_norm(nn.Conv2d(64, 1, 8))
        self.critic = nn.Sequential(*layers)

    def forward(self, noise: Tensor) -> Tensor:
        return functional.softplus(-self.critic(self.generator(noise))).mean()


class Upscaler(nn.Module):
    """As SRResNet."""

    def __init__(self) -> None:
        super().__init__()
        layers = nn.ReflectionPad2d(4), nn.Conv2d(3, 64, 9), nn.PReLU(), nn.Conv2d(64, 12, 3, padding=1)
        self.layers = nn.Sequential(*layers, nn.PixelShuffle(2))

    def forward(self, images: Tensor) -> Tensor:
        return functional.smooth_l1_loss(self.layers(images), functional.interpolate(images, None, 2, "bicubic"))


HELD_OUT: dict[str, Architecture] = {
    "bloom": language_model("bloom", 250_880, hidden_size=256, n_head=4),
    "pythia": language_model("gpt_neox", 50_304, 600, hidden_size=512, num_attention_heads=8, intermediate_size=2048),
    "deberta": Architecture(
        hf("MaskedLM", "deberta", **ONE_LAYER, relative_attention=True, pos_att_type=["c2p", "p2c"]),
        partial(text, 50_265),
        27,
        autocasts=False,  # its mask overflows there
    ),
    "bart": Architecture(hf("Seq2SeqLM", "bart", **ONE_EACH), partial(text, 50_265), 27, generates="text"),
    "swin": classifier("swin", 224, None, ADAMW, depths=[2, 1, 1, 1]),
    "regnet": classifier("regnet", 96, 224, SGD, depths=[1, 1, 1, 1]),
    "mobilevit": classifier("mobilevit", 96, None, ADAMW),
    "segformer": Architecture(
        hf("SemanticSegmentation", "segformer", depths=[1, 1, 1, 1], num_labels=150),
        lambda side: images(side) | {"labels": torch.randint(150, (2, side, side))},
        96,
        takes_images=True,
    ),
    "dit": Architecture(
        lambda: diffusers.DiTTransformer2DModel(num_layers=1, out_channels=8),
        lambda side: {"latents": torch.randn(2, 4, side, side), "labels": torch.tensor([7, 912])},
        32,
        loss=denoising_loss,
    ),
    "dcgan": Architecture(Gan, lambda size: {"noise": torch.randn(size, 100, 1, 1)}, 16, None, ADAM),
    "srresnet": Architecture(
        Upscaler, lambda side: {"images": torch.rand(4, 3, side, side)}, 24, 96, ADAM, takes_images=True
    ),
}
