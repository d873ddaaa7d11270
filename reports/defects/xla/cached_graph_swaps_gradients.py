"""After the gradient of a product's first factor, that of its second comes from the same cached graph, and is wrong."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla

for place in (0, 1):
    factors, upstream = [torch.randn(4), torch.randn(4)], torch.randn(4)
    operands = [one.to("xla") for one in factors]
    operands[place].requires_grad_()
    product = operands[0] * operands[1]
    [gradient] = torch.autograd.grad(product, operands[place], upstream.to("xla"))
    torch_xla.sync(wait=True)
    torch.testing.assert_close(gradient.cpu(), upstream * factors[1 - place])
