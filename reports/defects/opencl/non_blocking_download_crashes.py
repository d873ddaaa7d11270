"""A non-blocking download ends the process."""

import torch  # it loads torch-opencl by itself

torch.ones(2).to("opencl").to("cpu", non_blocking=True)
