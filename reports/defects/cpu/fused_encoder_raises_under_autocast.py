"""In torch 2.4, an encoder layer in eval mode takes its fused path under autocast, and raises there."""

import torch

layer = torch.nn.TransformerEncoderLayer(32, 2, 16, batch_first=True, norm_first=True).eval()
with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
    layer(torch.randn(2, 8, 32))
