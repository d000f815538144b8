"""Adds long statements to a diagram of the other rules, by splitting each part on how many of their literals it has.

    either(not a, a)                    ->      0: not a                1: a
    both of that and the same for b     ->      0: both(not a, not b)   1: either(both(not a, b), both(a, not b))

In a search, a statement's labels lie on one path, so `exactly 1 of` 20,000 would be 20,000 levels deep. Counted
up the diagram, it adds no depth to speak of. The price is a product over the statements that are open at once.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from ...runtime.stored.rules import Statement, label_of
from .diagram import Diagram
from .search import TooLarge

# For the statements that a part has some but not all labels of: each one's number and count, unless that is 0.
_Counts = tuple[tuple[int, int], ...]
# The count of a statement that one literal has satisfied outright.
_ESCAPED = 1 << 30
_MOST_COUNTED = 16


def is_countable(statement: Statement) -> bool:
    """Whether only the lowest counts matter to it."""
    allowed = statement.allowed
    return (allowed.start if allowed.stop > len(statement.literals) else allowed.stop - 1) <= _MOST_COUNTED


def with_counted(diagram: Diagram, root: int, statements: Sequence[Statement], most_steps: int) -> int | None:
    """The labellings of `root` that obey the statements too, or None. It must cover all their labels."""
    counter = _Counter(statements)
    splits: dict[int, dict[_Counts, int]] = {}
    # How many labels of each open statement a part covers.
    covered: dict[int, Counter[int]] = {}
    for number in diagram.below(root):
        kind, args = diagram.parts[number]
        ways: list[tuple[_Counts | None, tuple[int, ...]]]
        if kind == "either":
            covered[number] = covered[args[0]]
            ways = [(counts, (part,)) for arg in args for counts, part in splits[arg].items()]
        elif kind == "literal":
            covered[number], closed = counter.close(Counter(counter.mentions[label_of(args[0])]))
            ways = [(counter.add(counter.of_literal[args[0]], (), closed), (number,))]
        else:
            covered[number], closed = counter.close(covered[args[0]] + covered[args[1]])
            lefts, rights = (sorted(splits[arg].items()) for arg in args)
            most_steps -= len(lefts) * len(rights) * (len(covered[number]) + len(closed) + 10)
            if most_steps < 0:
                raise TooLarge
            ways = [(counter.add(one, other, closed), (left, right)) for one, left in lefts for other, right in rights]
        split = splits[number] = {}
        for counts, parts in ways:
            if counts is not None:
                part = diagram.all_of(parts)
                split[counts] = diagram.either(split[counts], part) if counts in split else part
    return splits[root].get(())


class _Counter:
    def __init__(self, statements: Sequence[Statement]) -> None:
        self._allowed = [statement.allowed for statement in statements]
        self._sizes = [len(statement.labels) for statement in statements]
        self._statements = statements
        self._sums: dict[tuple[_Counts, _Counts, tuple[int, ...]], _Counts | None] = {}
        self.mentions: defaultdict[int, list[int]] = defaultdict(list)
        self.of_literal: defaultdict[int, _Counts] = defaultdict(tuple)
        for number, statement in enumerate(statements):
            for label in statement.labels:
                self.mentions[label].append(number)
            counts = dict.fromkeys(statement.literals, 1) | dict.fromkeys(statement.escapes, _ESCAPED)
            for literal, count in counts.items():
                self.of_literal[literal] += ((number, count),)

    def close(self, covered: Counter[int]) -> tuple[Counter[int], tuple[int, ...]]:
        """The statements that stay open, and those whose labels are all covered."""
        closed = tuple(number for number, labels in covered.items() if labels == self._sizes[number])
        for number in closed:
            del covered[number]
        return covered, closed

    def add(self, one: _Counts, other: _Counts, closed: tuple[int, ...]) -> _Counts | None:
        """None if that breaks a statement."""
        if (one, other, closed) not in self._sums:
            self._sums[one, other, closed] = self._add(Counter(dict(one)) + Counter(dict(other)), closed)
        return self._sums[one, other, closed]

    def _add(self, counts: Counter[int], closed: tuple[int, ...]) -> _Counts | None:
        for number in {*counts, *closed}:
            count, allowed, statement = counts.pop(number, 0), self._allowed[number], self._statements[number]
            if count >= _ESCAPED or (count in allowed and allowed.stop > len(statement.literals)):
                count = _ESCAPED
            elif (number in closed and count not in allowed) or (count >= allowed.stop and not statement.condition):
                return None
            if number not in closed:
                counts[number] = count if count == _ESCAPED else min(count, allowed.stop)
        return tuple(sorted(counts.items()))
