"""Gradients are wrong after an in-place change to a strided view of an activation."""

import torch
import torch_directml

device = torch_directml.device()


def gradient(place):
    x = torch.ones(5, 6).to(place).requires_grad_()
    hidden = x * 2
    hidden[1:3] = torch.ones(2, 6).to(place)
    hidden[:, ::2].mul_(0.5)
    hidden.tanh().sum().backward()
    return x.grad.cpu()


torch.testing.assert_close(gradient(device), gradient("cpu"), rtol=1e-3, atol=1e-3)
