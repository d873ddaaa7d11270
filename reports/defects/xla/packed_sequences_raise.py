"""An LSTM on packed sequences raises."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla  # noqa: F401

rnn = torch.nn.utils.rnn
x = torch.ones(3, 2, 4).to("xla").requires_grad_()
packed, _ = torch.nn.LSTM(4, 4).to("xla")(rnn.pack_padded_sequence(x, [3, 1]))
rnn.pad_packed_sequence(packed)[0].sum().backward()
x.grad.cpu()
