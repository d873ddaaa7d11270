"""Assigning a CPU tensor to a parameter's `data` raises, so the parameter cannot be offloaded."""

import torch
import torch_directml

device = torch_directml.device()
weight = torch.nn.Parameter(torch.ones(3).to(device))
weight.data = weight.data.cpu()
