from types import SimpleNamespace

import torch
from stand_in import register_cuda_like

register_cuda_like("mlu")
torch.backends.mlu = SimpleNamespace(matmul=SimpleNamespace(allow_tf32=True))
torch.backends.cnnl = SimpleNamespace(allow_tf32=True)
