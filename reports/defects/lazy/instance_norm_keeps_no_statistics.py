"""Instance normalization does not update its running statistics."""

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()

x, layers = torch.randn(3, 8, 4, 5), [torch.nn.InstanceNorm2d(8, track_running_stats=True) for _ in range(2)]
layers[0](x)
layers[1].to("lazy")(x.to("lazy")).cpu()
torch.testing.assert_close(layers[1].running_mean.cpu(), layers[0].running_mean)
