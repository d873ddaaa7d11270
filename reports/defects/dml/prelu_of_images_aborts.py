"""PReLU with a weight for each channel aborts the process for a batch of images."""

import torch
import torch_directml

device = torch_directml.device()
torch.nn.PReLU(8).to(device)(torch.randn(3, 8, 6, 5).to(device)).cpu()
