"""Gives every clause a head, adding the clauses that earlier labels must obey to leave later ones a choice.

    order a, b, c
    c or not a              c :- a
    not c or not b    ->    not c :- b
                            not b :- a

This is directional resolution (Dechter and Rish, 1994), as CCN+ uses it (Giunchiglia, Tatomir, Stoian and
Lukasiewicz, 2024). Searching at run time instead would need no new clauses, but is not a fixed circuit.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from ...runtime.stored.rules import Head, Rule, literal_of
from ..frontend.ir import Clause
from ..support.limits import Budget
from .compact import SubsetIndex

Progress = Callable[[Sequence[int]], Iterable[int]]

_RECENT_SUBSUMERS = 8


@dataclass
class Contradiction(Exception):
    origins: tuple[int, ...]


@dataclass
class OverBudget(Exception):
    limit: str
    label: int
    raising: list[Clause]
    lowering: list[Clause]


def resolve(
    clauses: Sequence[Clause], order: Sequence[int], budget: Budget, progress: Progress = iter
) -> tuple[Head, ...]:
    """Returns each head with its rules, in order. No clause may subsume another."""
    pool = ClausePool(clauses, budget)
    heads = [pool.eliminate(label) for label in progress(order[::-1])]
    return tuple(head for head in reversed(heads) if head.rules)


class ClausePool:
    """The clauses that have no head yet, none of which subsumes another."""

    def __init__(self, clauses: Iterable[Clause], budget: Budget) -> None:
        self._budget = budget
        self._clauses: dict[int, Clause] = {}
        self._holding: defaultdict[int, set[int]] = defaultdict(set)
        # Nothing is ever taken out of the index. A subsumed clause still implies what contains it, and one
        # that got a head mentions a label that no new clause can.
        self._subsets = SubsetIndex()
        self._recent: deque[tuple[int, ...]] = deque(maxlen=_RECENT_SUBSUMERS)
        self._added = self._rules = self._literals = self._steps = self._origins = 0
        for clause in clauses:
            self._add(clause)

    def occurrences(self, label: int) -> tuple[int, int]:
        """In how many clauses the label is positive, and in how many negated."""
        return len(self._holding[literal_of(label)]), len(self._holding[literal_of(label, True)])

    def remaining(self) -> list[Clause]:
        return list(self._clauses.values())

    def growth(self, label: int) -> int:
        """How many clauses eliminating the label would add, if none of them subsumed another."""
        raising, lowering = (self._with(literal_of(label, negated)) for negated in (False, True))
        new = {literals for literals, _, _ in self._resolvents(label, raising, lowering)}
        return sum(not self._is_subsumed(literals) for literals in new)

    def eliminate(self, label: int) -> Head:
        positive, negative = literal_of(label), literal_of(label, True)
        raising, lowering = self._take(positive), self._take(negative)
        if raising and lowering:
            self._add_resolvents(label, raising, lowering)
        self._check(label, raising, lowering)
        rules = [_as_rule(positive, clause) for clause in raising] + [_as_rule(negative, clause) for clause in lowering]
        return Head(label, tuple(rules))

    def _add_resolvents(self, label: int, raising: list[Clause], lowering: list[Clause]) -> None:
        resolvents: dict[frozenset[int], tuple[Clause, Clause]] = {}
        for literals, first, second in self._resolvents(label, raising, lowering):
            resolvents.setdefault(literals, (first, second))
        for literals in sorted(resolvents, key=len):
            if not self._is_subsumed(literals):
                first, second = resolvents[literals]
                origins = tuple(sorted({*first.origins, *second.origins}))
                if not literals:
                    raise Contradiction(origins)
                self._drop_supersets(literals)
                self._add(Clause(tuple(sorted(literals)), origins))
            self._check(label, raising, lowering)

    def _resolvents(
        self, label: int, raising: list[Clause], lowering: list[Clause]
    ) -> Iterator[tuple[frozenset[int], Clause, Clause]]:
        if not raising or not lowering:
            return
        self._steps += len(raising) * len(lowering)
        self._check(label, raising, lowering)
        own = {literal_of(label), literal_of(label, True)}
        rests = [(frozenset(clause.literals) - own, clause) for clause in lowering]
        for first in raising:
            rest = frozenset(first.literals) - own
            clashing = {literal ^ 1 for literal in rest}
            for other_rest, second in rests:
                if clashing.isdisjoint(other_rest):
                    literals = rest | other_rest
                    self._steps += len(literals)
                    yield literals, first, second
            self._check(label, raising, lowering)

    def _is_subsumed(self, literals: frozenset[int]) -> bool:
        # Neighbouring resolvents share a parent, and mostly what subsumes them; this spares most searches.
        if any(map(literals.issuperset, self._recent)):
            return True
        if shorter := self._subsets.subset_of(literals):
            self._recent.appendleft(shorter.literals)
        return shorter is not None

    def _check(self, label: int, raising: list[Clause], lowering: list[Clause]) -> None:
        if limit := self._budget.passed(self._rules, self._literals, self._steps + self._subsets.visits, self._origins):
            raise OverBudget(limit, label, raising, lowering)

    def _add(self, clause: Clause) -> None:
        self._added += 1
        self._rules += 1
        self._literals += len(clause.literals)
        self._origins += len(clause.origins)
        self._clauses[self._added] = clause
        self._subsets.add(clause)
        for literal in clause.literals:
            self._holding[literal].add(self._added)

    def _with(self, literal: int) -> list[Clause]:
        return [self._clauses[key] for key in sorted(self._holding[literal])]

    def _take(self, literal: int) -> list[Clause]:
        return [self._remove(key) for key in sorted(self._holding[literal])]

    def _remove(self, key: int) -> Clause:
        clause = self._clauses.pop(key)
        for literal in clause.literals:
            self._holding[literal].remove(key)
        return clause

    def _drop_supersets(self, literals: frozenset[int]) -> None:
        holders = sorted((self._holding[literal] for literal in literals), key=len)
        self._steps += len(holders[0]) // 16  # A set intersection costs far less than a step for each member.
        for key in set.intersection(*holders):
            dropped = self._remove(key)
            self._rules -= 1
            self._literals -= len(dropped.literals)
            self._origins -= len(dropped.origins)


def _as_rule(head: int, clause: Clause) -> Rule:
    return Rule(head, tuple([literal ^ 1 for literal in clause.literals if literal != head]), clause.origins)
