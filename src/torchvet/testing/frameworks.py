"""What the checks of Lightning and Accelerate share. No framework is imported until a check asks for it."""

from __future__ import annotations

from collections.abc import Iterable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pytest
import torch
from torch import Tensor, nn
from torch.nn import functional

from torchvet.errors import one_line
from torchvet.testing.course import sgd
from torchvet.worker.link import tick


def import_lightning(module: str) -> Any:
    if not find_spec(module.partition(".")[0]):
        pytest.skip("Lightning is not installed; torchvet's extra `lightning` brings it")
    try:
        for name in ("torch._dynamo", "torchmetrics", module):  # in steps, since together they are silent for long
            package = import_module(name)
            tick()
    except Exception as error:
        pytest.skip(f"{module} is installed, but importing it raised {one_line(error)}")
    return package


class Witness:
    """Sees where, and in which dtype, a layer really runs. Frameworks go wrong there without a word."""

    def __init__(self, layer: nn.Module) -> None:
        self._seen: set[tuple[torch.device, torch.dtype]] = set()
        self._gradients: list[Tensor] = []
        layer.register_forward_hook(self._note)

    def _note(self, layer: nn.Module, inputs: object, output: Tensor) -> None:
        self._seen.add((output.device, output.dtype))
        if output.requires_grad and not self._gradients:
            output.register_hook(lambda gradient: self._gradients.append(gradient.detach()))
        tick()

    def assert_saw(self, device: torch.device, dtype: torch.dtype = torch.float32) -> None:
        seen = ", ".join(sorted(f"in {kind} on {place}" for place, kind in self._seen)) or "never"
        assert self._seen == {(device, dtype)}, f"the layer ran {seen}, not in {dtype} on {device}"

    def assert_loss_was_scaled(self) -> None:
        """Of the last layer. Unscaled, no gradient of a mean cross-entropy reaches 1."""
        largest = float(self._gradients[0].cpu().abs().max())
        assert largest > 1, f"the loss was not scaled: the largest gradient of the outputs is {largest:.2g}"


def classifier(package: Any, net: nn.Module) -> Any:
    """A LightningModule around `net`. `package` is `lightning.pytorch` or `pytorch_lightning`."""
    base: Any = package.LightningModule

    class Classifier(base):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.net = net

        def training_step(self, batch: list[Tensor], index: int) -> Tensor:
            loss = functional.cross_entropy(self.net(batch[0]), batch[1])
            self.log("training loss", loss)
            return loss

        def validation_step(self, batch: list[Tensor], index: int) -> None:
            self.log("loss", functional.cross_entropy(self.net(batch[0]), batch[1]))

        def predict_step(self, batch: list[Tensor], index: int) -> Any:
            return self.net(batch[0])

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return sgd(self.net.parameters())

    return Classifier()


def quiet_trainer(package: Any, **options: Any) -> Any:
    """One that prints and writes nothing."""
    off = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    return package.Trainer(**{**off, "max_epochs": 1, "num_sanity_val_steps": 0, **options})


def assert_opens_anywhere(files: Iterable[Path]) -> None:
    places = set()

    def note(storage: Any, place: str) -> Any:
        places.add(place)
        return storage

    for file in files:
        torch.load(file, map_location=note, weights_only=False)
    assert places == {"cpu"}, f"the checkpoint's tensors are tagged {sorted(places)}, and need that device to load"
