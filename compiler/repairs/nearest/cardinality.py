"""Clauses and groups in one form, a cardinality limit, so that a group is never spelled out as clauses.

a or not b                      ->      at most 1 of not a, b
exactly 1 of a, b, c :- d       ->      at most 1 of a, b, c unless not d;  at most 2 of their negations unless not d
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ....runtime.stored.rules import Statement, label_of


class Limit(NamedTuple):
    """At most `most` of the members are true, unless one of the escapes is."""

    members: tuple[int, ...]
    most: int
    escapes: tuple[int, ...]
    origin: int


def limits_of(statements: Sequence[Statement]) -> Iterator[Limit]:
    for origin, statement in enumerate(statements):
        if statement.literals or statement.condition:
            yield from _limits(statement, origin)


def _limits(statement: Statement, origin: int) -> Iterator[Limit]:
    negations = tuple(literal ^ 1 for literal in statement.literals)
    if not statement.bound:
        members = tuple(dict.fromkeys(negations + statement.condition))
        yield Limit(members, len(members) - 1, (), origin)
        return
    # A member that the condition also names is known wherever the group applies.
    given, allowed = set(statement.condition), statement.allowed
    for members, most in (statement.literals, allowed.stop - 1), (negations, len(negations) - allowed.start):
        unknown = tuple(each for each in members if each not in given and each ^ 1 not in given)
        yield Limit(unknown, most - len(given.intersection(members)), statement.escapes, origin)


def _shrunk(limit: Limit, forced: Collection[int]) -> Limit:
    if any(each in forced for each in limit.escapes):
        return Limit((), 0, (), limit.origin)
    members, escapes = (
        tuple(each for each in literals if each not in forced and each ^ 1 not in forced)
        for literals in (limit.members, limit.escapes)
    )
    return Limit(members, limit.most - sum(each in forced for each in limit.members), escapes, limit.origin)


def propagate(limits: Sequence[Limit], fixed: Collection[int]) -> dict[int, int]:
    """Unit propagation: each literal that is forced, fixed labels aside, and the statement that forced it.

    A limit is looked at again only once it has no slack left.
    """
    forced: dict[int, int] = {}
    slack = [max(limit.most, -1) + len(limit.escapes) for limit in limits]
    tight = [number for number, spare in enumerate(slack) if spare <= 0]
    tightened_by: defaultdict[int, list[int]] = defaultdict(list)
    for number, limit in enumerate(limits if tight else ()):
        for literal in (*limit.members, *(each ^ 1 for each in limit.escapes)):
            tightened_by[literal].append(number)
    settled = set()
    while tight:
        if (number := tight.pop()) in settled:
            continue
        members, most, escapes, origin = _shrunk(limits[number], forced)
        units: tuple[int, ...] = escapes if most < 0 and len(escapes) == 1 else ()
        if most == 0 and not escapes:
            units = tuple(each ^ 1 for each in members)
        settled.update([number] if units else [])
        for literal in (each for each in units if each not in forced and label_of(each) not in fixed):
            forced[literal] = origin
            for other in tightened_by[literal]:
                slack[other] -= 1
                tight += [other] if slack[other] <= 0 else []
    return forced
