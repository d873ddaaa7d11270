"""The device contract, and finding and loading adapters. Importing it does not import torch."""
