"""Rules as an artefact stores them: the statements written, and the strata compiled from them.

A literal is an int: twice its label's column, plus one if negated. So `literal ^ 1` is its negation.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

Natural = Annotated[int, Meta(ge=0)]
Naturals = tuple[Natural, ...]
Bound = Literal["at least", "at most", "exactly"]

# A label of a neighbouring step is numbered by its column plus one of these. So is one that a state remembers.
PREVIOUS, NEXT, REMEMBERED = (step << 20 for step in (1, 2, 3))
# In place of a column: that there is such a step.
EXISTS = PREVIOUS - 1


def literal_of(label: int, negated: bool = False) -> int:
    return 2 * label + negated


def label_of(literal: int) -> int:
    return literal >> 1


def is_negated(literal: int) -> bool:
    return literal & 1 == 1


class Softmax(Struct, frozen=True, forbid_unknown_fields=True):
    """A softmax head. Of its classes, the one with the largest score is true; at a tie, the first that is listed."""

    name: str
    line: Natural
    classes: Annotated[Naturals, Meta(min_length=1)]
    file: str = ""

    @property
    def statement(self) -> "Statement":
        """What is true of any scores, and so needs no rule."""
        return Statement(self.line, 1, tuple(map(literal_of, self.classes)), bound="exactly", file=self.file)


class Labels(Struct, frozen=True, dict=True, forbid_unknown_fields=True):
    """The columns of a score tensor. An empty or missing name means that the column has only its index."""

    count: Annotated[int, Meta(ge=1)]
    names: tuple[str, ...] = ()
    softmax: tuple[Softmax, ...] = ()

    @property
    def classes(self) -> list[int]:
        """The columns of the softmax heads, head by head."""
        return [column for head in self.softmax for column in head.classes]

    def name(self, label: int) -> str:
        return self.names[label] if label < len(self.names) else ""

    def unique_name(self, label: int) -> str:
        """Empty too if another column has the same name, since only the index then tells them apart."""
        name = self.name(label)
        return "" if name in self._repeated else name

    @cached_property
    def _repeated(self) -> set[str]:
        return {name for name, uses in Counter(self.names).items() if uses > 1}


class Statement(Struct, frozen=True, array_like=True, gc=False, forbid_unknown_fields=True):
    """One rule as written: whenever all of `condition` is true, so is one of `literals`.

    With a `bound` it is a group, and the number of true `literals` must be `bound` `count` instead.
    A formula becomes one or more of these in a row, its parts, which share their place and their name.
    """

    line: Natural
    column: Natural
    literals: Naturals
    condition: Naturals = ()
    bound: Bound | None = None
    count: Natural = 1
    tag: str = ""
    name: str = ""
    # The included file that it stands in, if any.
    file: str = ""
    # The first part of a formula has the text, on one line. The other parts are marked.
    formula: str = ""
    continues: bool = False

    @property
    def escapes(self) -> tuple[int, ...]:
        """The literals that satisfy the statement by making its condition false."""
        return tuple([literal ^ 1 for literal in self.condition])

    @property
    def labels(self) -> set[int]:
        return {literal >> 1 for literal in self.literals + self.condition}

    def with_labels(self, new: Mapping[int, int]) -> "Statement":
        """Those that `new` lacks stay."""
        literals, condition = (
            tuple([2 * new.get(each >> 1, each >> 1) + (each & 1) for each in side])
            for side in (self.literals, self.condition)
        )
        return structs.replace(self, literals=literals, condition=condition)

    @property
    def allowed(self) -> range:
        """How many of `literals` may be true. Empty if the group asks for more than it lists."""
        size = len(self.literals)
        fewest = 0 if self.bound == "at most" else self.count
        most = min(self.count, size) if self.bound in ("at most", "exactly") else size
        return range(fewest, most + 1)

    @property
    def is_tautology(self) -> bool:
        if not self.bound and len(self.labels) == len(self.literals) + len(self.condition):
            return False
        given = set(self.condition)
        if not given.isdisjoint(self.escapes):
            return True
        listed = set(self.literals)
        free = {literal for literal in listed if literal not in given and literal ^ 1 not in given}
        opposed = sum(literal ^ 1 in free for literal in free)
        fewest = len(listed & given) + opposed // 2
        return fewest in self.allowed and fewest + len(free) - opposed in self.allowed


def links_steps(statements: Iterable[Statement]) -> bool:
    return any(label >= PREVIOUS for statement in statements for label in statement.labels)


def written_rules(statements: Sequence[Statement]) -> list[range]:
    """For each rule as it was written, the numbers of its parts."""
    starts = [number for number, statement in enumerate(statements) if not (statement.continues and number)]
    return [range(start, stop) for start, stop in pairwise([*starts, len(statements)])]


def first_parts(statements: Sequence[Statement]) -> list[Statement]:
    """For each rule as it was written, and so for each column of `satisfied`, the part that has its text."""
    return [statement for number, statement in enumerate(statements) if not (statement.continues and number)]


def rule_numbers(statements: Sequence[Statement]) -> list[int]:
    """For each statement, the number of the written rule that it is part of."""
    return [number for number, parts in enumerate(written_rules(statements)) for _ in parts]


class Rule(Struct, frozen=True, array_like=True, gc=False, forbid_unknown_fields=True):
    """A compiled rule. `origins` numbers the statements that it follows from."""

    head: Natural
    body: Naturals
    origins: Naturals


class Head(Struct, frozen=True, array_like=True, gc=False, forbid_unknown_fields=True):
    """A label and the rules that correct it. `pivot` is set if the coherency rewrite splits them."""

    label: Natural
    rules: tuple[Rule, ...]
    pivot: Natural | None = None

    @property
    def reads(self) -> set[int]:
        return {literal >> 1 for rule in self.rules for literal in rule.body}

    def splits(self, rule: Rule) -> bool:
        return self.pivot is not None and self.pivot not in map(label_of, rule.body)

    def split_rules(self) -> Iterator[Rule]:
        """The rules with the rewrite spelled out. What runs is an equal cap on the bounds."""
        for rule in self.rules:
            if self.pivot is not None and self.splits(rule):
                for negated in (False, True):
                    yield Rule(rule.head, (*rule.body, literal_of(self.pivot, negated)), rule.origins)
            else:
                yield rule


Strata = tuple[tuple[Head, ...], ...]


def stratum_numbers(strata: Strata) -> dict[int, int]:
    """Of each label that is a head. They count from 1, since the core is 0."""
    return {head.label: number for number, heads in enumerate(strata, 1) for head in heads}
