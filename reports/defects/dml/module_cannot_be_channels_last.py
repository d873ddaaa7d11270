"""`Module.to(memory_format=torch.channels_last)` raises, and does not say that it is unsupported."""

import torch
import torch_directml

device = torch_directml.device()
torch.nn.Conv2d(3, 4, 2).to(device, torch.float32, memory_format=torch.channels_last)
