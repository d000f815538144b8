"""Float constants that survive a runtime's compression.

OpenVINO folds whatever is constant, and then saves each float as a float16, which rounds a margin onto its threshold.
It leaves integers alone. So a number that float16 lacks is stored as integers, and added to a zero that comes from
the scores. Nothing can fold that, and the number is put together exactly each time the graph runs.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from onnx import TensorProto

from .graph import Graph

# The largest power of two in an int32.
_MOST_BITS = 30


class FloatConstants:
    def __init__(self, graph: Graph, scores: str) -> None:
        """`scores` is one column of the input, of shape (1, batch)."""
        self.graph = graph
        # A sum, so that it has one element even if the batch is empty. Not even a NaN is greater than itself.
        total = graph.node("ReduceSum", scores, graph.constant([1]), keepdims=1)
        self._zero = graph.node("Cast", graph.node("Greater", total, total), to=TensorProto.INT32)

    def matrix(self, values: ArrayLike) -> str:
        array = np.asarray(values, np.float32)
        if _fits_float16(array):
            return self.graph.constant(array, np.float32)
        if (is_infinite := np.isinf(array)).any():
            parts = self.matrix(np.where(is_infinite, 0, array)), self.matrix(np.where(is_infinite, array, 0))
            return self.graph.node("Add", *parts)
        integers, powers = (
            np.reshape(each, array.shape) for each in zip(*map(_split, array.ravel().tolist()), strict=True)
        )
        result = self._floats(integers)
        for op, bits in (("Mul", powers.clip(min=0)), ("Div", (-powers).clip(min=0))):
            while bits.any():
                step = bits.clip(max=_MOST_BITS)
                result, bits = self.graph.node(op, result, self._floats(1 << step)), bits - step
        return result

    def _floats(self, integers: ArrayLike) -> str:
        hidden = self.graph.node("Add", self._zero, self.graph.constant(integers, np.int32))
        return self.graph.node("Cast", hidden, to=TensorProto.FLOAT)


def _fits_float16(values: ArrayLike) -> bool:
    """Whether float16 holds each exactly, and as a normal number, since some hardware reads the others as 0."""
    sizes = np.nan_to_num(np.abs(np.asarray(values, np.float32)), posinf=0)
    is_in_range = (sizes == 0) | ((sizes >= 2.0**-14) & (sizes < 2.0**16))
    return bool(is_in_range.all() and (np.frexp(sizes)[0] * 2**11 % 1 == 0).all())


def _split(value: float) -> tuple[int, int]:
    """Splits into an int32 and an exponent of two. That is a multiple of 30 if it can be, so that few differ."""
    whole, denominator = value.as_integer_ratio()
    power = 1 - denominator.bit_length()
    while abs(whole) >> _MOST_BITS:
        whole, power = whole >> 1, power + 1
    shift = power % _MOST_BITS
    return (whole << shift, power - shift) if math.frexp(whole)[1] + shift <= _MOST_BITS else (whole, power)
