"""The residual of a statement: what remains once its first labels are decided. Equal ones get the same number.

    at most 1 of a, b, c    with a true     ->      at most 0 of b, c
    not a or b or c         with a true     ->      b or c

A group is carried as a count, so it has as many remainders as counts and is never spelled out as clauses.
"""

from collections.abc import Mapping
from typing import NamedTuple

from ...runtime.stored.rules import Statement, label_of

SATISFIED, BROKEN = -1, -2
_END = -1


class _Item(NamedTuple):
    """A link in a list of literals. One that is no `member` of a group satisfies the statement outright."""

    literal: int
    member: bool
    rest: int
    members_left: int
    others_left: int


class _Residue(NamedTuple):
    """Between `fewest` and `most` of the members among the items must be true; `most` < 0 if that is past hope."""

    items: int
    fewest: int
    most: int


class Residues:
    def __init__(self, position: Mapping[int, int]) -> None:
        self._position = position
        self._items: list[_Item] = []
        self._item_numbers: dict[_Item, int] = {}
        self._residues: list[_Residue] = []
        self._numbers: dict[_Residue, int] = {}
        self._decided: dict[tuple[int, int], int] = {}
        # For each residue, the label that it waits for; and its literals, if it is a plain clause.
        self.next_label: list[int] = []
        self.clause: list[frozenset[int] | None] = []

    def of(self, statement: Statement) -> int:
        is_group = statement.bound is not None
        entries = [(each, is_group) for each in statement.literals] + [(each, False) for each in statement.escapes]
        items = self._linked(sorted(set(entries), key=lambda entry: (self._position[label_of(entry[0])], entry)))
        allowed = statement.allowed
        return self._intern(items, allowed.start, allowed.stop - 1) if is_group else self._intern(items, 0, -1)

    def decide(self, residue: int, literal: int) -> int:
        """What remains once `literal`, of the residue's next label, is true."""
        if (residue, literal) not in self._decided:
            self._decided[residue, literal] = self._decide(self._residues[residue], literal)
        return self._decided[residue, literal]

    def _decide(self, residue: _Residue, literal: int) -> int:
        items, fewest, most = residue
        while items != _END and label_of((item := self._items[items]).literal) == label_of(literal):
            if item.literal == literal and not item.member:
                return SATISFIED
            if item.literal == literal:
                fewest, most = fewest - 1, most - 1
            items = item.rest
        return self._intern(items, fewest, most)

    def _intern(self, items: int, fewest: int, most: int) -> int:
        members = 0 if items == _END else self._items[items].members_left
        fewest, most = max(fewest, 0), min(most, members)
        if (fewest, most) == (0, members):
            return SATISFIED
        if fewest > most:
            fewest, most = 0, -1
            if members:
                left = self._listed(items) if self._items[items].others_left else []
                items = self._linked([(item.literal, False) for item in left if not item.member])
        if items == _END:
            return BROKEN
        residue = _Residue(items, fewest, most)
        if residue not in self._numbers:
            self._numbers[residue] = len(self._residues)
            self._residues.append(residue)
            self.next_label.append(label_of(self._items[items].literal))
            self.clause.append(frozenset(item.literal for item in self._listed(items)) if most < 0 else None)
        return self._numbers[residue]

    def _linked(self, entries: list[tuple[int, bool]]) -> int:
        rest, members = _END, 0
        for count, (literal, member) in enumerate(reversed(entries), 1):
            members += member
            item = _Item(literal, member, rest, members, count - members)
            rest = self._item_numbers.setdefault(item, len(self._items))
            if rest == len(self._items):
                self._items.append(item)
        return rest

    def _listed(self, items: int) -> list[_Item]:
        listed = []
        while items != _END:
            listed.append(self._items[items])
            items = listed[-1].rest
        return listed
