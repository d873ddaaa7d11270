"""With `reduction="none"`, cross entropy and the squared error use the first example's gradient for all."""

import torch
import torch_directml
from torch.nn import functional

device = torch_directml.device()
logits, labels, weights = torch.randn(4, 3), torch.tensor([0, 1, 2, 0]), torch.tensor([1.0, 2.0, 3.0, 4.0])
leaves = [logits.clone().to(place).requires_grad_() for place in (device, "cpu")]
for leaf in leaves:
    functional.cross_entropy(leaf, labels.to(leaf.device), reduction="none").backward(weights.to(leaf.device))
torch.testing.assert_close(leaves[0].grad.cpu(), leaves[1].grad, rtol=1e-3, atol=1e-3)
