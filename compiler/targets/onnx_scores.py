"""The ONNX nodes before and after a program. They mirror templates/torch/, for float32 scores.

`Where` is slow in ONNX Runtime, so the default path selects by arithmetic.
"""

import math
from collections.abc import Collection

import numpy as np

from ...runtime.stored.manifest import Settings
from ...runtime.stored.plan import CERTAIN, Program
from .cuts import detection_cut, float32_thresholds
from .onnx.graph import Graph
from .onnx.steps import Line, lines_of, stack


class ScoreNodes:
    """Unless it is said otherwise, a value has the shape (batch, labels)."""

    def __init__(self, graph: Graph, settings: Settings, width: int) -> None:
        self._graph, self._settings, self._width = graph, settings, width
        self._logits = settings.scores == "logits"
        self._logit = _logit if self._logits else None
        self._thresholds = float32_thresholds(settings.thresholds, self._logit)
        self._dtype = np.float64 if settings.thresholds else np.float32

    @property
    def total(self) -> str:
        """The sum of a score and its negation."""
        return self._number(0.0 if self._logits else 1.0)

    def centred(self, scores: str) -> str:
        """Maps each threshold to 0.5, or to 0 for logits."""
        if not self._thresholds:
            return scores
        node, half = self._graph.node, self._number(0.5)
        wide, cut = self._graph.cast(scores, np.float64), self._cut()
        if self._logits:
            return node("Sub", wide, cut)
        share = node("Div", node("Sub", wide, cut), node("Sub", self.total, cut))
        above = node("Add", node("Add", half, node("Mul", share, half)), self._number(2.0**-53))
        return node("Where", node("Greater", wide, cut), above, node("Mul", node("Div", wide, cut), half))

    def loaded(self, centred: str, program: Program) -> list[Line]:
        """The first slots of the program's table."""
        graph = self._graph
        columns = lines_of(graph.node("Transpose", centred, perm=[1, 0]), self._width)
        line_of = dict(enumerate(columns))
        if ruled := sorted(program.columns[: program.ruled]):
            untied = self._off_the_threshold(stack(graph, [columns[label] for label in ruled]))
            line_of.update(zip(ruled, lines_of(untied, len(ruled)), strict=True))
        if len(program.columns) > self._width:
            shape = graph.node("Shape", stack(graph, columns[:1]))
            line_of[self._width] = Line(graph.node("Expand", self._number(CERTAIN[self._settings.scores]), shape), 0, 1)
        return [line_of[column] for column in program.columns]

    def restored(self, corrected: str, scores: str, ruled: Collection[int]) -> str:
        """Maps corrected scores back, and holds each strictly on the side of its threshold that was decided."""
        if not self._thresholds:
            return corrected
        graph, node = self._graph, self._graph.node
        moved = node("Where", node("Equal", corrected, self.centred(scores)), scores, self._uncentred(corrected))
        true = node("Max", moved, graph.constant([each.least_true for each in self._thresholds], np.float32))
        false = node("Min", moved, graph.constant([each.most_false for each in self._thresholds], np.float32))
        held = node("Where", node("Greater", corrected, self._number(0.0 if self._logits else 0.5)), true, false)
        return node("Where", self._mask(ruled), held, scores)

    def where_detected(self, corrected: str, scores: str, ruled: Collection[int]) -> str:
        """Rows without an object pass through."""
        if self._settings.detection_threshold is None:
            return corrected
        graph = self._graph
        objects = graph.cast(graph.node("Gather", scores, graph.constant([0], np.int64), axis=1), np.float64)
        cut = graph.constant(detection_cut(self._settings.detection_threshold, self._logit), np.float64)
        # Labels in no rule take the last operand too: only there does ONNX Runtime keep the sign of a zero.
        is_corrected = graph.node("And", graph.node("Greater", objects, cut), self._mask(ruled))
        return graph.node("Where", is_corrected, corrected, scores)

    def with_nans(self, corrected: str, scores: str) -> str:
        """ONNX leaves open whether a minimum keeps a NaN, and ONNX Runtime's reductions do not."""
        node = self._graph.node
        if self._settings.range_check and not self._logits:
            # Subtracts 0 or NaN. It is the cheaper way, where an infinity is no valid input.
            return node("Sub", corrected, node("Sub", scores, scores))
        # Multiplies by 1/1 or 0/0.
        is_number = self._graph.cast(node("Equal", scores, scores), np.float32)
        return node("Mul", corrected, node("Div", is_number, is_number))

    def _off_the_threshold(self, values: str) -> str:
        """As templates/torch/correct.py.j2, for any shape."""
        node, epsilon = self._graph.node, float(np.finfo(self._dtype).eps)
        if self._logits:
            is_true = self._graph.cast(node("Greater", values, self._number(0.0)), self._dtype)
            sign = node("Sub", node("Add", is_true, is_true), self._number(1.0))
            return node("Mul", node("Max", node("Abs", values), self._number(4.0 * epsilon)), sign)
        most_false = self._number(0.5 - 0.5 * epsilon)
        if self._thresholds:  # ONNX Runtime has no ThresholdedRelu for float64.
            return node("Where", node("Greater", values, self._number(0.5)), values, node("Min", values, most_false))
        return node("Min", values, node("Max", node("ThresholdedRelu", values, alpha=0.5), most_false))

    def _uncentred(self, values: str) -> str:
        node, cut = self._graph.node, self._cut()
        if self._logits:
            return self._graph.cast(node("Add", values, cut), np.float32)
        one, two = self.total, self._number(2.0)
        above = node("Sub", one, node("Mul", node("Mul", node("Sub", one, values), two), node("Sub", one, cut)))
        below = node("Mul", node("Mul", values, two), cut)
        return self._graph.cast(node("Where", node("Greater", values, self._number(0.5)), above, below), np.float32)

    def _mask(self, labels: Collection[int]) -> str:
        return self._graph.constant([label in labels for label in range(self._width)], np.bool_)

    def _cut(self) -> str:
        return self._graph.constant([each.cut for each in self._thresholds], np.float64)

    def _number(self, value: float) -> str:
        return self._graph.constant(value, self._dtype)


def _logit(probabilities: list[float]) -> list[float]:
    """By Python's logarithm, which does not vary with the CPU's vector instructions as numpy's does."""
    return [
        -math.inf if each == 0 else math.inf if each == 1 else math.log(each / (1.0 - each)) for each in probabilities
    ]
