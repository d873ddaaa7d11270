"""`multinomial` in float16 never draws a class whose chance is 2 ** -14."""

import torch
import torchvulkan  # noqa: F401

weights = torch.tensor([1.0, 2.0**-14], dtype=torch.float16).repeat(2**21, 1)
counts = [int((weights.to(device).multinomial(1).cpu() == 1).sum()) for device in ("cpu", "vulkan")]
assert counts[1] > counts[0] / 2, counts
