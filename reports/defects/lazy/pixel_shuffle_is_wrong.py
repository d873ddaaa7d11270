"""pixel_shuffle does not return its input's values."""

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()

x = torch.randn(2, 8, 3, 3)
torch.testing.assert_close(torch.pixel_shuffle(x.to("lazy"), 2).cpu(), torch.pixel_shuffle(x, 2))
