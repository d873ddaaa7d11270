"""LSTM and GRU fall back to fused cell kernels that the CPU does not have."""

import torch
import torchvulkan  # noqa: F401

for layer in (torch.nn.LSTM, torch.nn.GRU):
    layer(4, 4).to("vulkan")(torch.ones(2, 1, 4).to("vulkan"))
