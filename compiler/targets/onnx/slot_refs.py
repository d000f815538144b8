"""A routine overwrites the slots of one table, and an ONNX value never changes. So the table is never built.

Each slot refers to its place in the matrix that last wrote it, and a step gathers only the slots that it reads.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter

from .graph import Graph

# Where a slot's values are: the name of a matrix of shape (height, batch), an index on its first axis, and its height.
Ref = tuple[str, int, int]
matrix_of = itemgetter(0)


def refs_in(matrix: str, height: int) -> list[Ref]:
    return [(matrix, number, height) for number in range(height)]


def in_one_matrix(refs: Iterable[Ref]) -> bool:
    return len(set(map(matrix_of, refs))) == 1


def stack(graph: Graph, refs: Sequence[Ref]) -> str:
    """Returns the slots as one matrix, in this order."""
    runs = [list(run) for _, run in groupby(refs, matrix_of)]
    sliced = [matrix for (matrix, _, height), *_ in runs if height > 1]
    if len(sliced) <= 2 * len(set(sliced)):
        return graph.concat([pick(graph, run) for run in runs])
    matrix, place = pool(graph, refs)
    return graph.gather(matrix, [place[ref] for ref in refs])


def pool(graph: Graph, refs: Iterable[Ref]) -> tuple[str, dict[Ref, int]]:
    """Returns a matrix that holds each of the slots, and their indices in it."""
    distinct = sorted(set(refs))
    parts = [list(part) for _, part in groupby(distinct, matrix_of)]
    if len(parts) == 1:
        return matrix_of(distinct[0]), {ref: ref[1] for ref in distinct}
    return graph.concat([pick(graph, part) for part in parts]), {ref: place for place, ref in enumerate(distinct)}


def pick(graph: Graph, refs: Sequence[Ref]) -> str:
    """Returns slots that lie in one matrix as a matrix of their own."""
    matrix, _, height = refs[0]
    numbers = [number for _, number, _ in refs]
    return matrix if len(numbers) == height and numbers == list(range(height)) else graph.gather(matrix, numbers)
