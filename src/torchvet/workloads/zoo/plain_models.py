"""Architectures that are usually written in plain torch. Each returns its loss."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def mlp(*widths: int) -> nn.Module:
    return nn.Sequential(*(layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())))[:-1]


class UNet3D(nn.Module):
    """As nnU-Net, with its Dice loss."""

    def __init__(self) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            layers = nn.Conv3d(inputs, outputs, 3, padding=1), nn.InstanceNorm3d(outputs, affine=True)
            return nn.Sequential(*layers, nn.LeakyReLU(inplace=True))

        self.down, self.middle, self.merge = block(1, 32), block(32, 64), block(64, 32)
        self.up, self.head = nn.ConvTranspose3d(64, 32, 2, 2), nn.Conv3d(32, 3, 1)

    def forward(self, volume: Tensor, labels: Tensor) -> Tensor:
        skip = self.down(volume)
        logits = self.head(self.merge(torch.cat([self.up(self.middle(functional.max_pool3d(skip, 2))), skip], 1)))
        shares, wanted = logits.softmax(1), functional.one_hot(labels, 3).permute(0, 4, 1, 2, 3)
        dice: Tensor = 2 * (shares * wanted).sum((2, 3, 4)) / (shares + wanted).sum((2, 3, 4))
        coarse = functional.interpolate(functional.avg_pool3d(logits, 2), scale_factor=2, mode="trilinear")
        return functional.cross_entropy(logits + coarse, labels) - dice.mean()


class Forecaster(nn.Module):
    """As DeepAR: an LSTM that gives a mean and a spread."""

    def __init__(self) -> None:
        super().__init__()
        self.rnn, self.head = nn.LSTM(10, 128, 2, batch_first=True), nn.Linear(128, 2)

    def forward(self, past: Tensor, future: Tensor) -> Tensor:
        mean, spread = self.head(self.rnn(past)[0][:, -future.shape[1] :]).unbind(-1)
        return functional.gaussian_nll_loss(mean, future, functional.softplus(spread))


class NBeats(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(mlp(96, 512, 512, 8) for _ in range(2))
        self.basis: Tensor
        self.register_buffer("basis", torch.linspace(0, 1, 120) ** torch.arange(4.0)[:, None])

    def forward(self, past: Tensor, future: Tensor) -> Tensor:
        rest, forecast = past.flip(1), past[:, -1:]
        for block in self.blocks:
            theta = block(rest)
            rest = rest - torch.einsum("bp,pt->bt", theta[:, :4], self.basis[:, :96])
            forecast = forecast + torch.einsum("bp,pt->bt", theta[:, 4:], self.basis[:, 96:])
        percentage: Tensor = (forecast - future).abs() / (forecast.abs() + future.abs()).clamp_min(1e-3)
        return percentage.mean() + functional.l1_loss(forecast, future)


class Recommender(nn.Module):
    """As DLRM."""

    def __init__(self) -> None:
        super().__init__()
        self.bags = nn.ModuleList([nn.EmbeddingBag(100_000, 64, mode="sum"), nn.EmbeddingBag(1460, 64, mode="mean")])
        self.bottom, self.top = mlp(13, 512, 256, 64), mlp(67, 512, 256, 1)

    def forward(self, dense: Tensor, items: Tensor, offsets: Tensor, clicks: Tensor) -> Tensor:
        bottom = self.bottom(torch.log1p(dense.abs()))
        features = torch.stack([bottom, self.bags[0](items, offsets), self.bags[1](items % 1460, offsets)], 1)
        rows, columns = torch.tril_indices(3, 3, -1, device=dense.device)
        pairs = torch.bmm(features, features.transpose(1, 2))[:, rows, columns]
        return functional.binary_cross_entropy_with_logits(self.top(torch.cat([bottom, pairs], 1))[:, 0], clicks)


class GraphAttention(nn.Module):
    """GAT, with the scatters that graph libraries use."""

    def __init__(self) -> None:
        super().__init__()
        self.project, self.score, self.head = nn.Linear(128, 64, bias=False), nn.Linear(16, 1), nn.Linear(64, 40)

    def forward(self, nodes: Tensor, edges: Tensor, labels: Tensor) -> Tensor:
        (source, target), hidden = edges, self.project(functional.dropout(nodes, 0.5, self.training)).view(-1, 8, 8)
        messages = hidden.index_select(0, source)
        scores = functional.leaky_relu(self.score(torch.cat([messages, hidden[target]], -1))[..., 0], 0.2)
        index, zeros = target[:, None].expand_as(scores), scores.new_zeros(len(nodes), 8)
        weights = (scores - zeros.scatter_reduce(0, index, scores.detach(), "amax", include_self=False)[target]).exp()
        weights = weights / zeros.to(weights).scatter_add(0, index, weights)[target]
        summed = torch.zeros_like(hidden).index_add_(0, target, (messages * weights[..., None]).to(hidden))
        known = labels > 9
        return functional.nll_loss(self.head(functional.elu(summed.flatten(1))).log_softmax(-1)[known], labels[known])


class Autoencoder(nn.Module):
    """Dense layers on a flattened image."""

    def __init__(self) -> None:
        super().__init__()
        self.encode = nn.Sequential(nn.Flatten(), nn.Linear(3 * 224 * 224, 64), nn.BatchNorm1d(64), nn.ELU())
        self.decode = nn.Sequential(nn.Linear(64, 3 * 224 * 224), nn.Sigmoid())

    def forward(self, images: Tensor) -> Tensor:
        return functional.mse_loss(self.decode(self.encode(images)).view_as(images), images)
