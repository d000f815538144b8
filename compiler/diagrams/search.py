"""Compiles a component to a diagram by deciding its labels down a tree, merging equal states.

    not a or not b      ->      either(both(not a, either(not b, b)), both(a, not b))

A state is what remains of the statements that decided labels have touched. The result is an AND/OR decision
diagram (Mateescu, Dechter and Marinescu, 2008). A plain BDD has no `and` nodes, so a tree of implications
would be as deep as it is large. PySDD's diagrams, before smoothing, are two to four times smaller on ROAD-R
and sudoku, but three times deeper and far slower to build on FunCat. And its search is bounded by time, which
rules out builds that give the same bytes on every machine.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ...runtime.stored.rules import Statement, literal_of
from .diagram import Diagram
from .residues import BROKEN, SATISFIED, Residues

State = frozenset[int]
# For false and then true: the state of each child, or None if that value breaks a statement.
Branches = list[tuple[State, ...] | None]


class TooLarge(Exception):
    pass


class Search:
    """One attempt, down one tree. `steps` counts its work."""

    def __init__(
        self, statements: Sequence[Statement], order: Sequence[int], children: Mapping[int, list[int]]
    ) -> None:
        self.steps = 0
        self._order = order
        self._children = children
        self._residues = Residues({label: index for index, label in enumerate(order)})
        self._parent = {child: label for label in order for child in children[label]}
        self._branch_to: dict[tuple[int, int], int] = {}
        self._starting: defaultdict[int, set[int]] = defaultdict(set)
        for residue in map(self._residues.of, statements):
            if residue != SATISFIED:
                self._starting[self._residues.next_label[residue]].add(residue)

    def run(self, diagram: Diagram, most_steps: int, more_per_label: int = 0) -> int | None:
        """The root; None if no labelling is valid."""
        states: dict[int, dict[State, Branches]] = {label: {} for label in self._order}
        states[self._order[0]][frozenset()] = []
        for label in self._order:
            most_steps += more_per_label
            for state, branches in states[label].items():
                branches += [self._decide(state, literal_of(label, negated)) for negated in (True, False)]
                if self.steps > most_steps:
                    raise TooLarge
                for branch in filter(None, branches):
                    for child, child_state in zip(self._children[label], branch, strict=True):
                        states[child].setdefault(child_state, [])

        parts: dict[int, dict[State, int | None]] = {}
        for label in reversed(self._order):
            below = [parts.pop(child) for child in self._children[label]]
            parts[label] = {state: _join(diagram, label, each, below) for state, each in states.pop(label).items()}
        return parts[self._order[0]][frozenset()]

    def _decide(self, state: State, literal: int) -> tuple[State, ...] | None:
        label, residues = literal // 2, self._residues
        children = self._children[label]
        kept, changed = set(), set()
        for residue in state | self._starting[label]:
            if residues.next_label[residue] == label:
                changed.add(residues.decide(residue, literal))
            else:
                kept.add(residue)
        self.steps += len(state) + len(changed) + len(children) + 10
        if BROKEN in changed or not self._simplify(kept, changed - kept - {SATISFIED}):
            return None
        if len(children) == 1:
            return (frozenset(kept),)
        by_child: dict[int, list[int]] = {child: [] for child in children}
        for residue in kept:
            by_child[self._child_towards(label, residues.next_label[residue])].append(residue)
        return tuple(map(frozenset, by_child.values()))

    def _simplify(self, kept: set[int], new: set[int]) -> bool:
        """Add the new residues, dropping subsumed clauses so that more states merge. False at a plain dead end."""
        clause = self._residues.clause
        kept |= new
        clauses = [(residue, literals) for residue in kept if (literals := clause[residue])]
        refuted = {literal ^ 1 for _, literals in clauses if len(literals) == 1 for literal in literals}
        longer = [(residue, literals) for residue, literals in clauses if len(literals) > 1]
        self.steps += len(clauses) + len(longer) * len(new) // 4
        if any(literals <= refuted for _, literals in clauses):
            return False
        fresh = [literals for residue, literals in clauses if residue in new]
        for residue, literals in longer:
            rivals = (other for _, other in clauses) if residue in new else fresh
            if any(map(literals.__gt__, rivals)):
                kept.remove(residue)
        return True

    def _child_towards(self, label: int, descendant: int) -> int:
        if (label, descendant) not in self._branch_to:
            child = descendant
            while self._parent[child] != label:
                child = self._parent[child]
                self.steps += 1
            self._branch_to[label, descendant] = child
        return self._branch_to[label, descendant]


def _join(diagram: Diagram, label: int, branches: Branches, below: list[dict[State, int | None]]) -> int | None:
    """False comes first, and so wins a tie."""
    ways: list[tuple[int, list[int]]] = []
    for negated, branch in zip((True, False), branches, strict=True):
        if branch is not None:
            found = [part for parts, state in zip(below, branch, strict=True) if (part := parts[state]) is not None]
            if len(found) == len(below):
                ways.append((diagram.literal(literal_of(label, negated)), [diagram.all_of(found)] if found else []))
    if len(ways) < 2:
        return diagram.all_of([ways[0][0], *ways[0][1]]) if ways else None
    (false, rest), (true, other_rest) = ways
    if rest == other_rest:
        return diagram.all_of([diagram.either(false, true), *rest])
    return diagram.either(diagram.all_of([false, *rest]), diagram.all_of([true, *other_rest]))
