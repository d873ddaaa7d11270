"""A cast copies bytes, so it gives wrong values or raises."""

import torch  # it loads torch-opencl by itself

assert torch.tensor([3.0, -2.0]).to("opencl").long().cpu().tolist() == [3, -2]
