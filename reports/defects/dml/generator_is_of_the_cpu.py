"""A generator that is made for the device says that it is the CPU's."""

import torch
import torch_directml

device = torch_directml.device()
generator = torch.Generator(device)
assert generator.device.type == device.type, generator.device
