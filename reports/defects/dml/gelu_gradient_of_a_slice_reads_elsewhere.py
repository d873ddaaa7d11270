"""The gradient of GELU on a slice reads other memory than the slice's. At some sizes that ends the process."""

import torch
import torch_directml

gradients = []
for device in (torch_directml.device(), "cpu"):
    x = torch.linspace(-2, 2, 2 * 192 * 2560).reshape(2, 192, 2560).to(device).requires_grad_()
    torch.nn.functional.gelu(x[..., 1280:]).sum().backward()
    gradients.append(x.grad.cpu())
torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)
