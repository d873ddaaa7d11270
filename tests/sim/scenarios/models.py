"""Small models, and the comparison of a training step with the CPU's."""

import copy
from collections.abc import Iterator

import torch
from torch import nn


def small_models() -> Iterator[tuple[nn.Module, torch.Tensor]]:
    torch.manual_seed(0)
    yield nn.Sequential(nn.Linear(6, 8), nn.SiLU(), nn.LayerNorm(8), nn.Linear(8, 2)), torch.randn(4, 6)
    features = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.GroupNorm(2, 4)]
    yield nn.Sequential(*features, nn.ConvTranspose2d(4, 2, 2), nn.AdaptiveAvgPool2d(1)), torch.randn(2, 3, 8, 8)
    for recurrent in (nn.LSTM, nn.GRU, nn.RNN):
        yield recurrent(3, 4, num_layers=2, bidirectional=True), torch.randn(3, 2, 3)
    yield nn.LSTM(3, 4, bias=False), torch.randn(3, 2, 3)
    encoder = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
    yield nn.Sequential(nn.Embedding(10, 8), encoder), torch.randint(10, (2, 5))


def loss_of(model: nn.Module, batch: torch.Tensor) -> torch.Tensor:
    output = model(batch)
    return (output[0] if isinstance(output, tuple) else output).float().sin().mean()


def assert_steps_match_the_cpu(device: str, tolerance: float) -> None:
    for model, batch in small_models():
        twin = copy.deepcopy(model).to(device)
        seen = []
        for one, inputs in ((model, batch), (twin, batch.to(device))):
            loss = loss_of(one, inputs)
            loss.backward()
            with torch.inference_mode():
                evaluated = loss_of(one.eval(), inputs)
            seen.append([loss, evaluated, *one.buffers(), *(weight.grad for weight in one.parameters())])
        torch.testing.assert_close(seen[1], seen[0], check_device=False, rtol=tolerance, atol=tolerance)
