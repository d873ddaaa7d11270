"""Recurrent layers and attention in their variants: outputs and gradients."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.modules.rnn import GRU  # a vendor may replace nn.GRU by a class that no longer runs on the CPU
from torch.nn.utils import rnn

from torchvet.testing.layers import Called
from torchvet.testing.subcases import compare_passes, leaf, randomized

RECURRENT = {"lstm": (nn.LSTM, nn.LSTMCell), "gru": (GRU, nn.GRUCell), "rnn": (nn.RNN, nn.RNNCell)}


def from_state(layer, inputs, *state):
    return layer(inputs, state if len(state) > 1 else state[0])


@pytest.mark.parametrize("kind", RECURRENT)
def test_recurrent_layer_is_right_in_both_passes(oracle, kind):
    """A recurrent layer is right when stacked, bidirectional, without bias, started from a state, or run as a cell."""
    layer, cell = RECURRENT[kind]
    parts = range(2 if kind == "lstm" else 1)
    variants = {
        "stacked and bidirectional": (layer(5, 8, 2, bidirectional=True), leaf(3, 4, 5)),
        "batch first, no bias": (layer(5, 8, bias=False, batch_first=True), leaf(4, 3, 5)),
        "from a state": (Called(layer(5, 8), from_state), leaf(2, 4, 5), *(leaf(1, 4, 8) for _ in parts)),
        "cell": (Called(cell(5, 8), from_state), leaf(4, 5), *(leaf(4, 8) for _ in parts)),
    }
    compare_passes(oracle, variants, uses="convolution", depth=12)


def test_packed_sequences_are_right_in_both_passes(oracle):
    """An LSTM on packed sequences of unequal lengths gives the CPU's outputs, final states and gradients."""

    def packed(layer, padded):
        outputs, state = layer(rnn.pack_padded_sequence(padded, [2, 4, 1, 3], enforce_sorted=False))
        return rnn.pad_packed_sequence(outputs)[0], state

    compare_passes(oracle, {"packed": (Called(nn.LSTM(5, 8), packed), leaf(4, 4, 5))}, uses="convolution", depth=8)


def test_attention_is_right_in_both_passes(oracle):
    """Scaled dot-product attention is right when plain, causal, masked, biased or given its own scale."""
    attend = functional.scaled_dot_product_attention

    def heads(keys=7):
        return leaf(2, 3, 5, 8), leaf(2, 3, keys, 8), leaf(2, 3, keys, 8)

    visible = torch.rand(2, 1, 5, 7) < 0.6
    visible[..., 3] = True  # what a row with nothing to see gives depends on the version of torch
    variants = {
        "plain": (attend, *heads()),
        "causal": (partial(attend, is_causal=True), *heads(keys=5)),
        "masked": (attend, *heads(), visible),
        "biased": (attend, *heads(), torch.randn(5, 7)),
        "scaled": (partial(attend, scale=0.2), *heads()),
    }
    compare_passes(oracle, variants, uses="matmul", depth=6)


def padding_mask():
    return torch.arange(6) >= torch.tensor([[6], [3], [4]])


def test_multi_head_attention_is_right_in_both_passes(oracle):
    """Multi-head attention to another, padded sequence gives the CPU's outputs, weights and gradients."""
    layer = Called(
        randomized(nn.MultiheadAttention(16, 2, batch_first=True)),
        lambda layer, queries, memory, padding: layer(queries, memory, memory, key_padding_mask=padding),
    )
    variants = {"padded": (layer, leaf(3, 4, 16), leaf(3, 6, 16), padding_mask())}
    compare_passes(oracle, variants, uses="matmul", depth=16)


def test_encoder_ignores_padding_at_inference(oracle):
    """In eval mode, where torch may take a fused path, an encoder layer honours its padding mask."""
    layer = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True).eval()

    def encode(layer, tokens, padding):
        return layer(tokens, src_key_padding_mask=padding).masked_fill(padding[..., None], 0)

    with torch.no_grad():
        oracle.compare(encode, layer, torch.randn(3, 6, 16), padding_mask(), uses="matmul", depth=8)
