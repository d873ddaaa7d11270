"""On llvmpipe, `argmax` and the inner sum of a product miss the end of a dimension longer than 65,535."""

import torch
import torchvulkan  # noqa: F401

x = torch.ones(70_000)
x[-1] = 2
placed = x.to("vulkan")
results = [placed.argmax().item(), (placed.repeat(2, 1) @ placed[:, None].repeat(1, 2))[0, 0].item()]
assert results == [69_999, 70_003], results
