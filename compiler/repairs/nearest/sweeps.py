"""Lowers implications to a program: the largest value that implies each label, and the smallest that it implies.

    a -> b -> c         ->      highest(b) = max(b, a)              lowest(b) = min(b, c)
                                highest(c) = max(c, highest(b))     lowest(a) = min(a, lowest(b))

Literals that imply each other share their bounds, so the sweeps follow the graph of strong components (Aspvall,
Plass and Tarjan, 1979), whose order also gives a valid labelling to settle ties by. A long list of exclusive
literals is arranged as a tree of nodes that mean "one of these", which keeps the work linear in its length.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import combinations, count

from scipy.sparse import coo_array, csgraph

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
    width = len(columns)
    pairs = _pairs(exclusions, width)
    graph = _Graph(pairs, width)
    circuit = Circuit()
    leaves = [circuit.leaf("score", column) for column in columns]
    literals = [literal_of(label) for label in columns[:bounded]]
    highest, lowest = (graph.sweep(circuit, op, literals) for op in ("max", "min"))
    circuit.strata = [dict(enumerate(highest + lowest))]
    slot, steps = in_own_slots(circuit, leaves, [earliest(circuit, circuit.live_nodes())])
    # False wins a tie if it can do so everywhere.
    is_false_valid = not any(is_negated(first) and is_negated(second) for first, second in pairs)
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


class _Graph:
    """Of implications. A strong component goes by its least literal."""

    def __init__(self, pairs: Sequence[tuple[int, int]], width: int) -> None:
        causes = [literal for pair in pairs for literal in pair]
        effects = [literal ^ 1 for pair in pairs for literal in pair[::-1]]
        size = max(literal_of(width), (max(causes, default=0) | 1) + 1)
        matrix = coo_array(([True] * len(causes), (causes, effects)), shape=(size, size))
        least: dict[int, int] = {}
        numbers = csgraph.connected_components(matrix, connection="strong")[1].tolist()
        self._component = [least.setdefault(number, literal) for literal, number in enumerate(numbers)]
        self._members: defaultdict[int, list[int]] = defaultdict(list)
        for literal in range(literal_of(width)):
            self._members[self._component[literal]].append(literal)
        # For each op, the components whose results it takes in.
        self._reads: dict[Lattice, dict[int, list[int]]] = {
            op: {component: [] for component in least.values()} for op in ("max", "min")
        }
        for cause, effect in zip(causes, effects, strict=True):
            if (before := self._component[cause]) != (after := self._component[effect]):
                self._reads["max"][after].append(before)
                self._reads["min"][before].append(after)
        self._order = list(TopologicalSorter(self._reads["max"]).static_order())
        self._position = {component: place for place, component in enumerate(self._order)}

    def is_after_negation(self, literal: int) -> bool:
        return self._position[self._component[literal]] > self._position[self._component[literal ^ 1]]

    def sweep(self, circuit: Circuit, op: Lattice, literals: Sequence[int]) -> list[int]:
        """For each literal, the node of the `op` over all that imply it, or over all that it implies."""
        reads, order = self._reads[op], self._order if op == "max" else self._order[::-1]
        needed = {self._component[literal] for literal in literals}
        for component in reversed(order):
            if component in needed:
                needed.update(reads[component])
        result: dict[int, int] = {}
        for component in filter(needed.__contains__, order):
            operands = [result[other] for other in reads[component] if other in result]
            for literal in self._members.get(component, ()):
                score = circuit.leaf("score", label_of(literal))
                operands.append(circuit.negation(score) if is_negated(literal) else score)
            if operands:
                result[component] = circuit.combine(op, operands)
        return [result[self._component[literal]] for literal in literals]
