"""Translates a program's steps into ONNX nodes.

A program overwrites the slots of one table, and an ONNX value never changes. So the table is never built: each
slot is tracked to a line of the matrix that last wrote it, and a step collects only the lines that it reads.
"""

from collections.abc import Sequence
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np

from ....runtime.stored.plan import Program, Step
from .graph import Graph


class _Operator(NamedTuple):
    elementwise: str
    # The same over the first axis of one tensor, if ONNX has it.
    reduction: str | None = None
    # Whether a repeated operand, such as padding, can be left out.
    ignores_repeats: bool = False


_OPERATORS = {
    "min": _Operator("Min", "ReduceMin", ignores_repeats=True),
    "max": _Operator("Max", "ReduceMax", ignores_repeats=True),
    "not": _Operator("Sub"),
    "add": _Operator("Add"),
    "sub": _Operator("Sub"),
}

# Up to this many results, a node for each beats copying their operands together.
_MOST_SINGLE_RESULTS = 8
# Past this many operands, one gather and a reduction beat a gather for each.
_MOST_SEPARATE_OPERANDS = 24


class Line(NamedTuple):
    """One value for every row of the batch: line `number` of a matrix of shape (height, batch)."""

    matrix: str
    number: int
    height: int


def lines_of(matrix: str, height: int) -> list[Line]:
    return [Line(matrix, number, height) for number in range(height)]


def translate(graph: Graph, program: Program, loaded: Sequence[Line], total: str) -> dict[int, Line]:
    """What each slot holds at the end, if the first start as `loaded`. A value and its `not` add up to `total`."""
    table = dict(enumerate(loaded))
    for step in chain.from_iterable(program.strata):
        operands = [[table[slot] for slot in arg] for arg in step.args]
        table.update(enumerate(_results(graph, step, operands, total), step.out))
    return table


def stack(graph: Graph, lines: Sequence[Line]) -> str:
    """The lines as one matrix."""
    runs = [list(run) for _, run in groupby(lines, lambda line: line.matrix)]
    sliced = [run for run in runs if run[0].height > 1]
    if len(sliced) <= 2 * len({run[0].matrix for run in sliced}):
        return graph.concat([_pick(graph, run) for run in runs])
    pool, place = _pool(graph, lines)
    return graph.gather(pool, [place[line] for line in lines])


def _results(graph: Graph, step: Step, operands: list[list[Line]], total: str) -> list[Line]:
    operator = _OPERATORS[step.op]

    def apply(inputs: list[str]) -> str:
        if step.op == "not":
            inputs = [total, *inputs]
        return graph.node(operator.elementwise, *(dict.fromkeys(inputs) if operator.ignores_repeats else inputs))

    if operator.reduction and len(operands) > _MOST_SEPARATE_OPERANDS:
        pool, place = _pool(graph, list(chain.from_iterable(operands)))
        stacked = graph.gather(pool, [[place[line] for line in operand] for operand in operands])
        return lines_of(graph.node(operator.reduction, stacked, graph.constant([0], np.int64), keepdims=0), step.size)
    if step.size <= _MOST_SINGLE_RESULTS:
        return [Line(apply([_pick(graph, [line]) for line in lines]), 0, 1) for lines in zip(*operands, strict=True)]
    return lines_of(apply([stack(graph, operand) for operand in operands]), step.size)


def _pool(graph: Graph, lines: Sequence[Line]) -> tuple[str, dict[Line, int]]:
    """A matrix that holds each of the lines, and their places in it."""
    distinct = sorted(set(lines))
    parts = [list(part) for _, part in groupby(distinct, lambda line: line.matrix)]
    if len(parts) == 1:
        return distinct[0].matrix, {line: line.number for line in distinct}
    return graph.concat([_pick(graph, part) for part in parts]), {line: place for place, line in enumerate(distinct)}


def _pick(graph: Graph, lines: Sequence[Line]) -> str:
    """Lines of one matrix, as a matrix."""
    matrix, _, height = lines[0]
    numbers = [line.number for line in lines]
    return matrix if len(numbers) == height and numbers == list(range(height)) else graph.gather(matrix, numbers)
