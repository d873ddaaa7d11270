"""Adding a number or a wider tensor to a boolean tensor takes every boolean for zero."""

import torch
import torchvulkan  # noqa: F401

result = (torch.tensor([True, False, True]).to("vulkan") + 2).cpu().tolist()
assert result == [3, 2, 3], result
