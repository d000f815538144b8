"""The result of `Shield.explain`."""

from dataclasses import dataclass, field
from typing import Literal

Cause = Literal["rule", "fact", "pivot", "swap", "threshold", "flip", "margin", "agreement"]
Lines = tuple[tuple[int, str], ...]


@dataclass(frozen=True)
class Change:
    """A changed score. Under ordered repair it is that of the column `source`, or its negation; or has no source.

    Under optimal repair, `cost` is what flipping the label cost, or 0 if it did not flip.
    Under nearest repair, `source` gave one of its bounds, or was on top of its softmax head.
    """

    __module__ = "shieldc"  # Pickles name the class, and must outlive any move of this file.

    label: int
    old: float
    new: float
    cause: Cause
    rule: str | None
    lines: Lines
    source: int | None
    _text: str = field(repr=False, compare=False)
    cost: float | None = None
    # With rules between steps, the one that it is at.
    step: int | None = None

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True)
class Explanation:
    """The `changes` to one row. Each comes after the one that it took its score from.

    That holds for ordered repair. The others give the lines that the row has `broken`, and optimal repair the `cost`
    of all its flips.
    """

    __module__ = "shieldc"

    changes: tuple[Change, ...]
    _text: str = field(repr=False, compare=False)
    broken: Lines | None = None
    cost: float | None = None

    def __str__(self) -> str:
        return self._text
