"""Operators of attention, group norm, losses, Adam, clipping and metrics run on the CPU."""

import torch
import torch._lazy.metrics
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()

x = torch.randn(4, 4).to("lazy")
functional = torch.nn.functional
results = [x.lerp(x, 0.5), x.argmax(), x.isnan(), torch.linalg.vector_norm(x), functional.mse_loss(x, x)]
results += [functional.group_norm(x, 2), functional.scaled_dot_product_attention(x[None], x[None], x[None])]
fallbacks = [name for name in torch._lazy.metrics.counter_names() if name.startswith("aten::")]
assert not fallbacks, fallbacks
