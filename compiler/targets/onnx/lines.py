"""A routine overwrites the slots of one table, and an ONNX value never changes. So the table is never built.

Each slot is tracked to a line of the matrix that last wrote it, and a step collects only the lines that it reads.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter

from .graph import Graph

# One value for every row of the batch: a matrix of shape (height, batch), the line's number in it, and that height.
Line = tuple[str, int, int]
matrix_of = itemgetter(0)


def lines_of(matrix: str, height: int) -> list[Line]:
    return [(matrix, number, height) for number in range(height)]


def in_one_matrix(lines: Iterable[Line]) -> bool:
    return len(set(map(matrix_of, lines))) == 1


def stack(graph: Graph, lines: Sequence[Line]) -> str:
    """The lines as one matrix."""
    runs = [list(run) for _, run in groupby(lines, matrix_of)]
    sliced = [matrix for (matrix, _, height), *_ in runs if height > 1]
    if len(sliced) <= 2 * len(set(sliced)):
        return graph.concat([pick(graph, run) for run in runs])
    matrix, place = pool(graph, lines)
    return graph.gather(matrix, [place[line] for line in lines])


def pool(graph: Graph, lines: Iterable[Line]) -> tuple[str, dict[Line, int]]:
    """A matrix that holds each of the lines, and their places in it."""
    distinct = sorted(set(lines))
    parts = [list(part) for _, part in groupby(distinct, matrix_of)]
    if len(parts) == 1:
        return matrix_of(distinct[0]), {line: line[1] for line in distinct}
    return graph.concat([pick(graph, part) for part in parts]), {line: place for place, line in enumerate(distinct)}


def pick(graph: Graph, lines: Sequence[Line]) -> str:
    """Lines of one matrix, as a matrix."""
    matrix, _, height = lines[0]
    numbers = [number for _, number, _ in lines]
    return matrix if len(numbers) == height and numbers == list(range(height)) else graph.gather(matrix, numbers)
