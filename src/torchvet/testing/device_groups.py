"""A model that lies on two devices of one process, and the verdict on its training."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from torchvet.oracle.assertions import Oracle
from torchvet.oracle.step_policy import Rounding
from torchvet.testing.course import Course, assert_trained
from torchvet.testing.frameworks import Witness
from torchvet.workloads.models import MODELS


class Distillation(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.teacher, self.student = MODELS["mlp"].build().requires_grad_(False), MODELS["mlp"].build()

    def place(self, group: Sequence[torch.device]) -> None:
        """The student goes second, where a framework that knows one device for each process would not look."""
        self.teacher.to(group[0])
        self.student.to(group[1])

    def forward(self, inputs: Tensor) -> Tensor:
        there = next(self.student.parameters()).device
        return functional.mse_loss(self.student(inputs.to(there)), self.teacher(inputs).to(there))


class Observed:
    """A `model` to train on `course`, and the verdict on that."""

    def __init__(self) -> None:
        self.course, self.model = Course(), Distillation()
        self._start = copy.deepcopy(self.model)
        self._witnesses = [Witness(self.model.teacher), Witness(self.model.student)]
        self._copies: set[int] = set()
        # A replica shares its original's hooks.
        self.model.student.register_forward_hook(lambda student, *_: self._copies.add(id(student)))

    def assert_right(self, oracle: Oracle, group: Sequence[torch.device], epochs: int = 1) -> None:
        for witness, device in zip(self._witnesses, group, strict=True):
            witness.assert_saw(device)
        assert self._copies == {id(self.model.student)}, "the student was replicated"
        # The second device may round float32 more coarsely than the one whose precision is declared.
        rounded_to = torch.bfloat16 if oracle.precision.matmul == "bf16" else torch.float16
        rounding = Rounding(oracle.precision, "matmul", MODELS["mlp"].depth, rounded_to)
        steps = [inputs for inputs, _ in self.course.batches * epochs]
        assert_trained(self.model.state_dict(), self._start, nn.Module.__call__, steps, rounding)
