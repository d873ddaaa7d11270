"""The backward pass of cross entropy with label smoothing mixes float64 into float32, and raises."""

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()

x = torch.randn(4, 3).to("lazy").requires_grad_()
loss = torch.nn.functional.cross_entropy(x, torch.tensor([0, 1, 2, 0]).to("lazy"), label_smoothing=0.2)
loss.backward()
x.grad.cpu()
