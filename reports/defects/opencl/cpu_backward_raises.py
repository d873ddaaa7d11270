"""With the backend loaded, a backward pass on the CPU raises."""

import torch  # it loads torch-opencl by itself

torch.ones(2, requires_grad=True).sum().backward()
