"""Transposing raises, because `as_strided` wants an offset that is optional."""

import torch  # it loads torch-opencl by itself

torch.ones(2, 3).to("opencl").transpose(0, 1)
