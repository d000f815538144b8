"""Subsumption elimination: drops every clause that contains another.

    a or b
    a or b or c     ->      a or b

Clauses are looked up in a set-trie (Savnik, 2013). Scanning the clauses that share a literal would be
quadratic in a large `at most 1 of` group, where every literal is in as many clauses as there are labels.
"""

from collections.abc import Iterable

from ..frontend.ir import Clause

_Node = dict[int, "_Node | Clause"]


class SubsetIndex:
    """Finds a clause among those added that a given clause contains. `visits` counts the work done."""

    def __init__(self) -> None:
        self._root: _Node = {}
        self.visits = 0

    def add(self, clause: Clause) -> None:
        """The clause must not be empty, nor contain one that was added before."""
        node = self._root
        for literal in clause.literals[:-1]:
            child = node.setdefault(literal, {})
            assert isinstance(child, dict)
            node = child
        node[clause.literals[-1]] = clause

    def subset_of(self, literals: Iterable[int]) -> Clause | None:
        wanted = set(literals)
        nodes = [self._root]
        for node in nodes:
            for literal in node.keys() & wanted:
                child = node[literal]
                if type(child) is not dict:
                    self.visits += len(nodes)
                    return child  # type: ignore[return-value]  # isinstance would slow the hottest loop
                nodes.append(child)
        self.visits += len(nodes)
        return None


def compact(clauses: tuple[Clause, ...]) -> tuple[Clause, ...]:
    """The clauses must be distinct and not empty. Those kept stay in their order."""
    subsumed = subsumed_by(clauses)
    return tuple(clause for clause in clauses if clause.literals not in subsumed)


def subsumed_by(clauses: Iterable[Clause]) -> dict[tuple[int, ...], Clause]:
    """Maps the literals of each subsumed clause to a clause that subsumes it."""
    index = SubsetIndex()
    subsumed = {}
    by_length = sorted(clauses, key=lambda clause: len(clause.literals))
    for clause in by_length:
        is_shortest = len(clause.literals) == len(by_length[0].literals)
        if not is_shortest and (shorter := index.subset_of(clause.literals)):
            subsumed[clause.literals] = shorter
        else:
            index.add(clause)
    return subsumed
