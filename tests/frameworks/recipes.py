"""The code blocks of the docs, and the names that they take for granted."""

import re

from support import ROOT

GIVEN = """
import copy, torch
from torch.nn.functional import cross_entropy as loss
from torchvet.testing.course import Course, sgd
from torchvet.testing.frameworks import Witness, classifier

course = Course(steps=4)
model, loader = course.model(), course.loader()
net, optimizer = model, sgd(model.parameters())
"""


def recipes(page, language="python", backend="sim"):
    """With `backend` in the place of the hardware that they name."""
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)
    return [re.sub(r"\b(dml|xpu)\b", backend, block) for block in blocks]
