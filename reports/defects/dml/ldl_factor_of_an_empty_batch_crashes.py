"""`linalg.ldl_factor` of an empty batch ends the process with an access violation, if another shape came before it."""

import torch
import torch_directml

for device in ("cpu", torch_directml.device()):
    for matrices in (torch.eye(5), torch.zeros(0, 2, 2)):
        factors, pivots = torch.linalg.ldl_factor(matrices.to(device))
        assert factors.cpu().shape == matrices.shape
        assert pivots.cpu().shape == matrices.shape[:-1]
    print(f"It works on {device}.", flush=True)
