from types import SimpleNamespace

import torch
from stand_in import register_cuda_like

register_cuda_like("musa")
torch.backends.mudnn = SimpleNamespace(allow_tf32=True)
