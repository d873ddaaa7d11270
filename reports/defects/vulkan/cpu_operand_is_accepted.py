"""A CPU matrix is accepted as the operand of a device matrix, where other devices raise."""

import torch
import torchvulkan  # noqa: F401

try:
    (torch.ones(3, 3).to("vulkan") + torch.ones(3, 3)).cpu()
except Exception:
    pass
else:
    raise SystemExit("tensors on two devices were added")
