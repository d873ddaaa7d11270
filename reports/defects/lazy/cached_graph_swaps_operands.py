"""A graph is taken from the cache although its operands come in another order: after a ** b, b ** a gives a ** b."""

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()

a, b = torch.tensor([1.0, 2.0, 4.0]), torch.tensor([3.0, 5.0, 2.0])
for power in (lambda a, b: a**b, lambda a, b: b**a):
    operands = a.to("lazy"), b.to("lazy")
    result = power(*operands)
    torch._lazy.mark_step(wait=True)
    torch.testing.assert_close(result.cpu(), power(a, b))
