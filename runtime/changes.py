"""What an explanation holds, and the wording that both kinds of repair share."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import torch

from ..compiler.spelling import counted, printable

Cause = Literal["rule", "fact", "pivot", "swap", "threshold", "flip", "margin"]
Lines = tuple[tuple[int, str], ...]

# Many changes can share one long line or rule, so without these the text would grow quadratically.
_MOST_CHARACTERS = 160
_MOST_LINES = 8


@dataclass(frozen=True)
class Change:
    """A changed score. Under ordered repair it is that of the column `source`, or its negation; or has no source.

    Under optimal repair, `cost` is what flipping the label cost, or 0 if it did not flip.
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

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True)
class Explanation:
    """The `changes` to one row. Each comes after the one that it took its score from.

    Optimal repair also gives the lines that the row has `broken`, and the `cost` of all its flips.
    """

    __module__ = "shieldc"

    changes: tuple[Change, ...]
    _text: str = field(repr=False, compare=False)
    broken: Lines | None = None
    cost: float | None = None

    def __str__(self) -> str:
        return self._text


def source_lines(text: str) -> dict[int, str]:
    return dict(enumerate(re.split(r"\r\n|\r|\n", text), 1))


def rounding(dtype: torch.dtype) -> Callable[[float], float]:
    return float if dtype == torch.float64 else lambda value: torch.tensor(value, dtype=dtype).item()


def spell_score(score: float, dtype: torch.dtype) -> str:
    """The fewest digits that give the score back in its dtype."""
    rounded, nearby = rounding(dtype), (float(f"{score:.{digits}g}") for digits in range(2, 10))
    return repr(next((short for short in nearby if rounded(short) == score), score))


def quoted(lines: Sequence[tuple[int, str]]) -> list[str]:
    shown = [
        f"line {number}: {printable(shortened(text).expandtabs(1).strip())}" if number else "from --detection-forced"
        for number, text in lines[:_MOST_LINES]
    ]
    return shown + [f"and {counted(len(lines) - _MOST_LINES, 'more line')}"] * (len(lines) > _MOST_LINES)


def shortened(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."
