"""Each read of a dropout result draws a new mask, so output and gradient disagree."""

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()

x = torch.ones(1000).to("lazy").requires_grad_()
y = torch.nn.functional.dropout(x, 0.5)
y.sum().backward()
assert torch.equal(y.cpu(), x.grad.cpu())
