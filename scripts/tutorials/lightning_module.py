"""An autoencoder in Lightning, whose Trainer takes CUDA if there is any."""

from typing import Any

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Autoencoder(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 3))
        self.decoder = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 64))

    def training_step(self, batch: Any) -> torch.Tensor:
        x = batch[0].view(len(batch[0]), -1)
        return nn.functional.mse_loss(self.decoder(self.encoder(x)), x)

    def validation_step(self, batch: Any) -> None:
        self.log("loss", self.training_step(batch))

    def on_validation_end(self) -> None:
        print("result", float(self.trainer.callback_metrics["loss"]))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01)


lightning.seed_everything(0)
loader = DataLoader(TensorDataset(torch.rand(64, 8, 8)), batch_size=16)
lightning.Trainer(max_epochs=3, devices=1, logger=False, enable_progress_bar=False).fit(Autoencoder(), loader, loader)
