"""PiShield's `ClausesGroup`, built on shieldc's passes."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from typing import Any

import networkx as nx

from shieldc.compat.centrality import MEASURES, Values, centrality_of
from shieldc.compat.constraint_groups import ConstraintsGroup, split_constraints
from shieldc.compat.literals import Literal, literal_from, literal_number
from shieldc.compat.rules import Clause, Constraint, Matrix, checked_list, coherence, rule_of, rule_set_of
from shieldc.compiler.frontend import ir
from shieldc.compiler.passes.compact import compact, subsumed_by
from shieldc.compiler.passes.normalise import normalise
from shieldc.compiler.passes.resolve import ClausePool, Contradiction, resolve
from shieldc.compiler.repairs.refusals import check_satisfiable, explaining_contradiction, explaining_resolution
from shieldc.compiler.support.limits import DEFAULT_MAX_RULES, Budget
from shieldc.runtime.errors import ShieldError
from shieldc.runtime.stored.rules import Head

# The name of a measure, or the labels first to last. None takes them as `atoms` lists them.
Centrality = str | Iterable[int] | None

_BUDGET = Budget.of(DEFAULT_MAX_RULES)
_MOST_DRAWS = 1000


class ClausesGroup:
    """A set of clauses. Iteration follows `clauses`; `coherent_with` follows `clauses_list`, the order given."""

    def __init__(self, clauses: Iterable[Clause]) -> None:
        self.clauses_list = checked_list(Clause, clauses)
        self.clauses = frozenset(clauses if isinstance(clauses, frozenset) else self.clauses_list)

    @classmethod
    def from_constraints_group(cls, group: ConstraintsGroup) -> "ClausesGroup":
        return cls(map(Clause.from_constraint, group))

    @classmethod
    def random(
        cls, max_clauses: int, num_classes: int, coherent_with: Any = (), min_clauses: int = 0
    ) -> "ClausesGroup":
        """Draws `max_clauses` and keeps those that all the given rows obey, until it has kept `min_clauses`."""
        kept: list[Clause] = []
        for _ in range(_MOST_DRAWS):
            drawn = [Clause.random(num_classes) for _ in range(max_clauses - len(kept))]
            kept += (each for each in drawn if not len(coherent_with) or each.coherent_with(coherent_with).all())
            if len(kept) >= min_clauses:
                return cls(kept)
        raise ShieldError(f"of at most {max_clauses} random clauses, the rows never obeyed {min_clauses}")

    def atoms(self) -> set[int]:
        # One union at a time gives PiShield's order, by which centralities break ties.
        return reduce(set.union, (each.atoms() for each in self), set[int]())

    def add_detection_label(self, forced: bool = False) -> "ClausesGroup":
        """Adds a label 0 that must be true for any clause to apply. If `forced`, every other label implies it."""
        implying = [Clause([Literal(0, True), Literal(atom + 1, False)]) for atom in self.atoms() if forced]
        return ClausesGroup([*(each.shift_add_n0() for each in self), *implying])

    def compacted(self) -> "ClausesGroup":
        """Returns the group without its subsumed clauses."""
        if Clause([]) in self.clauses:
            return ClausesGroup([Clause([])])
        subsumed = subsumed_by(map(_ir_clause, self))
        longest_first = sorted(self, key=len, reverse=True)
        return ClausesGroup(each for each in longest_first if _ir_clause(each).literals not in subsumed)

    def resolution(self, atom: int) -> tuple[ConstraintsGroup, "ClausesGroup"]:
        """Eliminates a label. Returns the rules with it as their head, and the clauses left for the other labels."""
        rules, others = ConstraintsGroup(self._rules_of(atom)), [Clause([])]
        if others[0] not in self.clauses:
            constraints = self._constraints()
            with _resolving(constraints, (int(atom),)) as clauses:
                pool = ClausePool(clauses, _BUDGET)
                with suppress(Contradiction):
                    pool.eliminate(int(atom))
                    others = [Clause(map(literal_from, each.literals)) for each in pool.remaining()]
        return rules, ClausesGroup(others)

    def graph(self) -> "nx.Graph[Hashable]":
        """Returns the bipartite graph of labels and clauses. A node's `kind` is "atom" or "clause"."""
        graph: nx.Graph[Hashable] = nx.Graph()
        graph.add_nodes_from(self.atoms(), kind="atom")
        graph.add_nodes_from(self, kind="clause")
        graph.add_edges_from((clause, each.atom) for clause in self for each in clause)
        return graph

    @staticmethod
    def centrality_measures() -> list[str]:
        return list(MEASURES)

    def centrality(self, centrality: str) -> Values:
        """Returns the centrality of each node of `graph()`. The prefix `rev-` reverses the ranking."""
        return centrality_of(self.graph(), centrality)

    def stratify(self, centrality: Centrality) -> list[ConstraintsGroup]:
        """Returns strata that make every clause hold. Less central labels are decided first."""
        return stratified(self, order_of(self, centrality))

    def coherent_with(self, preds: Any) -> Matrix:
        """Returns whether each row obeys each clause, as a matrix of shape (rows, clauses)."""
        return coherence(self.clauses_list, preds)

    def _rules_of(self, atom: int) -> list[Constraint]:
        heads = Literal(atom, True), Literal(atom, False)
        return [
            each.fix_head(head) for each in self for head in heads if head in each.literals and not each.always_true()
        ]

    def _constraints(self) -> list[Constraint]:
        if Clause([]) in self.clauses:
            raise ShieldError("the group holds the empty clause, which no labels can obey")
        return [each.fix_head(min(each)) for each in self]

    def __add__(self, other: "ClausesGroup") -> "ClausesGroup":
        return ClausesGroup(self.clauses | other.clauses)

    def __len__(self) -> int:
        return len(self.clauses)

    def __iter__(self) -> Iterator[Clause]:
        return iter(self.clauses)

    def __str__(self) -> str:
        return "\n".join(map(str, self))

    def __repr__(self) -> str:
        return f"ClausesGroup({list(self)})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClausesGroup) and self.clauses == other.clauses

    def __hash__(self) -> int:
        return hash(self.clauses)


def order_of(group: ClausesGroup, centrality: Centrality) -> list[int]:
    """Returns the labels in order. Those that a given list leaves out come last."""
    atoms = group.atoms()
    if isinstance(centrality, str):
        return sorted(atoms, key=group.centrality(centrality).__getitem__)
    listed = list(atoms) if centrality is None else [int(label) for label in centrality]
    if len(set(listed)) < len(listed) or min(listed, default=0) < 0:
        raise ShieldError(f"expected an order of different labels, from 0 up; found {listed}")
    return listed + sorted(atoms.difference(listed))


def stratified(group: ClausesGroup, order: Sequence[int]) -> list[ConstraintsGroup]:
    with _resolving(group._constraints(), tuple(order), must_hold=True) as clauses:
        heads = {head.label: head for head in resolve(clauses, order, _BUDGET)}
    # PiShield first compacts once the last label has its rules, and a redundant one can change that label's scores.
    heads.update({last: Head(last, tuple(map(rule_of, group._rules_of(last)))) for last in order[-1:]})
    return ConstraintsGroup(split_constraints(list(heads.values()), order)).stratify()


@contextmanager
def _resolving(
    constraints: Sequence[Constraint], order: tuple[int, ...], must_hold: bool = False
) -> Iterator[tuple[ir.Clause, ...]]:
    """Yields the compacted clauses, and turns a failure of resolution in the block into a located error."""
    rules = rule_set_of(constraints, 1 + max([0, *order, *(max(each.atoms()) for each in constraints)]))
    if must_hold:
        check_satisfiable(rules)
    clauses = compact(normalise(rules, _BUDGET))
    with explaining_contradiction(rules), explaining_resolution(rules, clauses, order, (), _BUDGET):
        yield clauses


def _ir_clause(clause: Clause) -> ir.Clause:
    return ir.Clause(tuple(sorted(map(literal_number, clause))), ())
