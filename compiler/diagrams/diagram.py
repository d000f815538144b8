"""A decision diagram with `and` nodes. Every way down from a node decides each label below it exactly once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple


class Part(NamedTuple):
    """A `literal`; `both` of two parts over different labels; or `either` of two that disagree on a label."""

    kind: Literal["literal", "both", "either"]
    args: tuple[int, ...]


class Diagram:
    """Parts are interned and numbered, each after its own parts."""

    def __init__(self) -> None:
        self.parts: list[Part] = []
        self.depths: list[int] = []
        self._numbers: dict[Part, int] = {}

    def literal(self, literal: int) -> int:
        return self._intern(Part("literal", (literal,)), 0)

    def either(self, preferred: int, other: int) -> int:
        return self._intern(Part("either", (preferred, other)), max(self.depths[preferred], self.depths[other]) + 1)

    def all_of(self, parts: Sequence[int]) -> int:
        """Joined pairwise, so that a label with many children adds only the logarithm of their number in depth."""
        while len(parts) > 1:
            pairs = [self.both(*parts[index : index + 2]) for index in range(0, len(parts) - 1, 2)]
            parts = [*pairs, *parts[2 * len(pairs) :]]
        return parts[0]

    def below(self, root: int) -> list[int]:
        """The parts that `root` is made of, in ascending order."""
        found, waiting = {root}, [root]
        for number in waiting:
            kind, args = self.parts[number]
            for arg in args if kind != "literal" else ():
                if arg not in found:
                    found.add(arg)
                    waiting.append(arg)
        return sorted(found)

    def both(self, first: int, second: int) -> int:
        return self._intern(Part("both", (first, second)), max(self.depths[first], self.depths[second]) + 1)

    def _intern(self, part: Part, depth: int) -> int:
        number = self._numbers.setdefault(part, len(self.parts))
        if number == len(self.parts):
            self.parts.append(part)
            self.depths.append(depth)
        return number


@dataclass(frozen=True)
class Compiled:
    diagram: Diagram
    root: int
