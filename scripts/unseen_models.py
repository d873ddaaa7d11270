"""Models that the cost model never saw, written by a model that had not seen it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW

import torchvet


def _cross_entropy(model: Any, batch: Any) -> Tensor:
    *inputs, labels = batch
    return F.cross_entropy(model(*inputs), labels)


def _binary_cross_entropy(model: Any, batch: Any) -> Tensor:
    *inputs, labels = batch
    return F.binary_cross_entropy_with_logits(model(*inputs), labels)


def _conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, groups: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)
    )


def _mlp(width: int, hidden: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))


def house_price_mlp() -> torchvet.Workload:
    model = nn.Sequential(
        nn.Linear(79, 256), nn.ReLU(), nn.Linear(256, 192), nn.ReLU(), nn.Linear(192, 64), nn.ReLU(), nn.Linear(64, 1)
    )

    def loss(model: Any, batch: Any) -> Tensor:
        features, prices = batch
        return F.huber_loss(model(features).squeeze(1), prices)

    batch = (torch.randn(256, 79), torch.randn(256))
    return torchvet.Workload(model, [batch], loss, partial(SGD, lr=1e-5))


class _ChurnNet(nn.Module):
    def __init__(self, cardinalities: list[int], numeric: int) -> None:
        super().__init__()
        widths = [min(24, (n + 1) // 2) for n in cardinalities]
        self.tables = nn.ModuleList(nn.Embedding(n, w) for n, w in zip(cardinalities, widths, strict=True))
        self.norm = nn.BatchNorm1d(numeric)
        layers: list[nn.Module] = []
        for inputs, outputs in [(sum(widths) + numeric, 200), (200, 100)]:
            layers += [nn.Linear(inputs, outputs), nn.ReLU(), nn.BatchNorm1d(outputs), nn.Dropout(0.2)]
        self.head = nn.Sequential(*layers, nn.Linear(100, 1))

    def forward(self, categories: Tensor, numbers: Tensor) -> Tensor:
        columns = [table(categories[:, i]) for i, table in enumerate(self.tables)]
        logits: Tensor = self.head(torch.cat([*columns, self.norm(numbers)], dim=1))
        return logits.squeeze(1)


def churn_embedding_mlp() -> torchvet.Workload:
    cardinalities = [3, 7, 12, 31, 52, 410, 1200]
    categories = torch.stack([torch.randint(n, (384,)) for n in cardinalities], dim=1)
    batch = (categories, torch.randn(384, 18), torch.randint(2, (384,)).float())
    return torchvet.Workload(_ChurnNet(cardinalities, 18), [batch], _binary_cross_entropy, partial(AdamW, lr=1e-5))


def traffic_sign_cnn() -> torchvet.Workload:
    layers: list[nn.Module] = []
    for inputs, outputs, kernel in [(3, 16, 5), (16, 32, 3), (32, 64, 3)]:
        layers += [nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2), nn.ReLU(), nn.MaxPool2d(2)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(1024, 128), nn.ReLU(), nn.Dropout(0.5), nn.Linear(128, 43))
    batch = (torch.randn(24, 3, 32, 32), torch.randint(43, (24,)))
    return torchvet.Workload(model, [batch], _cross_entropy, partial(SGD, lr=1e-5, momentum=0.9))


class _BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(_conv(inputs, outputs, 3, stride), nn.ReLU(inplace=True), _conv(outputs, outputs))
        self.shortcut = nn.Identity() if stride == 1 and inputs == outputs else _conv(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.body(x) + self.shortcut(x))


def cifar_resnet14() -> torchvet.Workload:
    blocks = [(16, 16, 1), (16, 16, 1), (16, 32, 2), (32, 32, 1), (32, 64, 2), (64, 64, 1)]
    model = nn.Sequential(
        _conv(3, 16),
        nn.ReLU(inplace=True),
        *(_BasicBlock(*block) for block in blocks),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 10),
    )
    batch = (torch.randn(8, 3, 32, 32), torch.randint(10, (8,)))
    optimizer = partial(SGD, lr=1e-5, momentum=0.9, nesterov=True, weight_decay=5e-4)
    return torchvet.Workload(model, [batch], _cross_entropy, optimizer)


class _InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int) -> None:
        super().__init__()
        wide = 4 * inputs
        self.expand = nn.Sequential(
            _conv(inputs, wide, 1), nn.Hardswish(), _conv(wide, wide, kernel, stride, wide), nn.Hardswish()
        )
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, inputs, 1), nn.ReLU(), nn.Conv2d(inputs, wide, 1), nn.Hardsigmoid()
        )
        self.project = _conv(wide, outputs, 1)
        self.residual = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        wide = self.expand(x)
        y: Tensor = self.project(wide * self.gate(wide))
        return x + y if self.residual else y


def plant_disease_mobilenet() -> torchvet.Workload:
    blocks = [(16, 24, 3, 2), (24, 24, 3, 1), (24, 40, 5, 2), (40, 40, 5, 1), (40, 64, 3, 2)]
    model = nn.Sequential(
        _conv(3, 16, 3, 2),
        nn.Hardswish(),
        *(_InvertedResidual(*block) for block in blocks),
        _conv(64, 256, 1),
        nn.Hardswish(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(256, 38),
    )
    batch = (torch.randn(6, 3, 64, 64), torch.randint(38, (6,)))
    return torchvet.Workload(model, [batch], _cross_entropy, partial(Adam, lr=1e-5))


class _UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList([self._stage(1, 12), self._stage(12, 24)])
        self.middle = self._stage(24, 48)
        self.upsample = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in (24, 12))
        self.up = nn.ModuleList(self._stage(2 * width, width) for width in (24, 12))
        self.head = nn.Conv2d(12, 1, 1)

    @staticmethod
    def _stage(inputs: int, outputs: int) -> nn.Sequential:
        layers: list[nn.Module] = []
        for width in (inputs, outputs):
            layers += [nn.Conv2d(width, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.SiLU()]
        return nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for stage in self.down:
            skips.append(stage(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.middle(x)
        for upsample, stage in zip(self.upsample, self.up, strict=True):
            x = stage(torch.cat([upsample(x), skips.pop()], dim=1))
        logits: Tensor = self.head(x)
        return logits


def nuclei_unet() -> torchvet.Workload:
    def loss(model: Any, batch: Any) -> Tensor:
        images, masks = batch
        logits = model(images)
        predicted = logits.sigmoid()
        dice: Tensor = (2 * (predicted * masks).sum() + 1) / (predicted.sum() + masks.sum() + 1)
        return F.binary_cross_entropy_with_logits(logits, masks) + 1 - dice

    batch = (torch.randn(3, 1, 64, 64), torch.randint(2, (3, 1, 64, 64)).float())
    return torchvet.Workload(_UNet(), [batch], loss, partial(Adam, lr=1e-5))


def keyword_waveform_cnn() -> torchvet.Workload:
    layers: list[nn.Module] = []
    for inputs, outputs, kernel, stride in [(1, 32, 80, 16), (32, 32, 3, 1), (32, 64, 3, 1), (64, 64, 3, 1)]:
        layers += [nn.Conv1d(inputs, outputs, kernel, stride), nn.BatchNorm1d(outputs), nn.ReLU(), nn.MaxPool1d(4)]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(64, 35))
    batch = (torch.randn(12, 1, 16000), torch.randint(35, (12,)))
    return torchvet.Workload(model, [batch], _cross_entropy, partial(Adam, lr=1e-5, weight_decay=1e-4))


class _TextEncoder(nn.Module):
    def __init__(self, vocabulary: int, length: int, width: int, classes: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width, padding_idx=0)
        self.positions = nn.Embedding(length, width)
        self.layers = nn.ModuleList(nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True) for _ in range(2))
        self.head = nn.Linear(width, classes)

    def forward(self, tokens: Tensor) -> Tensor:
        padding = tokens == 0
        x = self.tokens(tokens) + self.positions(torch.arange(tokens.shape[1], device=tokens.device))
        for layer in self.layers:
            x = layer(x, src_key_padding_mask=padding)
        keep = (~padding).unsqueeze(2).float()
        logits: Tensor = self.head((x * keep).sum(1) / keep.sum(1))
        return logits


def intent_text_encoder() -> torchvet.Workload:
    tokens = torch.randint(1, 6000, (16, 32)) * (torch.arange(32) < torch.randint(8, 33, (16, 1)))
    batch = (tokens, torch.randint(77, (16,)))
    return torchvet.Workload(_TextEncoder(6000, 32, 96, 77), [batch], _cross_entropy, partial(AdamW, lr=2e-5))


class _AttentionBlock(nn.Module):
    def __init__(self, width: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.heads = heads
        self.causal = causal
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), _mlp(width, 4 * width))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind(0)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        result: Tensor = x + self.mlp(x)
        return result


class _Decoder(nn.Module):
    def __init__(self, vocabulary: int, length: int, width: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Parameter(0.02 * torch.randn(length, width))
        self.blocks = nn.Sequential(*(_AttentionBlock(width, 4, causal=True) for _ in range(3)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary, bias=False))

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.head(self.blocks(self.tokens(tokens) + self.positions))
        return logits


def character_decoder() -> torchvet.Workload:
    def loss(model: Any, batch: Any) -> Tensor:
        return F.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())

    optimizer = partial(AdamW, lr=1e-5, betas=(0.9, 0.95), weight_decay=0.1)
    return torchvet.Workload(_Decoder(96, 112, 128), [torch.randint(96, (3, 113))], loss, optimizer)


class _VisionTransformer(nn.Module):
    def __init__(self, side: int, patch: int, width: int, classes: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, patch, patch)
        self.summary = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn((side // patch) ** 2 + 1, width))
        self.blocks = nn.Sequential(*(_AttentionBlock(width, 4, causal=False) for _ in range(4)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, classes))

    def forward(self, images: Tensor) -> Tensor:
        x = self.patches(images).flatten(2).transpose(1, 2)
        x = torch.cat([self.summary.expand(x.shape[0], -1, -1), x], dim=1) + self.positions
        logits: Tensor = self.head(self.blocks(x)[:, 0])
        return logits


def land_cover_vit() -> torchvet.Workload:
    def loss(model: Any, batch: Any) -> Tensor:
        images, labels = batch
        return F.cross_entropy(model(images), labels, label_smoothing=0.1)

    batch = (torch.randn(12, 3, 64, 64), torch.randint(10, (12,)))
    optimizer = partial(AdamW, lr=1e-5, weight_decay=0.05)
    return torchvet.Workload(_VisionTransformer(64, 8, 64, 10), [batch], loss, optimizer)


class _MixerBlock(nn.Module):
    def __init__(self, patches: int, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.across_patches = _mlp(patches, width)
        self.across_channels = nn.Sequential(nn.LayerNorm(width), _mlp(width, 3 * width))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.across_patches(self.norm(x).transpose(1, 2)).transpose(1, 2)
        result: Tensor = x + self.across_channels(x)
        return result


class _Mixer(nn.Module):
    def __init__(self, side: int, patch: int, width: int, classes: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(1, width, patch, patch)
        self.blocks = nn.Sequential(*(_MixerBlock((side // patch) ** 2, width) for _ in range(3)), nn.LayerNorm(width))
        self.head = nn.Linear(width, classes)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.blocks(self.patches(images).flatten(2).transpose(1, 2)).mean(1))
        return logits


def fashion_mixer() -> torchvet.Workload:
    batch = (torch.randn(8, 1, 28, 28), torch.randint(10, (8,)))
    return torchvet.Workload(_Mixer(28, 4, 56, 10), [batch], _cross_entropy, partial(SGD, lr=1e-5, momentum=0.9))


class _VAE(nn.Module):
    def __init__(self, pixels: int, hidden: int, latent: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(pixels, hidden), nn.ELU(), nn.Linear(hidden, 2 * latent))
        self.decoder = nn.Sequential(nn.Linear(latent, hidden), nn.ELU(), nn.Linear(hidden, pixels))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mean, log_variance = self.encoder(x).chunk(2, dim=1)
        return self.decoder(mean + torch.randn_like(mean) * (0.5 * log_variance).exp()), mean, log_variance


def digit_vae() -> torchvet.Workload:
    def loss(model: Any, batch: Any) -> Tensor:
        logits, mean, log_variance = model(batch)
        divergence: Tensor = 0.5 * (mean.square() + log_variance.exp() - 1 - log_variance).sum(1).mean()
        return F.binary_cross_entropy_with_logits(logits, batch, reduction="none").sum(1).mean() + divergence

    return torchvet.Workload(_VAE(784, 360, 24), [torch.rand(100, 784)], loss, partial(Adam, lr=1e-5))


class _NeuralMF(nn.Module):
    def __init__(self, users: int, items: int) -> None:
        super().__init__()
        self.user_factors = nn.Embedding(users, 32)
        self.item_factors = nn.Embedding(items, 32)
        self.user_features = nn.Embedding(users, 64)
        self.item_features = nn.Embedding(items, 64)
        self.tower = nn.Sequential(nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU())
        self.head = nn.Linear(64, 1)

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        product = self.user_factors(users) * self.item_factors(items)
        deep = self.tower(torch.cat([self.user_features(users), self.item_features(items)], dim=1))
        logits: Tensor = self.head(torch.cat([product, deep], dim=1))
        return logits.squeeze(1)


def movie_recommender() -> torchvet.Workload:
    batch = (torch.randint(6040, (1024,)), torch.randint(3706, (1024,)), torch.randint(2, (1024,)).float())
    return torchvet.Workload(_NeuralMF(6040, 3706), [batch], _binary_cross_entropy, partial(Adam, lr=1e-5))


class _DilatedForecaster(nn.Module):
    def __init__(self, features: int, width: int, horizon: int, quantiles: int) -> None:
        super().__init__()
        self.quantiles = quantiles
        self.stem = nn.Conv1d(features, width, 1)
        self.layers = nn.ModuleList(
            nn.Sequential(nn.ConstantPad1d((2 * d, 0), 0.0), nn.Conv1d(width, 2 * width, 3, dilation=d), nn.GLU(1))
            for d in (1, 2, 4, 8, 16, 32)
        )
        self.head = nn.Linear(width, horizon * quantiles)

    def forward(self, history: Tensor) -> Tensor:
        x = self.stem(history.transpose(1, 2))
        for layer in self.layers:
            x = x + layer(x)
        forecast: Tensor = self.head(x[:, :, -1])
        return forecast.view(history.shape[0], -1, self.quantiles)


def electricity_forecaster() -> torchvet.Workload:
    def loss(model: Any, batch: Any) -> Tensor:
        history, future = batch
        levels = torch.linspace(0.1, 0.9, 3, device=history.device)
        error = future.unsqueeze(2) - model(history)
        return torch.maximum(levels * error, (levels - 1) * error).mean()

    batch = (torch.randn(16, 120, 7), torch.randn(16, 24))
    return torchvet.Workload(_DilatedForecaster(7, 24, 24, 3), [batch], loss, partial(AdamW, lr=1e-5))


def machine_sound_autoencoder() -> torchvet.Workload:
    layers: list[nn.Module] = []
    for inputs, outputs in [(320, 128), (128, 128), (128, 8), (8, 128), (128, 128)]:
        layers += [nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.LeakyReLU(0.1)]

    def loss(model: Any, batch: Any) -> Tensor:
        return F.mse_loss(model(batch + 0.1 * torch.randn_like(batch)), batch)

    model = nn.Sequential(*layers, nn.Linear(128, 320))
    return torchvet.Workload(model, [torch.randn(128, 320)], loss, partial(SGD, lr=1e-5))


JOBS: dict[str, Callable[[], torchvet.Workload]] = {
    job.__name__: job
    for job in (
        house_price_mlp,
        churn_embedding_mlp,
        traffic_sign_cnn,
        cifar_resnet14,
        plant_disease_mobilenet,
        nuclei_unet,
        keyword_waveform_cnn,
        intent_text_encoder,
        character_decoder,
        land_cover_vit,
        fashion_mixer,
        digit_vae,
        movie_recommender,
        electricity_forecaster,
        machine_sound_autoencoder,
    )
}
