"""Noisy scores for random valid labellings, so that the truth is known and obeys the rules."""

from pathlib import Path

import torch
from torch import Tensor

import shieldc

# Enough to settle a label, and inside the limit past which logits have no gradient.
_SETTLED = 29.0


def valid_labellings(rules: Path, labels: int, rows: int, generator: torch.Generator) -> Tensor:
    """Uniform over the valid labellings: each label is drawn from its chance given those before it."""
    shield = shieldc.compile(rules, num_labels=labels, repair="optimal", scores="logits")
    logits = torch.zeros(rows, labels, dtype=torch.float64)
    for label in range(labels):
        leaf = logits.clone().requires_grad_()
        (slopes,) = torch.autograd.grad(shield.loss(leaf, "semantic") * rows, leaf)
        # The loss's slope is a label's own probability less its probability given that the rules hold.
        chances = 0.5 - slopes[:, label]
        drawn = torch.rand(rows, generator=generator, dtype=torch.float64) < chances
        logits[:, label] = torch.where(drawn, _SETTLED, -_SETTLED)
    assert shield.satisfied(logits).all()
    return logits > 0


def simulated(rules: Path, labels: int, rows: int, noise: float) -> tuple[Tensor, Tensor]:
    """The true labels, and the logit of each given its base rate and one reading: +-1 plus Gaussian noise."""
    generator = torch.Generator().manual_seed(0)
    truth = valid_labellings(rules, labels, rows, generator)
    readings = truth * 2.0 - 1.0 + noise * torch.randn(truth.shape, generator=generator)
    base_rates = (truth.sum(0) + 1) / (rows + 2)
    return truth, 2 * readings / noise**2 + base_rates.logit()
