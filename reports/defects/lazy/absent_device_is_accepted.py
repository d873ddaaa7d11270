"""A tensor can be made on a device index that does not exist."""

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()

try:
    torch.ones(3, device="lazy:7").cpu()
except Exception:
    pass
else:
    raise SystemExit("lazy:7 was accepted")
