"""An LSTM that forecasts a wave, written for CUDA."""

import torch
from torch import nn


class Forecaster(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(1, 16, num_layers=2, batch_first=True), nn.Linear(16, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        start = torch.zeros(2, len(x), 16, device=x.device)
        states, _ = self.lstm(x, (start, start))
        forecast: torch.Tensor = self.head(states[:, -1, :])
        return forecast


torch.manual_seed(0)
windows = torch.linspace(0, 12, 40).sin().unfold(0, 9, 1).unsqueeze(-1)
x, y, model = windows[:, :-1].contiguous(), windows[:, -1].contiguous(), Forecaster()
if torch.cuda.is_available():
    x, y, model = x.cuda(), y.cuda(), model.cuda()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for _ in range(8):
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(x), y)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    print("result", loss.item())
