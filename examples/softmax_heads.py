"""Several softmax heads under one set of rules: corrects a row, then compares two ways to train.

python examples/softmax_heads.py
"""

import itertools
from pathlib import Path

import torch
from torch import Tensor, nn

import shieldc

RULES = Path(__file__).with_name("wardrobe.txt")
# The columns, in the rule file's order.
FLAGS = ["waterproof", "hooded"]
HEADS = [
    ["clothing", "footwear", "bags"],
    ["coat", "shirt", "boot", "sandal", "backpack"],
    ["summer", "winter", "any_season"],
]
NAMES = [*FLAGS, *itertools.chain(*HEADS)]
WIDTHS = [len(FLAGS), *map(len, HEADS)]

# Taken head by head, this is a waterproof sandal for the winter.
ROW = [0.9, 0.05, 0.1, 0.85, 0.05, 0.03, 0.02, 0.4, 0.5, 0.05, 0.2, 0.7, 0.1]

FEATURES = 8
NOISE = 0.9
EPOCHS = 8


def correct_a_row() -> None:
    shield, scores = shieldc.compile(RULES), torch.tensor(ROW)
    columns = scores, shield(scores), shield.marginals(scores), shield.decode(scores)
    print(f"{'':12}{'score':>7}{'corrected':>11}{'marginal':>10}")
    for name, score, corrected, marginal, is_true in zip(NAMES, *columns, strict=True):
        print(f"{name:12}{score:7.2f}{corrected:11.2f}{marginal:10.2f}" + "  true" * bool(is_true))


def products(shield: shieldc.Shield, rows: int) -> tuple[Tensor, Tensor]:
    """Valid labels, and features that are a noisy mixture of them."""
    labels = shield.decode(torch.randn(rows, len(NAMES))).float()
    return labels @ torch.randn(len(NAMES), FEATURES) + NOISE * torch.randn(rows, FEATURES), labels


def separate_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """The usual loss, which knows no rule."""
    flags, *heads = zip(logits.split(WIDTHS, 1), labels.split(WIDTHS, 1), strict=True)
    loss = len(FLAGS) * nn.functional.binary_cross_entropy_with_logits(*flags)
    return loss + sum(nn.functional.cross_entropy(*head) for head in heads)


def compare_training() -> None:
    torch.manual_seed(0)
    shield = shieldc.compile(RULES, scores="logits")
    features, labels = products(shield, 4000)
    batches = list(zip(features[:2000].split(100), labels[:2000].split(100), strict=True))
    print(f"\n{'trained with':17}{'read by':9}{'exact match':>13}{'invalid rows':>14}")
    for name, loss_fn in ("separate losses", separate_losses), ("nll", shield.nll):
        model = nn.Linear(FEATURES, len(NAMES))
        optimizer = torch.optim.Adam(model.parameters(), 0.03)
        for inputs, goal in batches * EPOCHS:
            optimizer.zero_grad()
            loss_fn(model(inputs), goal).backward()
            optimizer.step()
        report = shieldc.evaluate_scores(shield, model(features[2000:]), labels[2000:])
        for reading, result in ("argmax", report["raw"]), ("shield", report["repairs"][0]):
            print(f"{name:17}{reading:9}{result['exact_match']:13.3f}{result['invalid_rows']:14}")


if __name__ == "__main__":
    correct_a_row()
    compare_training()
