"""PiShield's detection threshold. `shieldc.compile(detection_threshold=...)` builds the same into a shield."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

PutBack = Callable[[Tensor], Tensor]


class DetectionThreshold:
    """Picks the rows whose column 0, the score of there being an object, is above `threshold`."""

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold

    def cut(self, preds: Tensor, mask: Tensor) -> tuple[Tensor, PutBack]:
        """Returns the masked rows without column 0, and a function that puts corrected ones back."""
        return preds[..., 1:][mask], partial(self.uncut, preds, mask)

    def uncut(self, init: Tensor, mask: Tensor, preds: Tensor) -> Tensor:
        """Returns a copy of `init`, with `preds` in the place of what `cut` takes."""
        merged = init.clone()
        merged[..., 1:][mask] = preds
        return merged

    def cutter(self, preds: Tensor) -> Callable[[Tensor], tuple[Tensor, PutBack]]:
        """Returns a function that cuts the rows detected in `preds` out of any tensor of that shape."""
        detected = preds[..., 0] > self.threshold
        return lambda whole: self.cut(whole, detected)
