"""The two-literal clauses among the statements, as lists of literals of which at most one is true.

b :- c                  ->      c, not b
at most 1 of b, d, e    ->      b, d, e
a :- b, c                       needs a diagram
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from ....runtime.stored.rules import Statement, label_of
from .cardinality import limits_of


@dataclass
class Exclusions:
    # Each list, with the number of its statement.
    lists: list[tuple[tuple[int, ...], int]] = field(default_factory=list)
    # The statements that say more than these do.
    wider: set[int] = field(default_factory=set)


def find_exclusions(statements: Sequence[Statement], outside: Collection[int]) -> Exclusions:
    """Of simplified statements. Clauses that mention a label that is `outside` are left out."""
    found = Exclusions()
    for members, most, escapes, origin in limits_of(statements):
        if outside and any(label_of(each) in outside for each in members + escapes):
            found.wider.add(origin)
            members = tuple(each for each in members if label_of(each) not in outside)
            if any(label_of(each) in outside for each in escapes):
                continue
        if most == 1 and not escapes:
            found.lists += [(members, origin)] if len(members) > 1 else []
        elif most == 0 and len(escapes) == 1:
            found.lists += (((member, escapes[0] ^ 1), origin) for member in members)
        elif most < 0 and len(escapes) == 2:
            found.lists.append(((escapes[0] ^ 1, escapes[1] ^ 1), origin))
        elif most < len(members):
            found.wider.add(origin)
    return found
