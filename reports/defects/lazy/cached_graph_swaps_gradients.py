"""After the gradient of a product's first factor, that of its second comes from the same cached graph, and is wrong."""

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()

for place in (0, 1):
    factors, upstream = [torch.randn(4), torch.randn(4)], torch.randn(4)
    operands = [one.to("lazy") for one in factors]
    operands[place].requires_grad_()
    product = operands[0] * operands[1]
    [gradient] = torch.autograd.grad(product, operands[place], upstream.to("lazy"))
    torch._lazy.mark_step(wait=True)
    torch.testing.assert_close(gradient.cpu(), upstream * factors[1 - place])
