from types import SimpleNamespace

from stand_in import register_cuda_like

npu = register_cuda_like("npu")
npu.matmul = SimpleNamespace(allow_hf32=True)
npu.conv = SimpleNamespace(allow_hf32=True)
