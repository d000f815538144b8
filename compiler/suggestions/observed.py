"""Candidate rules, and the rows that bear each out or break it. A set of rows is an integer with a bit for each."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...runtime.stored.rules import Bound
from ..support.bit_sets import bit_set

# 1 for true, 0 for false and -1 for unknown, with a column for each label.
Values = NDArray[np.int8]


class Rule(NamedTuple):
    """`bound` 1 of the members is true, wherever the `condition` is. An implication has one member."""

    bound: Bound
    members: tuple[int, ...]
    condition: int | None = None


@dataclass(frozen=True)
class Observed:
    """For each label, the rows where it is true, and those where it is false."""

    true: list[int]
    false: list[int]
    rows: int

    @classmethod
    def of(cls, values: Values) -> "Observed":
        columns = np.ascontiguousarray(values.T)
        true, false = ([bit_set(column == value) for column in columns] for value in (1, 0))
        return cls(true, false, (1 << len(values)) - 1)

    def within(self, rows: int) -> "Observed":
        return Observed([each & rows for each in self.true], [each & rows for each in self.false], self.rows & rows)

    def where(self, condition: int | None) -> int:
        return self.rows if condition is None else self.true[condition]

    def any_true(self, labels: Iterable[int]) -> int:
        return reduce(or_, map(self.true.__getitem__, labels), 0)

    def support(self, rule: Rule) -> int:
        """The number of rows where it applies and some member is true."""
        return (self.where(rule.condition) & self.any_true(rule.members)).bit_count()

    def breaking(self, rule: Rule) -> int:
        none, one, several = self.rows, 0, 0
        for member in rule.members:
            none &= self.false[member]
            several |= one & self.true[member]
            one |= self.true[member]
        return (
            self.where(rule.condition) & {"at least": none, "at most": several, "exactly": none | several}[rule.bound]
        )

    def consistent(self, rules: list[Rule]) -> list[Rule]:
        """Drops the later of the rules that together break a row, as `b :- a` and `c :- b` do if only b is unknown."""
        filled = Observed(self.true.copy(), self.false.copy(), self.rows)
        while True:
            before = filled.true + filled.false
            rules = [rule for rule in rules if filled._fill(rule)]
            if before == filled.true + filled.false:
                return rules

    def _fill(self, rule: Rule) -> bool:
        """Unit propagation: sets the unknown labels that the rule forces. False if it is broken."""
        if self.breaking(rule):
            return False
        applies, some = self.where(rule.condition), self.any_true(rule.members)
        none, all_but_one = self.rows, 0
        for member in rule.members:
            self.false[member] |= applies & some & ~self.true[member] if rule.bound != "at least" else 0
            none, all_but_one = none & self.false[member], (all_but_one & self.false[member]) | none
        if rule.bound != "at most":
            for member in rule.members:
                self.true[member] |= applies & all_but_one & ~self.false[member]
            if rule.condition is not None:
                self.false[rule.condition] |= none
        return True
