"""The memory functions of `torch.accelerator` hit an internal assert."""

import torch
import torchvulkan  # noqa: F401

device = torch.device("vulkan:0")
held = torch.ones(1024).to(device)
assert torch.accelerator.memory_allocated() == torch.vulkan.memory_allocated()
