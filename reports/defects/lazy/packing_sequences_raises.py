"""pack_padded_sequence raises."""

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()

torch.nn.utils.rnn.pack_padded_sequence(torch.ones(3, 2, 4).to("lazy"), [3, 1]).data.cpu()
