"""A graph is taken from the cache although its operands come in another order: after a ** b, b ** a gives a ** b."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla

a, b = torch.tensor([1.0, 2.0, 4.0, 3.0]), torch.tensor([3.0, 5.0, 2.0, 1.0])
for power in (lambda a, b: a**b, lambda a, b: b**a):
    operands = a.to("xla")[::2], b.to("xla")[::2]
    result = power(*operands)
    torch_xla.sync(wait=True)
    torch.testing.assert_close(result.cpu(), power(a[::2], b[::2]))
