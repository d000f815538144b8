"""PiShield's training and test loops."""

import torch
from torch import Tensor
from torch.nn import Module

from shieldc.compat.hand_built import manifest_of
from shieldc.compat.layer import ShieldLayer, clamp_ratio
from shieldc.compiler.driver.shield import Shield
from shieldc.runtime.training.batches import Batches, count_true, sum_over_batches
from shieldc.runtime.training.epochs import train_epoch
from shieldc.runtime.training.known_labels import KnownLabels, LossFunction


class _FirstColumns(Module):
    def __init__(self, model: Module, width: int) -> None:
        super().__init__()
        self.model = model
        self.width = width

    def forward(self, inputs: object) -> Tensor:
        scores: Tensor = self.model(inputs)
        return scores[..., : self.width]


class _AsShield(Shield):
    """Adapts a layer of hand-built strata to `train_epoch`. Its manifest has their rules, and no strata."""

    def __init__(self, layer: ShieldLayer) -> None:
        super().__init__(
            manifest_of([rule for group in layer.stratified_constraints for rule in group], layer.num_classes)
        )
        self._layer = layer

    def forward(
        self,
        scores: Tensor,
        goal: Tensor | None = None,
        strata: int | None = None,
        dim: int = -1,
        mask: Tensor | None = None,
    ) -> Tensor:
        return self._layer._hand_built(scores, goal, strata)

    def gradual_prefix(self, ratio: float) -> tuple[list[int], int]:
        labels, count = self._layer.gradual_prefix(ratio)
        return sorted(labels), count


def train(
    dataloader: Batches,
    model: Module,
    clayer: ShieldLayer,
    loss_fn: LossFunction,
    optimizer: torch.optim.Optimizer,
    device: torch.device | str,
    ratio: float = 1.0,
) -> float:
    """Runs `shieldc.train_epoch` on `device`. Columns past `clayer.num_classes` take no part in the loss."""
    width = clayer.num_classes
    return train_epoch(
        _FirstColumns(model.to(device), width),
        _AsShield(clayer).to(device) if isinstance(clayer.constraints, list) else clayer.to(device).shield,
        ((inputs, labels[..., :width]) for inputs, labels in dataloader),
        loss_fn=loss_fn,
        optimizer=optimizer,
        ratio=clamp_ratio(ratio),
    )


def test(
    dataloader: Batches, model: Module, clayer: ShieldLayer, loss_fn: LossFunction, device: torch.device | str
) -> tuple[float, list[Tensor]]:
    """Returns the loss, and each label's accuracy in percent. Leaves the model in eval mode.

    As in PiShield, the loss is the sum over batches divided by the number of rows; `shieldc.evaluate` gives the mean.
    Negative and NaN labels are left out, and so is a row that has no other.
    """

    def measure(scores: Tensor, labels: KnownLabels) -> tuple[Tensor, ...]:
        corrected = clayer(scores)
        loss = labels.mean_loss(loss_fn, corrected, is_logits=False)
        return loss, labels.known.any(-1).sum(), count_true(labels.matches(corrected > 0.5)), count_true(labels.known)

    clayer.to(device)
    with torch.no_grad():
        _, totals = sum_over_batches(model.to(device).eval(), dataloader, torch.device(device), measure)
    loss, rows, right, known = totals
    return float(loss / rows), list((100 * right / known).float().cpu())


# Or pytest would collect it from any test module that imports it.
test.__test__ = False  # type: ignore[attr-defined]
