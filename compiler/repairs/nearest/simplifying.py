"""Takes what the facts force out of the statements, and drops the clauses that are then true or subsumed.

    a                                                   a is forced
    c :- a, b               ->      c :- b
    c or d or not b
    at most 1 of a, e, f                                not e and not f are forced

Statements keep their numbers, so one that is dropped becomes `NO_RULE`.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from msgspec import structs

from ....runtime.stored.rules import Statement
from ...frontend.ir import Clause
from ...passes.compact import subsumed_by
from .cardinality import Limit, limits_of, propagate

NO_RULE = Statement(0, 1, (), bound="at least", count=0)


def simplify(statements: Sequence[Statement], fixed: Collection[int]) -> tuple[list[Statement], dict[int, int]]:
    """Also each forced literal, with the number of the statement that forced it. No fixed label is among them."""
    kept = [NO_RULE if each.is_tautology else each for each in statements]
    may_force = any(each.bound or len(each.labels) == 1 for each in kept if each is not NO_RULE)
    if forced := propagate(list(limits_of(kept)), fixed) if may_force else {}:
        kept = [_shrunk(each, forced) for each in kept]
    for origin in list(_subsumed(kept)):
        kept[origin] = NO_RULE
    return kept, forced


def only(statements: Sequence[Statement], origins: Collection[int]) -> list[Statement]:
    return [each if origin in origins else NO_RULE for origin, each in enumerate(statements)]


def _shrunk(statement: Statement, forced: Collection[int]) -> Statement:
    if any(each in forced for each in statement.escapes):
        return NO_RULE
    literals, condition = (
        tuple(each for each in part if each not in forced and each ^ 1 not in forced)
        for part in (statement.literals, statement.condition)
    )
    count = statement.count - sum(each in forced for each in statement.literals)
    shrunk = structs.replace(statement, literals=literals, condition=condition, count=max(count, 0))
    if not shrunk.allowed or (count < 0 and statement.bound in ("at most", "exactly")):
        return structs.replace(shrunk, literals=(), bound=statement.bound and "at least", count=1)
    return NO_RULE if (count < 1 and not statement.bound) or shrunk.is_tautology else shrunk


def _subsumed(statements: Sequence[Statement]) -> Iterator[int]:
    """The clauses that repeat or contain another, or that contain a clause of a group."""
    clauses: dict[tuple[int, ...], Clause] = {}
    for origin, statement in enumerate(statements):
        if not statement.bound:
            literals = tuple(sorted({*statement.literals, *statement.escapes}))
            if clauses.setdefault(literals, Clause(literals, (origin,))).origins != (origin,):
                yield origin
    groups: defaultdict[int, list[Limit]] = defaultdict(list)
    for limit in limits_of([each if each.bound else NO_RULE for each in statements]):
        for member in limit.members if limit.most < len(limit.members) else ():
            groups[member ^ 1].append(limit)
    longer = subsumed_by(clauses.values())
    for literals, clause in clauses.items():
        if literals in longer or (groups and _contains_group_clause(literals, groups)):
            yield from clause.origins


def _contains_group_clause(literals: Sequence[int], groups: defaultdict[int, list[Limit]]) -> bool:
    """One that equals it does not count: written as a clause, it may be an implication."""
    limits = {id(limit): limit for literal in literals for limit in groups[literal]}
    members = Counter(id(limit) for literal in literals for limit in groups[literal])
    return any(
        members[key] > limit.most
        and max(limit.most + 1, 0) + len(limit.escapes) < len(literals)
        and set(literals).issuperset(limit.escapes)
        for key, limit in limits.items()
    )
