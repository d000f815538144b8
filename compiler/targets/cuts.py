"""The constants of templates/torch/thresholds.py.j2 for float32 scores, by the same arithmetic."""

import math
import struct
from collections.abc import Callable
from typing import NamedTuple

# Maps probabilities to logits.
Logit = Callable[[list[float]], list[float]]

_EPSILON = 2.0**-23
# The torch code stores thresholds as whole multiples of this.
_THRESHOLD_STEP = 2.0**-80


class Threshold(NamedTuple):
    """On the scale of the scores."""

    cut: float
    least_true: float
    most_false: float


def float32_thresholds(thresholds: tuple[float, ...], logit: Logit | None) -> list[Threshold]:
    """`logit` is None if the scores are probabilities."""
    rounded = [_as_float32(math.floor(each / _THRESHOLD_STEP) * _THRESHOLD_STEP) for each in thresholds]
    result = []
    for threshold, cut in zip(rounded, logit(rounded) if logit and rounded else rounded, strict=True):
        margin = _EPSILON * (2.0 / (1.0 - threshold) + abs(cut)) if logit else 0.75 * _EPSILON * threshold
        result.append(Threshold(cut, _as_float32(cut + margin), _as_float32(cut - margin)))
    return result


def detection_cut(threshold: float, logit: Logit | None) -> float:
    rounded = _as_float32(threshold)
    return logit([rounded])[0] if logit else rounded


def _as_float32(value: float) -> float:
    rounded: float = struct.unpack("f", struct.pack("f", value))[0]
    return rounded
