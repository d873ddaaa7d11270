"""Anomaly detection reports a NaN as "Unknown exception"."""

import torch
import torch_directml

device = torch_directml.device()
x = torch.ones(2).to(device).requires_grad_()
try:
    with torch.autograd.set_detect_anomaly(True):
        (x * torch.tensor([1.0, torch.nan]).to(device)).sum().backward()
except RuntimeError as error:
    assert "nan values" in str(error), error
