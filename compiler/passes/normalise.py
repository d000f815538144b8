"""Turns statements into distinct clauses, none of them a tautology.

    a :- b, b                       a or not b
    a or not b              ->
    a :- a
    at most 1 of a, b, c            not a or not b;  not a or not c;  not b or not c

Groups are expanded in full. The compact encodings that SAT solvers use need extra variables, and the
network gives no scores for those.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import combinations

from ...runtime.stored.rules import Statement
from ..frontend.ir import Clause, RuleSet
from ..support.limits import Budget


def normalise(rules: RuleSet, budget: Budget) -> tuple[Clause, ...]:
    check_expansion(rules, budget)
    clauses: dict[tuple[int, ...], Clause] = {}
    for origin, statement in enumerate(rules.statements):
        origins = (origin,)
        for literals in clauses_of(statement):
            if literals not in clauses:
                clauses[literals] = Clause(literals, origins)
    return tuple(clauses.values())


def clauses_of(statement: Statement) -> Iterable[tuple[int, ...]]:
    literals = statement.literals + statement.escapes
    # Looking for a clash in each clause is the main cost of a large group, and most groups have none.
    may_clash = len(statement.labels) < len(literals)
    if not (statement.bound or may_clash):
        return [tuple(sorted(literals))]
    return _expanded(statement, may_clash)


def _expanded(statement: Statement, may_clash: bool) -> Iterator[tuple[int, ...]]:
    escapes = statement.escapes
    for members, size in _choices(statement):
        for chosen in combinations(members, size):
            literals = chosen + escapes
            if not may_clash:
                yield tuple(sorted(literals))
            elif (distinct := set(literals)).isdisjoint(literal ^ 1 for literal in literals):
                yield tuple(sorted(distinct))


def _choices(statement: Statement) -> Iterator[tuple[tuple[int, ...], int]]:
    """Pairs (members, size): of any `size` of the members, one must be true."""
    literals, allowed = statement.literals, statement.allowed
    if allowed.start > 0:
        yield literals, max(len(literals) - allowed.start + 1, 0)
    if allowed.stop <= len(literals):
        yield tuple(literal ^ 1 for literal in literals), allowed.stop


def check_expansion(rules: RuleSet, budget: Budget) -> None:
    clauses = literals = 0
    for origin, statement in enumerate(rules.statements):
        if not statement.bound:
            continue
        for members, size in _choices(statement):
            # With a smaller side over 64 the count is past any limit, and slow to compute.
            count = math.comb(len(members), min(size, len(members) - size, 64))
            clauses += count
            literals += count * (size + len(statement.condition))
        if passed := budget.passed(clauses, literals):
            raise rules.error(f"spelling out the groups up to this one as clauses passes {passed}", [origin], "")
