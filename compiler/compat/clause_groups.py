"""PiShield's set of clauses, as a view of shieldc's passes."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from typing import Any

import networkx as nx

from shieldc.compat.centrality import MEASURES, Values, centrality_of
from shieldc.compat.constraint_groups import ConstraintsGroup, split_constraints
from shieldc.compat.literals import Literal, number_of, numbered
from shieldc.compat.rules import Clause, Constraint, Matrix, all_of_kind, coherence, rule_of, rule_set_of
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
    """`clauses` is their set, which iterating follows. `clauses_list` has them as given, for `coherent_with`."""

    __module__ = "shieldc.compat"  # Pickles name the class, and must outlive any move of this file.

    def __init__(self, clauses: Iterable[Clause]) -> None:
        self.clauses_list = all_of_kind(Clause, clauses)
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
        """With a new label 0, without which no clause applies. If `forced`, each label of a clause implies it."""
        implying = [Clause([Literal(0, True), Literal(atom + 1, False)]) for atom in self.atoms() if forced]
        return ClausesGroup([*(each.shift_add_n0() for each in self), *implying])

    def compacted(self) -> "ClausesGroup":
        """Without the clauses that contain another."""
        if Clause([]) in self.clauses:
            return ClausesGroup([Clause([])])
        subsumed = subsumed_by(map(_lowered, self))
        longest_first = sorted(self, key=len, reverse=True)
        return ClausesGroup(each for each in longest_first if _lowered(each).literals not in subsumed)

    def resolution(self, atom: int) -> tuple[ConstraintsGroup, "ClausesGroup"]:
        """The rules with that label as their head, and the compacted clauses that the other labels must then obey."""
        rules, others = ConstraintsGroup(self._rules_of(atom)), [Clause([])]
        if others[0] not in self.clauses:
            constraints = self._constraints()
            with _explaining(constraints, (int(atom),)) as clauses:
                pool = ClausePool(clauses, _BUDGET)
                with suppress(Contradiction):
                    pool.eliminate(int(atom))
                    others = [Clause(map(numbered, each.literals)) for each in pool.remaining()]
        return rules, ClausesGroup(others)

    def graph(self) -> "nx.Graph[Hashable]":
        """Each clause is joined to its labels. A node's `kind` is "atom" or "clause"."""
        graph: nx.Graph[Hashable] = nx.Graph()
        graph.add_nodes_from(self.atoms(), kind="atom")
        graph.add_nodes_from(self, kind="clause")
        graph.add_edges_from((clause, each.atom) for clause in self for each in clause)
        return graph

    @staticmethod
    def centrality_measures() -> list[str]:
        return list(MEASURES)

    def centrality(self, centrality: str) -> Values:
        """Of each node of the graph. `rev-` before the name turns the values over."""
        return centrality_of(self.graph(), centrality)

    def stratify(self, centrality: Centrality) -> list[ConstraintsGroup]:
        """Strata under which every clause holds. Less central labels are decided first, and the others yield."""
        return stratified(self, order_of(self, centrality))

    def coherent_with(self, preds: Any) -> Matrix:
        """Rows by clauses."""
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
    """The labels, first to last. Those that a list leaves out follow it."""
    atoms = group.atoms()
    if isinstance(centrality, str):
        return sorted(atoms, key=group.centrality(centrality).__getitem__)
    listed = list(atoms) if centrality is None else [int(label) for label in centrality]
    if len(set(listed)) < len(listed) or min(listed, default=0) < 0:
        raise ShieldError(f"expected an order of different labels, from 0 up; found {listed}")
    return listed + sorted(atoms.difference(listed))


def stratified(group: ClausesGroup, order: Sequence[int]) -> list[ConstraintsGroup]:
    with _explaining(group._constraints(), tuple(order), must_hold=True) as clauses:
        heads = {head.label: head for head in resolve(clauses, order, _BUDGET)}
    # PiShield first compacts once the last label has its rules, and a redundant one can change that label's scores.
    heads.update({last: Head(last, tuple(map(rule_of, group._rules_of(last)))) for last in order[-1:]})
    return ConstraintsGroup(split_constraints(list(heads.values()), order)).stratify()


@contextmanager
def _explaining(
    constraints: Sequence[Constraint], order: tuple[int, ...], must_hold: bool = False
) -> Iterator[tuple[ir.Clause, ...]]:
    """The compact clauses, for a block whose failures are worded as the compiler's."""
    rules = rule_set_of(constraints, 1 + max([0, *order, *(max(each.atoms()) for each in constraints)]))
    if must_hold:
        check_satisfiable(rules)
    clauses = compact(normalise(rules, _BUDGET))
    with explaining_contradiction(rules), explaining_resolution(rules, clauses, order, (), _BUDGET):
        yield clauses


def _lowered(clause: Clause) -> ir.Clause:
    return ir.Clause(tuple(sorted(map(number_of, clause))), ())
