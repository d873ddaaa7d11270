"""The gradient of ELU is wrong for negative inputs."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla  # noqa: F401

x = torch.tensor([-2.0, -0.5]).to("xla").requires_grad_()
torch.nn.functional.elu(x).sum().backward()
torch.testing.assert_close(x.grad.cpu(), x.detach().cpu().exp())
