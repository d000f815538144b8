"""PiShield's training and test loops."""

import torch
from torch import Tensor
from torch.nn import Module

from shieldc.compat.layer import ShieldLayer, clamp_ratio
from shieldc.runtime.batches import Batches, LossFunction, count_true, sum_over_batches
from shieldc.runtime.training import train_epoch


class _FirstColumns(Module):
    def __init__(self, model: Module, width: int) -> None:
        super().__init__()
        self.model = model
        self.width = width

    def forward(self, inputs: object) -> Tensor:
        scores: Tensor = self.model(inputs)
        return scores[..., : self.width]


def train(
    dataloader: Batches,
    model: Module,
    clayer: ShieldLayer,
    loss_fn: LossFunction,
    optimizer: torch.optim.Optimizer,
    device: torch.device | str,
    ratio: float = 1.0,
) -> float:
    """`shieldc.train_epoch` on `device`. Columns past `clayer.num_classes` take no part in the loss."""
    width = clayer.num_classes
    return train_epoch(
        _FirstColumns(model.to(device), width),
        clayer.to(device).shield,
        ((inputs, labels[..., :width]) for inputs, labels in dataloader),
        loss_fn=loss_fn,
        optimizer=optimizer,
        ratio=clamp_ratio(ratio),
    )


def test(
    dataloader: Batches, model: Module, clayer: ShieldLayer, loss_fn: LossFunction, device: torch.device | str
) -> tuple[float, list[Tensor]]:
    """The loss, and each label's accuracy in percent. Leaves the model in eval mode.

    As in PiShield, the loss is the sum over batches divided by the number of rows; `shieldc.evaluate` gives the mean.
    """

    def measure(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        corrected = clayer(scores)
        return loss_fn(corrected, labels.to(scores.dtype)), count_true((corrected > 0.5) == (labels > 0.5))

    clayer.to(device)
    with torch.no_grad():
        rows, (loss, right) = sum_over_batches(model.to(device).eval(), dataloader, torch.device(device), measure)
    return float(loss) / rows, list((100 * right / rows).float().cpu())


# Or pytest would collect it from any test module that imports it.
test.__test__ = False  # type: ignore[attr-defined]
