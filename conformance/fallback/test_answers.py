"""Operators that many backends leave to the CPU. Wherever they run, they must be right or be refused."""

import pytest
import torch

from torchvet.checks import Unsupported, may_refuse, unsupported
from torchvet.testing.subcases import forward_and_backward


def written_through_a_view(change):
    def write(x):
        whole = x.clone()
        change(whole[1:, ::2])
        return whole

    return write


def into_an_output(compute):
    def write(x):
        output = torch.zeros_like(x)
        compute(x, output)
        return output

    return write


def gradient_of(compute):
    return lambda x: forward_and_backward(compute, x.requires_grad_())


USES = {
    "results": {
        "eye": lambda x: torch.eye(5, 6, device=x.device, dtype=x.dtype),
        "median": lambda x: tuple(x.median(1)),
        "kthvalue": lambda x: tuple(x.kthvalue(2, 0)),
        "cummax": lambda x: tuple(x.cummax(1)),
        "logcumsumexp": lambda x: x.T.logcumsumexp(1),
        "erfinv": lambda x: x[1:].erfinv(),
    },
    "in_place": {
        "erfinv_": written_through_a_view(torch.Tensor.erfinv_),
        "atanh_": written_through_a_view(torch.Tensor.atanh_),
        "renorm_": written_through_a_view(lambda view: view.renorm_(2, 0, 0.5)),
    },
    "out": {
        "erfinv": into_an_output(lambda x, output: torch.erfinv(x, out=output)),
        "logcumsumexp": into_an_output(lambda x, output: torch.logcumsumexp(x, 1, out=output)),
    },
    "gradients": {
        "erfinv": gradient_of(torch.erfinv),
        "median": gradient_of(lambda x: x.median(1).values),
        "cummax": gradient_of(lambda x: x.cummax(1).values),
    },
}


@pytest.mark.parametrize("use", USES)
def test_unusual_operators_are_right(device, oracle, measured, use):
    """Operators that often fall back give the CPU's answers, and put them on the device where they belong."""
    values = (torch.randperm(35).view(5, 7) - 17.25) / 24  # distinct, and inside (-1, 1)
    refused = measured["refused"] = []
    for name, compute in USES[use].items():
        try:
            with may_refuse(name):
                compute(values.clone().to(device))
        except Unsupported:
            refused.append(name)
        else:
            oracle.compare(lambda x, name=name, compute=compute: {name: compute(x)}, values, depth=4)
    if len(refused) == len(USES[use]):
        unsupported(f"the backend refuses {', '.join(refused)}")
