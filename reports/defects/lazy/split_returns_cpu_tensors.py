"""Results computed from the parts of split, chunk or unbind are on the CPU, which breaks RNNs and attention."""

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()

result = torch.ones(4, 6).to("lazy").chunk(3, 1)[0] + 1
assert result.device.type == "lazy", result.device
