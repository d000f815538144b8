"""PiShield's detection threshold. `shieldc.compile(detection_threshold=...)` builds the same into a shield."""

from collections.abc import Callable

from torch import Tensor

PutBack = Callable[[Tensor], Tensor]


class DetectionThreshold:
    """Picks the rows whose column 0, the score of there being an object, is above `threshold`."""

    __module__ = "shieldc.compat"  # Pickles name the class, and must outlive any move of this file.

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold

    def cutter(self, preds: Tensor) -> Callable[[Tensor], tuple[Tensor, PutBack]]:
        """A function that cuts the rows detected in `preds`, less column 0, out of any tensor of that shape.

        It also returns a function that puts corrected rows into a copy of that tensor.
        """
        detected = preds[..., 0] > self.threshold

        def cut(whole: Tensor) -> tuple[Tensor, PutBack]:
            def put_back(rows: Tensor) -> Tensor:
                merged = whole.clone()
                merged[..., 1:][detected] = rows
                return merged

            return whole[..., 1:][detected], put_back

        return cut
