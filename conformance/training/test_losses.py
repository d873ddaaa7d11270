"""Losses in their variants: values and gradients."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional

from torchvet.checks import may_refuse
from torchvet.testing.subcases import compare_passes, leaf

REDUCTIONS = ("mean", "sum", "none")


def classes(*shape):
    return torch.randint(7, shape)


def with_ignored(labels, marker):
    return labels.index_fill(0, torch.tensor([1, 4, 5]), marker)


def cross_entropy():
    loss, weight = nn.CrossEntropyLoss, torch.rand(7) + 0.5
    return {
        **{name: (loss(reduction=name), leaf(12, 7), classes(12)) for name in REDUCTIONS},
        "class weights": (loss(weight), leaf(12, 7), classes(12)),
        "ignored labels": (loss(), leaf(12, 7), with_ignored(classes(12), -100)),
        "an ignored class": (loss(weight, ignore_index=2), leaf(12, 7), with_ignored(classes(12), 2)),
        "label smoothing": (loss(label_smoothing=0.2), leaf(12, 7), classes(12)),
        "probabilities": (loss(), leaf(12, 7), torch.randn(12, 7).softmax(1)),
        "for each pixel": (loss(), leaf(2, 7, 3, 4), classes(2, 3, 4)),
        "large logits": (loss(), (torch.randn(12, 7) * 50).requires_grad_(), classes(12)),
    }


def binary():
    loss = nn.BCEWithLogitsLoss

    def probabilities():
        return (torch.rand(12, 7) * 0.9 + 0.05).requires_grad_()

    def targets():
        return torch.rand(12, 7).round()

    return {
        **{name: (loss(reduction=name), leaf(12, 7), targets()) for name in REDUCTIONS},
        "weights": (loss(torch.rand(7), pos_weight=torch.rand(7) + 1), leaf(12, 7), targets()),
        "large logits": (loss(), (torch.randn(12, 7) * 50).requires_grad_(), targets()),
        "probabilities": (nn.BCELoss(), probabilities(), targets()),
    }


def regression():
    losses = {
        "squared": nn.MSELoss,
        "absolute": nn.L1Loss,
        "smooth": partial(nn.SmoothL1Loss, beta=0.5),
        "huber": partial(nn.HuberLoss, delta=0.7),
    }
    return {
        f"{name}, {reduction}": (loss(reduction=reduction), leaf(12, 7), leaf(12, 7))
        for name, loss in losses.items()
        for reduction in REDUCTIONS
    }


def divergence():
    loss = partial(nn.KLDivLoss, reduction="batchmean")

    def logarithms():
        return torch.randn(12, 7).log_softmax(1).requires_grad_()

    return {
        "probabilities": (loss(), logarithms(), torch.randn(12, 7).softmax(1)),
        "probabilities of zero": (loss(), logarithms(), functional.one_hot(classes(12), 7).float()),
        "logarithms": (loss(log_target=True), logarithms(), logarithms()),
    }


def similarity():
    return {
        "cosine": (nn.CosineSimilarity(), leaf(12, 7), leaf(12, 7)),
        "distance": (nn.PairwiseDistance(), leaf(12, 7), leaf(12, 7)),
        # A margin that every triplet violates keeps them off the hinge.
        "triplet": (nn.TripletMarginLoss(margin=20.0), leaf(12, 7), leaf(12, 7), leaf(12, 7)),
    }


@pytest.mark.parametrize(
    "family", [cross_entropy, binary, regression, divergence, similarity], ids=lambda f: f.__name__
)
def test_loss_is_right_in_both_passes(oracle, family):
    """A loss gives the CPU's value and gradients, with each of its reductions and options."""
    compare_passes(oracle, family(), depth=2)


def test_cross_entropy_is_right_over_a_large_vocabulary(oracle):
    """Cross entropy is right with more than 2^16 classes, the last of them included."""
    count = 2**16 + 77
    labels = torch.tensor([0, count // 2, 2**16, count - 1])
    compare_passes(oracle, {"vocabulary": (nn.CrossEntropyLoss(reduction="none"), leaf(4, count), labels)}, depth=4)


def test_ctc_loss_is_right_in_both_passes(device, oracle):
    """Where there is a CTC loss, it gives the CPU's value and gradients for sequences of unequal lengths."""

    def ctc(logits, targets):
        return functional.ctc_loss(logits.log_softmax(2), targets, (9, 7, 8), (4, 2, 3))

    targets = torch.randint(1, 6, (3, 4))
    with may_refuse("the CTC loss"):
        ctc(torch.randn(9, 3, 6).to(device).requires_grad_(), targets.to(device)).backward()
    compare_passes(oracle, {"ctc": (ctc, leaf(9, 3, 6), targets)}, depth=18)
