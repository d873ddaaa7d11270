"""A linear layer raises in inference mode."""

import torch
import torch_directml

device = torch_directml.device()
layer = torch.nn.Linear(2, 2).to(device)
with torch.inference_mode():
    layer(torch.ones(2, 2).to(device))
