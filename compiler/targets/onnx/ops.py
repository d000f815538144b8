"""The ops of formulas as ONNX nodes, in float32.

`Where` is slow in ONNX Runtime, so it is the last resort. `Log` and `Exp` may round differently in a vector loop and
in its tail, which would tie a row's result to its place in the batch, so both are built from exactly rounded ops.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from ...circuit.formulas import Formula, Value, apply, number
from .constants import FloatConstants

_NODES = {op: op.title() for op in ("add", "sub", "mul", "div", "min", "max", "abs", "floor", "round", "pow")}
_NODES |= {"gt": "Greater", "eq": "Equal", "is_nan": "IsNaN", "select": "Where", "rough_log": "Log"}
_LOG_2 = math.log(2)


def add_formula(floats: FloatConstants, formula: Formula, inputs: Sequence[str], elements: NDArray[np.intp]) -> str:
    """Adds the formula's nodes. `elements` is a column that says which element each index of the inputs holds."""
    graph = floats.graph

    def node(value: Value, args: list[str]) -> str:
        op, operands = value.op, value.args
        if op == "input":
            return inputs[formula.inputs.index(value.name)]
        if op == "constant":
            # On one row, ONNX Runtime is several times slower with a scalar than with a matrix of one number.
            each = value.numbers["float32"]
            return floats.matrix(np.take(each, elements) if isinstance(each, tuple) else [[each]])
        if op == "one_if":
            return graph.node("Cast", *args, to=TensorProto.FLOAT)
        if op == "above":
            kept = graph.node("ThresholdedRelu", args[0], alpha=operands[1].numbers["float32"])
            return kept if operands[2].numbers["float32"] == 0 else graph.node("Max", kept, args[2])
        if op == "select" and operands[0].op == "is_nan" and operands[0].args[0] is operands[1]:
            op, args = "with_nans", args[1:]
        return graph.node(_NODES[op], *args) if op in _NODES else add_formula(floats, _FORMULAS[op], args, elements)

    return formula.without("straight_through", "sigmoid").fold(node)


def _side(value: Value) -> Value:
    is_above = apply("one_if", value > 0)
    return is_above + is_above - 1


def _with_nans(source: Value, value: Value) -> Value:
    """Returns the value, or NaN where the source is NaN: it multiplies by 1/1 or by 0/0."""
    is_number = apply("one_if", apply("eq", source, source))
    return value * (is_number / is_number)


def _log(value: Value) -> Value:
    """The logarithm of m * 2**k. `Log` finds only the whole number k, and the limits at 0 and infinity."""
    # An exact scaling, so that nothing below overflows or underflows.
    scale = (apply("one_if", value > 2.0**32) * 2.0**32).at_least(2.0**-32)
    scaled = (value / scale).at_least(2.0**-120).at_most(2.0**100)
    # Veltkamp's splitting rounds it to one bit.
    spread = scaled * (2**23 + 1)
    power = spread - (spread - scaled)
    # log(m) = 2 atanh((m - 1) / (m + 1))
    ratio = (scaled - power) / (scaled + power)
    log_m = ratio * _polynomial(ratio * ratio, [2 / odd for odd in range(1, 10, 2)])
    return apply("round", (apply("rough_log", value) - log_m) / _LOG_2) * _LOG_2 + log_m


def _log1p(value: Value) -> Value:
    """Near 0, it makes up for what adding 1 rounds away."""
    near = value.at_least(-0.5).at_most(1)
    return _log(value + 1) + (near - (near + 1 - 1)) / (near + 1)


def _exp(value: Value) -> Value:
    clamped = value.at_least(-104).at_most(89)
    twos = apply("floor", clamped / _LOG_2)
    # The first product is exact.
    rest = clamped - twos * (355 / 512) - twos * (_LOG_2 - 355 / 512)
    return _polynomial(rest, [1 / math.factorial(term) for term in range(10)]) * apply("pow", 2, twos)


def _polynomial(value: Value, coefficients: list[float]) -> Value:
    first, *rest = coefficients
    return value * _polynomial(value, rest) + first if rest else number(first)


_FORMULAS = {each.__name__[1:]: Formula.of(each) for each in (_side, _with_nans, _log, _log1p, _exp)}
