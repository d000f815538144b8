"""The four float types, and where a threshold falls in each.

Every constant is rounded here, ahead of time, so that no runtime can round it differently or skip the rounding.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Literal, NamedTuple, get_args

DType = Literal["float16", "bfloat16", "float32", "float64"]
DTYPES: tuple[DType, ...] = get_args(DType)

_DIGITS = {"float16": 11, "bfloat16": 8, "float32": 24, "float64": 53}
_LEAST_EXPONENT = {"float16": -13, "bfloat16": -125, "float32": -125, "float64": -1021}


def widened(dtype: DType) -> DType:
    """The type that arithmetic is done in."""
    return "float64" if dtype == "float64" else "float32"


def epsilon(dtype: DType) -> float:
    """The step from 1 to the next float."""
    return 2.0 ** (1 - _DIGITS[dtype])


def largest_finite(dtype: DType) -> float:
    return (2 - epsilon(dtype)) * 2.0 ** (2 - _LEAST_EXPONENT[dtype])


def rounded(value: float, dtype: DType) -> float:
    """As torch rounds: to a narrow type by way of float32."""
    return _on_grid(_on_grid(value, widened(dtype), round), dtype, round)


def rounded_down(value: float, dtype: DType) -> float:
    return _on_grid(value, dtype, math.floor)


def _on_grid(value: float, dtype: DType, rounding: Callable[[float], int]) -> float:
    if math.isinf(value):
        return value
    step = 2.0 ** (max(math.frexp(value)[1], _LEAST_EXPONENT[dtype]) - _DIGITS[dtype])
    return rounding(value / step) * step


class Cut(NamedTuple):
    """A threshold on the scale of the scores: a label is true above `at`. Results keep to the other two."""

    at: float
    least_true: float
    most_false: float


@cache
def cut_of(threshold: float, is_logit: bool, dtype: DType) -> Cut:
    """The threshold is a probability, and is first rounded to the dtype."""
    probability = rounded(threshold, dtype)
    if probability == 1:
        return Cut(*[math.inf if is_logit else 1.0] * 3)
    # The smallest float16 values are further apart than epsilon says.
    least_step = 2.0**-24 * (dtype == "float16")
    if is_logit:
        at = math.log(probability / (1 - probability))
        # Wide enough to survive a sigmoid in that dtype.
        margin = max(epsilon(dtype) * (2 / (1 - probability) + abs(at)), 2 * least_step / probability)
    else:
        at, margin = probability, max(0.75 * epsilon(dtype) * probability, least_step)  # Rounds to the next float.
    return Cut(at, rounded(at + margin, dtype), rounded(at - margin, dtype))
