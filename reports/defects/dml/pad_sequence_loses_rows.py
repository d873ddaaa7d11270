"""`pad_sequence` leaves padding in the place of the shorter sequences."""

import torch
import torch_directml

device = torch_directml.device()
sequences = [torch.tensor([1.0, 2.0, 3.0]), torch.tensor([4.0, 5.0])]
padded = torch.nn.utils.rnn.pad_sequence([one.to(device) for one in sequences], batch_first=True)
torch.testing.assert_close(padded.cpu(), torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True))
