"""A batch of categorical distributions gives several samples the wrong log-probabilities."""

import torch
import torch_directml

device = torch_directml.device()
probabilities, samples = torch.rand(3, 5), torch.randint(5, (8, 3))
scores = torch.distributions.Categorical(probabilities.to(device)).log_prob(samples.to(device))
torch.testing.assert_close(scores.cpu(), torch.distributions.Categorical(probabilities).log_prob(samples))
