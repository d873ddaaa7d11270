"""Twenty training jobs that were written without knowledge of the checks."""

# mypy: disable-error-code="arg-type, index, misc, no-any-return, operator, union-attr"

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn, optim

from torchvet import Workload

Batch = tuple[Tensor, ...]


def speech_separation() -> Workload:
    """Two-speaker separation by learned masks with a permutation-invariant SI-SNR loss."""

    class Net(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.encoder, self.decoder = nn.Conv1d(1, 64, 16, 8, bias=False), nn.ConvTranspose1d(64, 1, 16, 8)
            self.masker = nn.Sequential(nn.GroupNorm(1, 64, eps=1e-8))
            for d in (1, 2, 4):
                self.masker.extend([nn.Conv1d(64, 64, 3, 1, d, d, groups=64), nn.PReLU(), nn.Conv1d(64, 64, 1)])
            self.masker.extend([nn.Conv1d(64, 128, 1), nn.Sigmoid()])

        def forward(self, mixture: Tensor) -> Tensor:
            code = F.relu(self.encoder(mixture))
            return torch.cat([self.decoder(code * mask) for mask in self.masker(code).chunk(2, dim=1)], dim=1)

    def si_snr(out: Tensor, clean: Tensor) -> Tensor:
        out, clean = out - out.mean(-1, keepdim=True), clean - clean.mean(-1, keepdim=True)
        part = (out * clean).sum(-1, keepdim=True) * clean / (clean.pow(2).sum(-1, keepdim=True) + 1e-8)
        return 20 * torch.log10(part.norm(dim=-1) / ((out - part).norm(dim=-1) + 1e-8) + 1e-8).mean(1)

    def loss(model: nn.Module, batch: Tensor) -> Tensor:
        out = model(batch.sum(1, keepdim=True))
        return -torch.maximum(si_snr(out, batch), si_snr(out.flip(1), batch)).mean()

    return Workload(Net(), [torch.randn(3, 2, 4000) * 0.1], loss, lambda p: optim.Adam(p, lr=1e-3))


def tiny_radiance_field() -> Workload:
    """A small radiance field rendered by alpha compositing along jittered ray samples."""
    model = nn.Sequential(nn.Linear(27, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 4))
    nn.init.constant_(model[-1].bias, 0.1)

    def loss(model: nn.Module, batch: Batch) -> Tensor:
        origin, direction, color = batch
        depth = torch.linspace(2, 6, 48, device=origin.device) + torch.rand(len(origin), 48, device=origin.device) / 12
        points = (origin[:, None] + direction[:, None] * depth[..., None]).reshape(-1, 3)
        encoded = torch.cat([points] + [f(2.0**i * points) for i in range(4) for f in (torch.sin, torch.cos)], dim=-1)
        raw = model(encoded).view(-1, 48, 4)
        gaps = torch.cat([depth[:, 1:] - depth[:, :-1], torch.full_like(depth[:, :1], 1e10)], dim=-1)
        alpha = 1 - torch.exp(-F.relu(raw[..., 3]) * gaps)
        light = torch.cumprod(torch.cat([torch.ones_like(alpha[:, :1]), 1 - alpha + 1e-10], dim=-1), dim=-1)[:, :-1]
        return F.mse_loss(((alpha * light)[..., None] * raw[..., :3].sigmoid()).sum(-2), color)

    batch = (torch.randn(2048, 3), F.normalize(torch.randn(2048, 3), dim=-1), torch.rand(2048, 3))
    return Workload(model, [batch], loss, lambda p: optim.Adam(p, lr=5e-3))


def distilled_vision_transformer() -> Workload:
    """A tiny vision transformer that learns from labels and from stored teacher logits."""

    class Net(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.patch = nn.Conv2d(3, 96, 4, 4)
            self.token = nn.Parameter(torch.zeros(1, 1, 96))
            self.position = nn.Parameter(torch.randn(1, 65, 96) * 0.02)
            layer = nn.TransformerEncoderLayer(96, 3, 192, 0.1, "gelu", batch_first=True, norm_first=True)
            self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(96), enable_nested_tensor=False)
            self.head = nn.Linear(96, 100)

        def forward(self, x: Tensor) -> Tensor:
            x = self.patch(x).flatten(2).transpose(1, 2)
            x = torch.cat([self.token.expand(x.size(0), -1, -1), x], dim=1) + self.position
            return self.head(self.encoder(x)[:, 0])

    def loss(model: nn.Module, batch: Batch) -> Tensor:
        x, y, teacher = batch
        logits = model(x)
        soft = F.kl_div(F.log_softmax(logits / 4, dim=1), F.softmax(teacher / 4, dim=1), reduction="batchmean")
        return 0.5 * F.cross_entropy(logits, y) + 0.5 * 16 * soft

    batch = (torch.randn(16, 3, 32, 32), torch.randint(100, (16,)), torch.randn(16, 100) * 3)
    return Workload(Net(), [batch], loss, lambda p: optim.AdamW(p, lr=5e-4, weight_decay=0.05))


def rating_factorization() -> Workload:
    """Biased matrix factorization fitted to all movie ratings at once."""

    class Net(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.users, self.items = nn.Embedding(943, 20), nn.Embedding(1682, 20)
            self.user_bias, self.item_bias = nn.Parameter(torch.zeros(943)), nn.Parameter(torch.zeros(1682))
            nn.init.normal_(self.users.weight, std=0.1)
            nn.init.normal_(self.items.weight, std=0.1)

        def forward(self, user: Tensor, item: Tensor) -> Tensor:
            return (self.users(user) * self.items(item)).sum(1) + self.user_bias[user] + self.item_bias[item] + 3.5

    def loss(model: nn.Module, batch: Batch) -> Tensor:
        user, item, rating = batch
        return F.mse_loss(model(user, item), rating) + 1e-3 * (model.users.weight.norm() + model.items.weight.norm())

    batch = (torch.randint(943, (80_000,)), torch.randint(1682, (80_000,)), torch.randint(1, 6, (80_000,)).float())
    return Workload(Net(), [batch], loss, lambda p: optim.Adam(p, lr=1e-2))


def coupling_flow() -> Workload:
    """Density estimation with affine couplings and learned invertible mixing matrices."""

    class Step(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.mix = nn.Parameter(torch.linalg.qr(torch.randn(8, 8))[0].contiguous())
            self.net = nn.Sequential(
                nn.Linear(4, 96), nn.LeakyReLU(), nn.Linear(96, 96), nn.LeakyReLU(), nn.Linear(96, 8)
            )

        def forward(self, x: Tensor) -> Batch:
            kept, moved = (x @ self.mix).chunk(2, dim=1)
            scale, shift = self.net(kept).chunk(2, dim=1)
            scale = torch.tanh(scale)
            return torch.cat([kept, moved * scale.exp() + shift], dim=1), scale.sum(1) + torch.slogdet(self.mix)[1]

    def loss(model: nn.ModuleList, batch: Tensor) -> Tensor:
        z, total = batch, 0
        for step in model:
            z, log_det = step(z)
            total = total + log_det
        return (0.5 * (z**2 + math.log(2 * math.pi)).sum(1) - total).mean()

    model = nn.ModuleList(Step() for _ in range(5))
    return Workload(model, [torch.randn(512, 8)], loss, lambda p: optim.Adamax(p, lr=1e-3))


def land_cover_pixels() -> Workload:
    """Classification of every pixel of a multispectral tile, with class weights and unlabelled pixels."""
    model = nn.Sequential(
        nn.Linear(13, 32), nn.BatchNorm1d(32), nn.LeakyReLU(), nn.Linear(32, 32), nn.LeakyReLU(), nn.Linear(32, 7)
    )
    model.register_buffer("class_weight", torch.tensor([0.5, 1.0, 1.0, 2.0, 3.0, 1.5, 0.8]))

    def loss(model: nn.Module, batch: Batch) -> Tensor:
        tile, labels = batch
        pixels = tile.permute(1, 2, 0).reshape(-1, tile.size(0))
        return F.cross_entropy(model(pixels), labels.view(-1), weight=model.class_weight, ignore_index=-1)

    batch = (torch.rand(13, 300, 300), torch.randint(-1, 7, (300, 300)))
    return Workload(model, [batch], loss, lambda p: optim.SGD(p, lr=0.05, momentum=0.9))


def cox_survival() -> Workload:
    """A self-normalizing risk network trained on the Cox partial likelihood."""
    model = nn.Sequential(
        nn.Linear(80, 64), nn.SELU(), nn.AlphaDropout(0.1), nn.Linear(64, 32), nn.SELU(), nn.Linear(32, 1, bias=False)
    )

    def loss(model: nn.Module, batch: Batch) -> Tensor:
        x, duration, event = batch
        order = torch.argsort(duration, descending=True)
        risk, event = model(x).view(-1)[order], event[order]
        likelihood = ((risk - torch.logcumsumexp(risk, dim=0)) * event).sum() / event.sum()
        return -likelihood + 1e-4 * sum(p.abs().sum() for p in model.parameters())

    batch = (torch.randn(300, 80), torch.rand(300) * 120, (torch.rand(300) < 0.6).float())
    return Workload(model, [batch], loss, lambda p: optim.SGD(p, lr=1e-2, momentum=0.9, nesterov=True))


def store_sales_embeddings() -> Workload:
    """Sales regression with one embedding per categorical column and a bounded output."""
    sizes = [1115, 7, 31, 12, 4]

    class Net(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embeds = nn.ModuleList(nn.Embedding(n, min(50, (n + 1) // 2)) for n in sizes)
            self.norm = nn.BatchNorm1d(13)
            width = sum(e.embedding_dim for e in self.embeds) + 13
            self.mlp = nn.Sequential(
                nn.Linear(width, 200), nn.Mish(), nn.Dropout(0.1), nn.Linear(200, 100), nn.Mish(), nn.Linear(100, 1)
            )

        def forward(self, cats: Tensor, conts: Tensor) -> Tensor:
            x = torch.cat([e(cats[:, i]) for i, e in enumerate(self.embeds)] + [self.norm(conts)], dim=1)
            return torch.sigmoid(self.mlp(x)).flatten() * 12

    def loss(model: nn.Module, batch: dict[str, Tensor]) -> Tensor:
        return torch.sqrt(F.mse_loss(model(batch["cats"], batch["conts"]), torch.log1p(batch["sales"])))

    cats = torch.stack([torch.randint(n, (256,)) for n in sizes], dim=1)
    batch = {"cats": cats, "conts": torch.randn(256, 13), "sales": torch.rand(256) * 9000}
    return Workload(Net(), [batch], loss, lambda p: optim.AdamW(p, lr=3e-3, betas=(0.9, 0.99)))


def sine_image_fit() -> Workload:
    """A coordinate network with sine activations fitted to all pixels of a photo."""

    class Sine(nn.Linear):
        def forward(self, x: Tensor) -> Tensor:
            return torch.sin(30 * super().forward(x))

    def loss(model: nn.Module, batch: Batch) -> Tensor:
        coordinates, pixels = batch
        return ((model(coordinates) - pixels) ** 2).mean()

    model = nn.Sequential(Sine(2, 28), Sine(28, 28), Sine(28, 28), nn.Linear(28, 3))
    for i, layer in enumerate(model):
        bound = 1 / 2 if i == 0 else math.sqrt(6 / 28) / 30
        nn.init.uniform_(layer.weight, -bound, bound)
    grid = torch.stack(torch.meshgrid(torch.linspace(-1, 1, 240), torch.linspace(-1, 1, 320), indexing="ij"), dim=-1)
    batch = (grid.view(1, -1, 2), torch.rand(1, 240 * 320, 3) * 2 - 1)
    return Workload(model, [batch], loss, lambda p: optim.Adam(p, lr=1e-4))


def gated_waveform_model() -> Workload:
    """Next-sample prediction of quantized audio with gated, dilated causal convolutions."""

    class Net(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embed = nn.Embedding(256, 32)
            self.dilated = nn.ModuleList(nn.Conv1d(32, 64, 2, dilation=2**i) for i in range(6))
            self.mix = nn.ModuleList(nn.utils.parametrizations.weight_norm(nn.Conv1d(32, 32, 1)) for _ in range(6))
            self.head = nn.Sequential(nn.ReLU(), nn.Conv1d(32, 64, 1), nn.ReLU(), nn.Conv1d(64, 256, 1))

        def forward(self, samples: Tensor) -> Tensor:
            x, skips = self.embed(samples).transpose(1, 2), 0
            for dilated, mix in zip(self.dilated, self.mix, strict=False):
                signal, gate = dilated(F.pad(x, (dilated.dilation[0], 0))).chunk(2, dim=1)
                h = mix(torch.tanh(signal) * torch.sigmoid(gate))
                x, skips = x + h, skips + h
            return self.head(skips)

    def loss(model: nn.Module, batch: Tensor) -> Tensor:
        return F.cross_entropy(model(batch[:, :-1]), batch[:, 1:])

    return Workload(Net(), [torch.randint(256, (2, 2001))], loss, lambda p: optim.Adam(p, lr=1e-3))


def molecule_message_passing() -> Workload:
    """Molecular property regression with distance filters and mean pooling per molecule."""

    class Net(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.atoms, self.head = nn.Embedding(10, 64), nn.Linear(64, 1)
            self.register_buffer("centers", torch.linspace(0, 5, 25))
            self.filter = nn.Sequential(nn.Linear(25, 64), nn.Softplus(), nn.Linear(64, 64))
            self.updates = nn.ModuleList(
                nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64), nn.SiLU()) for _ in range(3)
            )

        def forward(self, atoms: Tensor, positions: Tensor, edges: Tensor, molecule: Tensor) -> Tensor:
            x, (source, target) = self.atoms(atoms), edges
            distance = torch.linalg.norm(positions[source] - positions[target], dim=1, keepdim=True)
            filters = self.filter(torch.exp(-10 * (distance - self.centers) ** 2))
            for update in self.updates:
                messages = x.index_select(0, source) * filters
                x = x + update(torch.zeros_like(x).scatter_add(0, target[:, None].expand_as(messages), messages))
            out = x.new_zeros(int(molecule.max()) + 1)
            return out.scatter_reduce(0, molecule, self.head(x).view(-1), "mean", include_self=False)

    def loss(model: nn.Module, batch: Batch) -> Tensor:
        return F.l1_loss(model(*batch[:4]), batch[4])

    edges = (torch.randint(18, (2, 32, 120)) + 18 * torch.arange(32)[:, None]).flatten(1)
    batch = (torch.randint(10, (576,)), torch.randn(576, 3), edges, torch.arange(576) // 18, torch.randn(32))
    return Workload(Net(), [batch], loss, lambda p: optim.Adam(p, lr=5e-4, amsgrad=True))


def hinge_gan_critic() -> Workload:
    """The discriminator step of a GAN with spectral normalization and a hinge loss."""
    generator = nn.Sequential(nn.ConvTranspose2d(100, 64, 4, bias=False))
    for n_in, n_out in [(64, 32), (32, 16), (16, 3)]:
        generator.extend([nn.BatchNorm2d(n_in), nn.ReLU(True), nn.ConvTranspose2d(n_in, n_out, 4, 2, 1, bias=False)])
    generator.append(nn.Tanh())
    critic = nn.Sequential()
    for n_in, n_out in [(3, 16), (16, 32), (32, 64)]:
        critic.extend([nn.utils.spectral_norm(nn.Conv2d(n_in, n_out, 4, 2, 1)), nn.LeakyReLU(0.2, inplace=True)])
    critic.append(nn.utils.spectral_norm(nn.Conv2d(64, 1, 4)))

    def loss(model: nn.ModuleDict, batch: Tensor) -> Tensor:
        fake = model["generator"](torch.randn(batch.size(0), 100, 1, 1, device=batch.device)).detach()
        return F.relu(1 - model["critic"](batch)).mean() + F.relu(1 + model["critic"](fake)).mean()

    model = nn.ModuleDict({"generator": generator.requires_grad_(False), "critic": critic})
    return Workload(model, [torch.rand(32, 3, 32, 32) * 2 - 1], loss, lambda p: optim.Adam(p, 2e-4, (0.5, 0.999)))


def load_quantile_forecaster() -> Workload:
    """Electric load quantiles from linear maps of trend and season, with a pinball loss."""

    class Net(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.trend, self.season = nn.Linear(336, 96 * 3), nn.Linear(336, 96 * 3)
            self.register_buffer("quantiles", torch.tensor([0.1, 0.5, 0.9]))

        def forward(self, x: Tensor) -> Tensor:
            x = x.permute(0, 2, 1)
            mean, std = x.mean(-1, keepdim=True), torch.sqrt(x.var(-1, keepdim=True, unbiased=False) + 1e-5)
            x = (x - mean) / std
            trend = F.avg_pool1d(F.pad(x, (12, 12), mode="replicate"), 25, stride=1)
            out = (self.trend(trend) + self.season(x - trend)) * std + mean
            return out.unflatten(-1, (96, 3)).transpose(1, 2)

    def loss(model: nn.Module, batch: Batch) -> Tensor:
        error = batch[1].unsqueeze(-1) - model(batch[0])
        return torch.max(model.quantiles * error, (model.quantiles - 1) * error).mean()

    series = torch.randn(32, 432, 7).cumsum(1) * 0.1
    batch = (series[:, :336].clone(), series[:, 336:].clone())
    return Workload(Net(), [batch], loss, lambda p: optim.RAdam(p, lr=1e-3))


def mobile_leaf_classifier() -> Workload:
    """Plant disease classification with inverted residuals and squeeze-and-excitation."""

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.expand = nn.Sequential(nn.Conv2d(16, 64, 1, bias=False), nn.BatchNorm2d(64), nn.ReLU6())
            self.depthwise = nn.Sequential(nn.Conv2d(64, 64, 5, 1, 2, groups=64), nn.BatchNorm2d(64), nn.Hardswish())
            self.gate = nn.Sequential(nn.Conv2d(64, 16, 1), nn.ReLU(), nn.Conv2d(16, 64, 1), nn.Hardsigmoid())
            self.project = nn.Sequential(nn.Conv2d(64, 16, 1, bias=False), nn.BatchNorm2d(16))

        def forward(self, x: Tensor) -> Tensor:
            h = self.depthwise(self.expand(x))
            return x + self.project(h * self.gate(h.mean((2, 3), keepdim=True)))

    def loss(model: nn.Module, batch: Batch) -> Tensor:
        ce = F.cross_entropy(model(batch[0]), batch[1], reduction="none")
        return ((1 - torch.exp(-ce)) ** 2 * ce).mean()

    model = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.Hardswish(), nn.MaxPool2d(3, 2, 1), Block(), Block())
    model.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(16, 38)])
    batch = (torch.randn(12, 3, 96, 96), torch.randint(38, (12,)))
    return Workload(model, [batch], loss, lambda p: optim.RMSprop(p, lr=1e-3, alpha=0.9, momentum=0.9, eps=1e-3))


def poisson_equation_solver() -> Workload:
    """A physics-informed network for the Poisson equation, with finite differences on a dense grid."""
    model = nn.Sequential(nn.Linear(2, 20), nn.Tanh(), nn.Linear(20, 20), nn.Tanh(), nn.Linear(20, 1))

    def loss(model: nn.Module, batch: Tensor) -> Tensor:
        x, y = batch.unbind(-1)
        u = model(batch.view(-1, 2)).view_as(x) * x * (1 - x) * y * (1 - y)
        h = 1 / (u.size(0) - 1)
        energy = 0.5 * (((u[1:] - u[:-1]) / h).square().mean() + ((u[:, 1:] - u[:, :-1]) / h).square().mean())
        force = 2 * math.pi**2 * torch.sin(math.pi * x) * torch.sin(math.pi * y)
        return energy - (force * u).mean()

    axis = torch.linspace(0, 1, 301)
    grid = torch.stack(torch.meshgrid(axis, axis, indexing="ij"), dim=-1)
    return Workload(model, [grid], loss, lambda p: optim.Adam(p, lr=1e-3))


def digit_convnet() -> Workload:
    """The classic two-convolution handwritten digit classifier."""

    class Net(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.conv1 = nn.Conv2d(1, 10, 5)
            self.conv2 = nn.Conv2d(10, 20, 5)
            self.drop = nn.Dropout2d()
            self.fc1 = nn.Linear(320, 50)
            self.fc2 = nn.Linear(50, 10)

        def forward(self, x: Tensor) -> Tensor:
            x = F.relu(F.max_pool2d(self.conv1(x), 2))
            x = F.relu(F.max_pool2d(self.drop(self.conv2(x)), 2))
            x = F.dropout(F.relu(self.fc1(x.view(-1, 320))), training=self.training)
            return F.log_softmax(self.fc2(x), dim=1)

    def loss(model: nn.Module, batch: Batch) -> Tensor:
        return F.nll_loss(model(batch[0]), batch[1])

    batch = (torch.randn(64, 1, 28, 28), torch.randint(10, (64,)))
    return Workload(Net(), [batch], loss, lambda p: optim.Adadelta(p, lr=1.0))


def claim_frequency() -> Workload:
    """Full-batch Poisson regression of insurance claim counts with an exposure offset."""
    model = nn.Sequential(
        nn.Linear(11, 20), nn.Tanh(), nn.Linear(20, 15), nn.Tanh(), nn.Linear(15, 10), nn.Tanh(), nn.Linear(10, 1)
    )
    nn.init.constant_(model[-1].bias, math.log(0.1))

    def loss(model: nn.Module, batch: Batch) -> Tensor:
        x, exposure, claims = batch
        return F.poisson_nll_loss(model(x).squeeze(-1) + exposure.log(), claims)

    exposure = torch.rand(135_000).clamp(min=0.02)
    batch = (torch.randn(135_000, 11), exposure, torch.poisson(0.1 * exposure))
    return Workload(model, [batch], loss, lambda p: optim.NAdam(p, lr=2e-3))


def double_dqn() -> Workload:
    """Double Q-learning from stacked game frames with a frozen target network."""

    def network() -> nn.Module:
        layers = [nn.Conv2d(4, 16, 8, 4), nn.ReLU(), nn.Conv2d(16, 32, 4, 2), nn.ReLU(), nn.Flatten()]
        return nn.Sequential(*layers, nn.Linear(2592, 256), nn.ReLU(), nn.Linear(256, 6))

    def loss(model: nn.ModuleDict, batch: Batch) -> Tensor:
        state, action, reward, after, done = batch
        q = model["online"](state / 255.0).gather(1, action.unsqueeze(1)).squeeze(1)
        with torch.no_grad():
            best = model["online"](after / 255.0).argmax(1, keepdim=True)
            target = reward.sign() + 0.99 * model["target"](after / 255.0).gather(1, best).squeeze(1) * ~done
        return F.smooth_l1_loss(q, target)

    model = nn.ModuleDict({"online": network(), "target": network().requires_grad_(False)})
    model["target"].load_state_dict(model["online"].state_dict())
    state, after = (torch.randint(256, (32, 4, 84, 84), dtype=torch.uint8) for _ in range(2))
    batch = (state, torch.randint(6, (32,)), torch.randn(32), after, torch.rand(32) < 0.1)
    return Workload(model, [batch], loss, lambda p: optim.RMSprop(p, lr=2.5e-4, alpha=0.95, eps=0.01, centered=True))


def subpixel_super_resolution() -> Workload:
    """Threefold upscaling with pixel shuffle over a bicubic base and a Charbonnier loss."""
    model = nn.Sequential(
        nn.Conv2d(3, 48, 5, padding=2),
        nn.PReLU(48),
        nn.Conv2d(48, 32, 3, padding=1),
        nn.PReLU(32),
        nn.Conv2d(32, 27, 3, padding=1),
        nn.PixelShuffle(3),
    )

    def loss(model: nn.Module, batch: Batch) -> Tensor:
        low, high = batch
        out = model(low) + F.interpolate(low, scale_factor=3, mode="bicubic", align_corners=False)
        return torch.sqrt((out - high) ** 2 + 1e-6).mean()

    high = torch.rand(8, 3, 96, 96)
    return Workload(model, [(F.avg_pool2d(high, 3), high)], loss, lambda p: optim.Adam(p, lr=2e-4))


def news_bag_of_words() -> Workload:
    """News topic classification from averaged word embeddings."""

    class Net(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.bag, self.head = nn.EmbeddingBag(30000, 64), nn.Linear(64, 4)
            nn.init.uniform_(self.bag.weight, -0.5, 0.5)

        def forward(self, text: Tensor, offsets: Tensor) -> Tensor:
            return self.head(self.bag(text, offsets))

    def loss(model: nn.Module, batch: Batch) -> Tensor:
        text, offsets, labels = batch
        return F.cross_entropy(model(text, offsets), labels)

    lengths = torch.randint(15, 70, (64,))
    batch = (torch.randint(30000, (int(lengths.sum()),)), lengths.cumsum(0) - lengths, torch.randint(4, (64,)))
    return Workload(Net(), [batch], loss, lambda p: optim.SGD(p, lr=5.0))


JOBS = (
    speech_separation,
    tiny_radiance_field,
    distilled_vision_transformer,
    rating_factorization,
    coupling_flow,
    land_cover_pixels,
    cox_survival,
    store_sales_embeddings,
    sine_image_fit,
    gated_waveform_model,
    molecule_message_passing,
    hinge_gan_critic,
    load_quantile_forecaster,
    mobile_leaf_classifier,
    poisson_equation_solver,
    digit_convnet,
    claim_frequency,
    double_dqn,
    subpixel_super_resolution,
    news_bag_of_words,
)
