"""LightningModules for the doctor."""

from pathlib import Path

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def loader(batches):
    return DataLoader(TensorDataset(torch.randn(16 * batches, 8), torch.randint(10, (16 * batches,))), 16)


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 8), nn.Softplus(), nn.Linear(8, 4096))
        self.outputs = []

    def training_step(self, batch, batch_idx):
        loss = nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        self.log("loss", loss)
        return {"loss": loss}

    def validation_step(self, batch):
        self.outputs.append(self.net(batch[0]))

    def on_validation_epoch_end(self):
        self.outputs.clear()

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW([{"params": self.net[0].parameters(), "lr": 0.1}, {"params": self.net[2].weight}])
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1)]


class Data(lightning.LightningDataModule):
    def setup(self, stage):
        self.loaders = loader(50), loader(4)

    def train_dataloader(self):
        return self.loaders[0]

    def val_dataloader(self):
        return self.loaders[1]


def clears_its_outputs():
    return Classifier(), Data()


def never_clears_its_outputs():
    class Forgetful(Classifier):
        def on_validation_epoch_end(self):
            pass

    return Forgetful(), loader(50), loader(4)


def without_validation():
    class Plain(Classifier):
        validation_step = lightning.LightningModule.validation_step

        def training_step(self, batch, batch_idx):
            Path("has_run").touch()
            return super().training_step(batch, batch_idx)

    return Plain(), loader(50)
