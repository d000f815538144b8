"""Lowers implications to a program: the largest value that implies each label, and the smallest that it implies.

    a -> b -> c         ->      highest(b) = max(b, a)              lowest(b) = min(b, c)
                                highest(c) = max(c, highest(b))     lowest(a) = min(a, lowest(b))

Literals that imply each other share their bounds, so the sweeps follow the graph of strong components (Aspvall,
Plass and Tarjan, 1979), whose order also gives a valid labelling to settle ties by. A long list of exclusive
literals is arranged as a tree of nodes that mean "one of these", which keeps the work linear in its length.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import combinations, count

from ....runtime.stored.plan import Program
from ....runtime.stored.rules import is_negated, label_of, literal_of
from ...circuit.levels import earliest, in_own_slots
from ...circuit.nodes import Circuit, Lattice

_MOST_PAIRED = 6


@dataclass(frozen=True)
class Sweeps:
    program: Program
    highest: tuple[int, ...]
    lowest: tuple[int, ...]
    # The true labels of a labelling that obeys every implication.
    true: set[int]


def sweeps_of(exclusions: Iterable[Sequence[int]], columns: Sequence[int], ruled: int, bounded: int) -> Sweeps:
    """For the first `bounded` of the columns, which include every label of the exclusions."""
    graph, circuit = ImplicationGraph(exclusions, len(columns)), Circuit()
    leaves = [circuit.leaf("score", column) for column in columns]
    literals = [literal_of(label) for label in columns[:bounded]]

    def own_value(literal: int) -> list[int]:
        score = circuit.leaf("score", label_of(literal))
        return [circuit.negation(score) if is_negated(literal) else score]

    highest, lowest = (list(graph.sweep(circuit, op, literals, own_value).values()) for op in ("max", "min"))
    circuit.strata = [dict(enumerate(highest + lowest))]
    slot, steps = in_own_slots(circuit, leaves, [earliest(circuit, circuit.live_nodes())])
    # False wins a tie if it can do so everywhere.
    is_false_valid = not any(is_negated(first) and is_negated(second) for first, second in graph.pairs)
    return Sweeps(
        Program(len(slot), tuple(columns), ruled, steps),
        highest=tuple(slot[node] for node in highest),
        lowest=tuple(slot[node] for node in lowest),
        true=set() if is_false_valid else {label_of(each) for each in literals if graph.is_after_negation(each)},
    )


def _pairs(exclusions: Iterable[Sequence[int]], width: int) -> list[tuple[int, int]]:
    """Literals that are never both true. Labels from `width` on are new, and have no score."""
    pairs: list[tuple[int, int]] = []
    new_literals = count(literal_of(width), 2)
    for members in exclusions:
        while len(members) > _MOST_PAIRED:
            parts = [members[start : start + _MOST_PAIRED] for start in range(0, len(members), _MOST_PAIRED)]
            members = [next(new_literals) for _ in parts]
            for any_of, part in zip(members, parts, strict=True):
                pairs += combinations(part, 2)
                pairs += ((member, any_of ^ 1) for member in part)
        pairs += combinations(members, 2)
    return pairs


def strong_components(edges: Sequence[tuple[int, int]], size: int) -> list[int]:
    """For each node, the least node that it lies on a cycle with, or itself."""
    from scipy.sparse import coo_array, csgraph

    matrix = coo_array(([True] * len(edges), ([edge[0] for edge in edges], [edge[1] for edge in edges])), (size, size))
    least: dict[int, int] = {}
    numbers = csgraph.connected_components(matrix, connection="strong")[1].tolist()
    return [least.setdefault(number, node) for node, number in enumerate(numbers)]


class ImplicationGraph:
    """Of literals. A strong component goes by its least one."""

    def __init__(self, exclusions: Iterable[Sequence[int]], width: int) -> None:
        self.pairs = _pairs(exclusions, width)
        edges = [edge for one, other in self.pairs for edge in ((one, other ^ 1), (other, one ^ 1))]
        self._component = strong_components(edges, max(literal_of(width), 1 + max(map(max, edges), default=0)))
        self._members: defaultdict[int, list[int]] = defaultdict(list)
        for literal in range(literal_of(width)):
            self._members[self._component[literal]].append(literal)
        # For each op, the components whose results it takes in.
        self._reads: dict[Lattice, dict[int, list[int]]] = {
            op: {component: [] for component in self._component} for op in ("max", "min")
        }
        for cause, effect in edges:
            if (before := self._component[cause]) != (after := self._component[effect]):
                self._reads["max"][after].append(before)
                self._reads["min"][before].append(after)
        self._order = list(TopologicalSorter(self._reads["max"]).static_order())
        self._position = {component: place for place, component in enumerate(self._order)}

    def is_after_negation(self, literal: int) -> bool:
        return self._position[self._component[literal]] > self._position[self._component[literal ^ 1]]

    def sweep(
        self, circuit: Circuit, op: Lattice, literals: Sequence[int], nodes_of: Callable[[int], list[int]]
    ) -> dict[int, int]:
        """For each literal, the `op` of the nodes of all that imply it ("max") or that it implies ("min"), if any."""
        reads, order = self._reads[op], self._order if op == "max" else self._order[::-1]
        needed = {self._component[literal] for literal in literals}
        for component in reversed(order):
            if component in needed:
                needed.update(reads[component])
        result: dict[int, int] = {}
        for component in filter(needed.__contains__, order):
            operands = [result[other] for other in reads[component] if other in result]
            for literal in self._members.get(component, ()):
                operands += nodes_of(literal)
            if operands:
                result[component] = circuit.combine(op, operands)
        return {literal: result[self._component[literal]] for literal in literals if self._component[literal] in result}
