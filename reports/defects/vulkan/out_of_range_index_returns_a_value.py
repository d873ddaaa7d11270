"""An index past the end of a tensor returns a value, with no error."""

import torch
import torchvulkan  # noqa: F401

table, index = torch.ones(4, 3).to("vulkan"), torch.tensor([4]).to("vulkan")
try:
    table[index].cpu()
except Exception:
    pass
else:
    raise SystemExit("row 4 of 4 was returned")
