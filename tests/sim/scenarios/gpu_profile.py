"""The profile that rounds and sums as a GPU does."""

import torch
from models import assert_steps_match_the_cpu

import torchvet


def check_products_round_their_inputs_as_declared() -> None:
    precision = torchvet.get_backend("sim").float32_precision()
    assert (precision.matmul, precision.convolution) == ("tf32", "tf32")
    for product in (torch.matmul, torch.conv1d):
        x = torch.full((1, 1, 1), 1 + 2**-10 + 2**-12, device="sim")
        one = torch.ones_like(x, requires_grad=True)
        result = product(x, one)
        result.backward()
        assert result.item() == one.grad.item() == 1 + 2**-10
        assert product(x.double(), one.double()).item() == x.item()
        assert product(torch.empty_like(x), one).isnan().item()


def check_sums_run_in_another_order() -> None:
    torch.manual_seed(0)
    x = torch.randn(32, 300, dtype=torch.float64)
    for compute in (lambda x: x.sum(1), lambda x: x.mean(-1), lambda x: x @ x.T):
        result = compute(x.to("sim")).cpu()
        torch.testing.assert_close(result, compute(x))
        assert not torch.equal(result, compute(x))


def check_models_stay_close_to_the_cpu() -> None:
    assert_steps_match_the_cpu("sim", 1e-2)
