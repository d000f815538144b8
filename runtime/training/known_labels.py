"""A batch's true labels, of which the negative and NaN ones are unknown and take no part in a loss or a count."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..errors import ShieldError

LossFunction = Callable[[Tensor, Tensor], Tensor]


class KnownLabels:
    """`values` are the labels on the model's device. `given` is the batch's own tensor, read only if on the CPU."""

    def __init__(self, values: Tensor, given: Tensor) -> None:
        self.values = values
        self.given = given
        self.known = values >= 0.0
        # False also where finding out would make the host wait.
        self.is_complete = not given.dtype.is_signed or (given.is_cpu and bool(given.min() >= 0))

    def has_none_in(self, columns: Sequence[int]) -> bool:
        return not self.is_complete and self.given.is_cpu and not (self.given[..., list(columns)] >= 0).any()

    @property
    def weight(self) -> Tensor:
        """The batch's weight in a mean: the number of known labels, over the number of columns."""
        return self.known.sum().double() / self.known.size(-1)

    def matches(self, predicted: Tensor) -> Tensor:
        return (predicted == (self.values > 0.5)) & self.known

    def mean_loss(self, loss_fn: LossFunction, scores: Tensor, is_logits: bool) -> Tensor:
        """Returns the mean loss over the known labels, or 0 if there is none."""
        targets = self.values.to(scores.dtype)
        if self.is_complete:
            return _one_number(loss_fn(scores, targets))
        # Picking out the known entries would lose the columns, which loss_fn may weigh. So the others become
        # a false label that is predicted perfectly, though not by a score of 0, whose logarithm is infinite.
        tiny = torch.finfo(scores.dtype).tiny
        blank, false = torch.full_like(scores, math.log(tiny) if is_logits else tiny), torch.zeros_like(targets)
        loss = _one_number(loss_fn(scores.where(self.known, blank), targets.where(self.known, false))).double()
        # Torch may divide by a Python number as by its reciprocal, and the share of all must be exactly 1.
        share = self.known.sum().double() / self.known.new_full([], self.known.numel(), dtype=torch.float64)
        # Under label smoothing, even a perfect prediction has a loss.
        excess = loss_fn(blank, false).detach().double().nan_to_num() * (1 - share)
        return torch.where(share > 0, (loss - excess) / share.clamp(min=1 / self.known.numel()), 0.0)


def _one_number(loss: Tensor) -> Tensor:
    if loss.numel() != 1:
        raise ShieldError(f"expected loss_fn to return one number, the batch's mean; found shape {list(loss.shape)}")
    return loss
