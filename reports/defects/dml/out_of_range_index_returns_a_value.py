"""An index past the end of a tensor returns a value, with no error."""

import torch
import torch_directml

device = torch_directml.device()
try:
    rows = torch.ones(4, 3).to(device).index_select(0, torch.tensor([0, 4]).to(device)).cpu()
except (IndexError, RuntimeError):
    print("It is refused.")
else:
    raise SystemExit(f"Row 4 of 4 is {rows[1].tolist()}.")
