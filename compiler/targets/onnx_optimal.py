"""The ONNX nodes around the program of an optimal shield. They mirror templates/torch/optimal.py.j2."""

import math
from collections.abc import Sequence

import numpy as np

from ...runtime.stored.manifest import Settings
from ...runtime.stored.plan import FIXED_COST, JUST_BEYOND, LOGIT_LIMIT, LOGIT_SCALE, Program
from .onnx.graph import Graph
from .onnx.steps import Line, lines_of, stack, translate

_LEAST_MARGIN = 2.0**-44
# exp(x) is the series of exp(x / 2**8), squared 8 times: within 2e-8 of the truth, relatively, up to the limit.
_SQUARINGS = 8
_TERMS = 7


class OptimalNodes:
    """A value has the shape (labels in a rule, batch)."""

    def __init__(self, graph: Graph, settings: Settings) -> None:
        self._graph, self._fixed = graph, set(settings.fixed)
        self._logits = settings.scores == "logits"
        self._dtype = np.float64 if settings.thresholds else np.float32
        self._least_size = 4.0 * float(np.finfo(self._dtype).eps)

    def repaired(self, program: Program, loaded: Sequence[Line]) -> dict[int, Line]:
        """What each column's slot holds at the end, from scores that are off the threshold."""
        graph, ruled = self._graph, program.ruled
        table = dict(enumerate(loaded))
        if not ruled:
            return table
        is_fixed = [label in self._fixed for label in program.columns[:ruled]]
        logits = lines_of(self._logits_of(stack(graph, loaded[:ruled]), is_fixed), ruled)
        shape = graph.node("Shape", stack(graph, loaded[:1]))
        values = [each * LOGIT_SCALE if self._dtype is np.float64 and each < 1 else each for each in program.constants]
        constants = [Line(graph.node("Expand", self._number(value), shape), 0, 1) for value in values]
        solved = translate(graph, program, [*logits, *loaded[ruled:], *constants], self._number(0.0))
        scores = lines_of(self._scores_of(stack(graph, [solved[slot] for slot in range(ruled)])), ruled)
        return table | {slot: line for slot, line in enumerate(scores) if not is_fixed[slot]}

    def _logits_of(self, scores: str, is_fixed: list[bool]) -> str:
        graph, node = self._graph, self._graph.node
        if self._logits:
            logits, signs = scores, node("Sign", scores)
        else:
            one = self._number(1.0)
            held = node("Min", node("Max", scores, self._number(0.0)), one)
            # In float64, or the last bit could depend on a row's place in the batch.
            odds = graph.cast(node("Div", held, node("Sub", one, held)), np.float64)
            logits = graph.cast(node("Log", odds), self._dtype)
            signs = node("Sign", node("Sub", scores, self._number(0.5)))
        sizes = node("Mul", node("Max", node("Abs", logits), self._number(self._least_size)), self._number(LOGIT_SCALE))
        finite = node("Where", node("Less", sizes, self._number(math.inf)), sizes, self._number(0.0))
        beyond = node("Mul", node("ReduceMax", finite, graph.constant([0], np.int64)), self._number(JUST_BEYOND))
        certain = node("Max", beyond, self._number(LOGIT_LIMIT * LOGIT_SCALE))
        sizes = node("Min", sizes, certain)
        if any(is_fixed):
            sizes = node(
                "Add",
                sizes,
                node("Mul", certain, graph.constant([[FIXED_COST * each] for each in is_fixed], self._dtype)),
            )
        return node("Mul", sizes, signs)

    def _scores_of(self, margins: str) -> str:
        graph, node = self._graph, self._graph.node
        sizes = self._sizes(node("Div", margins, self._number(LOGIT_SCALE)), max(self._least_size, _LEAST_MARGIN))
        if self._logits:
            return node("Mul", sizes, node("Sign", margins))
        one = graph.constant(1.0, np.float64)
        doubts = node("Div", one, node("Add", one, self._exp(graph.cast(sizes, np.float64))))
        is_true = graph.cast(node("Greater", margins, self._number(0.0)), np.float64)
        return graph.cast(node("Abs", node("Sub", is_true, doubts)), self._dtype)

    def _exp(self, sizes: str) -> str:
        """Sums and products of positive numbers never decrease, which no runtime promises of `Exp` or `Sigmoid`."""
        graph, node = self._graph, self._graph.node
        small = node("Mul", sizes, graph.constant(2.0**-_SQUARINGS, np.float64))
        *coefficients, value = (graph.constant(1 / math.factorial(term), np.float64) for term in range(_TERMS))
        for coefficient in reversed(coefficients):
            value = node("Add", node("Mul", value, small), coefficient)
        for _ in range(_SQUARINGS):
            value = node("Mul", value, value)
        return value

    def _sizes(self, logits: str, least: float) -> str:
        node = self._graph.node
        return node("Min", node("Max", node("Abs", logits), self._number(least)), self._number(LOGIT_LIMIT))

    def _number(self, value: float) -> str:
        return self._graph.constant(value, self._dtype)
