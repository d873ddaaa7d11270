"""One embedding_bag of 1,984 bags compiles for minutes, where the CPU needs a millisecond."""

import faulthandler

import torch
import torch_xla

device = torch_xla.device()
indices, table, offsets = torch.randint(8064, (6144,)), torch.randn(8064, 64).half(), torch.arange(1984) * 3
faulthandler.dump_traceback_later(45, exit=True)
torch.nn.functional.embedding_bag(indices.to(device), table.to(device), offsets.to(device), mode="sum").cpu()
print("It took less than 45 s.")
