"""Learns a map of two islands with and without a shield, and draws each label's score over the unit square.

python examples/unit_square.py -o unit_square.png
"""

import argparse
import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from matplotlib import image
from torch import Tensor, nn

import shieldc

LABELS = ["land", "forest", "desert"]
RULES = """
land :- forest
land :- desert
not forest or not desert
"""
EPOCHS = 50


def sample(count: int) -> tuple[Tensor, Tensor]:
    """Random points and their labels: a round forest and a square desert, which are all the land there is."""
    points = torch.rand(count, 2)
    forest = (points - torch.tensor([0.28, 0.7])).norm(dim=1) < 0.21
    desert = (points - torch.tensor([0.7, 0.3])).abs().amax(1) < 0.19
    return points, torch.stack([forest | desert, forest, desert], 1).float()


def fit(shield: shieldc.Shield, points: Tensor, labels: Tensor, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(2, 24), nn.ReLU(), nn.Linear(24, len(LABELS)), nn.Sigmoid())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05, fused=True)
    batches = list(zip(points.split(100), labels.split(100), strict=True))
    for _ in range(EPOCHS):
        shieldc.train_epoch(model, shield, batches, loss_fn=nn.BCELoss(), optimizer=optimizer)
    return model


def report(title: str, accuracy: Sequence[float], violations: Sequence[int]) -> None:
    print(f"{title:38}" + "".join(f"{share:8.3f}" for share in accuracy) + f"{sum(violations):12}")


def draw(title: str, model: nn.Module, shield: shieldc.Shield | None = None) -> np.ndarray:
    figure = shieldc.plot_scores(model, shield, names=LABELS)
    figure.suptitle(title, fontweight="bold")
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=80)
    png.seek(0)
    return image.imread(png)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-o", "--output", type=Path, default="unit_square.png", help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(options.seed)
    training, test = sample(1000), sample(10_000)

    shield = shieldc.compile(text=RULES, labels=LABELS, order="as-written")
    # A shield with no rules changes nothing, so both networks train by the same loop.
    with warnings.catch_warnings(action="ignore", category=shieldc.ShieldWarning):
        no_rules = shieldc.compile(text="", labels=LABELS)
    plain, shielded = (fit(each, *training, options.seed) for each in (no_rules, shield))
    alone, through = (shieldc.evaluate(model, shield, [test], loss_fn=nn.BCELoss()) for model in (plain, shielded))

    print(f"{f'accuracy on {alone.rows} new points':38}" + "".join(f"{name:>8}" for name in LABELS) + "  violations")
    pictures = []
    for title, model, applied, accuracy, violations in [
        ("trained without the shield", plain, None, alone.raw_accuracy, alone.raw_violations),
        ("trained through the shield, before it", shielded, None, through.raw_accuracy, through.raw_violations),
        ("trained through the shield, after it", shielded, shield, through.accuracy, through.violations),
    ]:
        report(title, accuracy, violations)
        pictures.append(draw(title, model, applied))
    image.imsave(options.output, np.concatenate(pictures))
    print(f"wrote {options.output}")


if __name__ == "__main__":
    main()
