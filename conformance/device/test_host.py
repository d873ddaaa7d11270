"""Loading a backend must not break the CPU. All other checks are shielded from that, so this one reports it."""

import copy

import torch
from torch import nn
from torch.utils.data import DataLoader

from torchvet.backend.modes import without_cpu_bypass
from torchvet.checks import level
from torchvet.errors import one_line
from torchvet.testing.subcases import check_each
from torchvet.worker.cpu_reference import on_cpu


def gradient():
    weight = torch.arange(4.0, requires_grad=True)
    (weight * weight).sum().backward()
    return weight.grad


WORK = {
    "a backward pass": gradient,
    "randperm": lambda: torch.randperm(9).sort().values,
    "normal": lambda: torch.normal(3.0, 0.0, (4,)),
    "a deep copy of a module": lambda: copy.deepcopy(nn.BatchNorm1d(4)).running_var,
    "a shuffled loader": lambda: torch.cat(list(DataLoader(range(9), 4, shuffle=True))).sort().values,
}


@level("quick")
def test_the_cpu_works_beside_the_backend(oracle):
    """With the backend loaded, work that names no device still runs on the CPU, and gives the same answers."""

    def check(work):
        expected = on_cpu(work)
        try:
            with without_cpu_bypass():
                result = work()
        except Exception as error:  # the CPU has all of this, so here even a refusal is a defect
            raise AssertionError(f"on the CPU it raises {one_line(error)}") from error
        assert result.device.type == "cpu", f"the result is on {result.device}"
        oracle.assert_equal(result, expected)

    check_each(WORK, check)
