"""Using the device in a forked child blocks for good."""

import multiprocessing
import os

os.environ.setdefault("PJRT_DEVICE", "CPU")

import torch
import torch_xla  # noqa: F401

x = torch.ones(3).to("xla")
(x + x).cpu()
child = multiprocessing.get_context("fork").Process(target=lambda: (x + torch.ones(3).to("xla")).cpu())
child.start()
child.join(20)
blocked = child.is_alive()
child.kill()
assert not blocked
