"""A copy raises unless its source and its target are contiguous."""

import torch  # it loads torch-opencl by itself

torch.ones(2, 4).to("opencl")[:, ::2].cpu()
