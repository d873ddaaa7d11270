"""On torch 2.4, the gradient of RReLU in training does not use the slopes of its forward pass."""

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()

x = (-torch.ones(4)).to("lazy").requires_grad_()
torch.nn.RReLU(0.25, 0.25)(x).sum().backward()
torch.testing.assert_close(x.grad.cpu(), torch.full((4,), 0.25))
