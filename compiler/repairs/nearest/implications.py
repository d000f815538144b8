"""What the facts force, and the implications that are left: all that the first step of nearest repair reads.

    a                               a is forced
    b :- a, c               ->      c -> b              and not b -> not c
    at most 1 of b, d, e            b -> not d,  b -> not e,  d -> not e,  and likewise

Every statement is put as limits of one form, so that a group is never spelled out as clauses.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ....runtime.stored.rules import Statement, label_of


class _Limit(NamedTuple):
    """At most `most` of the members are true, unless one of the escapes is."""

    members: tuple[int, ...]
    most: int
    escapes: tuple[int, ...]
    origin: int


@dataclass
class Implications:
    # Each literal that is forced, and the number of the statement that forced it.
    forced: dict[int, int]
    # Literals of which at most one is true, each list with the number of its statement.
    exclusions: list[tuple[tuple[int, ...], int]] = field(default_factory=list)
    # The statements that say more than these do.
    unsettled: set[int] = field(default_factory=set)


def find_implications(statements: Sequence[Statement], outside: Collection[int]) -> Implications:
    """Clauses that mention a label that is `outside` are left out. The statements must be satisfiable."""
    limits, unsettled = [], set()
    for origin, statement in enumerate(statements):
        if statement.is_tautology:
            continue
        own = list(_limits(statement, origin))
        if outside and any(label in outside for label in statement.labels):
            unsettled.add(origin)
            own = [
                limit._replace(members=tuple(each for each in limit.members if label_of(each) not in outside))
                for limit in own
                if not any(label_of(each) in outside for each in limit.escapes)
            ]
        limits += own
    found = Implications(_propagate(limits), unsettled=unsettled)
    for limit in limits:
        members, most, escapes, origin = _shrunk(limit, found.forced) if found.forced else limit
        if most == 1 and not escapes:
            found.exclusions += [(members, origin)] * (len(members) > 1)
        elif most == 0 and len(escapes) == 1:
            found.exclusions += (((member, escapes[0] ^ 1), origin) for member in members)
        elif most < 0 and len(escapes) == 2:
            found.exclusions.append(((escapes[0] ^ 1, escapes[1] ^ 1), origin))
        elif most < len(members):
            unsettled.add(origin)
    return found


def _limits(statement: Statement, origin: int) -> Iterator[_Limit]:
    negations = tuple(literal ^ 1 for literal in statement.literals)
    if not statement.bound:
        members = tuple(dict.fromkeys(negations + statement.condition))
        yield _Limit(members, len(members) - 1, (), origin)
        return
    # A member that the condition also names is known wherever the group applies.
    given, allowed = set(statement.condition), statement.allowed
    for members, most in (statement.literals, allowed.stop - 1), (negations, len(negations) - allowed.start):
        unknown = tuple(each for each in members if each not in given and each ^ 1 not in given)
        yield _Limit(unknown, most - len(given.intersection(members)), statement.escapes, origin)


def _shrunk(limit: _Limit, forced: Collection[int]) -> _Limit:
    if any(each in forced for each in limit.escapes):
        return _Limit((), 0, (), limit.origin)
    members, escapes = (
        tuple(each for each in literals if each not in forced and each ^ 1 not in forced)
        for literals in (limit.members, limit.escapes)
    )
    return _Limit(members, limit.most - sum(each in forced for each in limit.members), escapes, limit.origin)


def _propagate(limits: Sequence[_Limit]) -> dict[int, int]:
    """Unit propagation. A limit is looked at again only once it has no slack left."""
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
        settled.update([number] * bool(units))
        for literal in (each for each in units if each not in forced):
            forced[literal] = origin
            for other in tightened_by[literal]:
                slack[other] -= 1
                tight += [other] * (slack[other] <= 0)
    return forced
