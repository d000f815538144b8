"""PiShield's literal, and its number in shieldc."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shieldc.runtime.errors import ShieldError
from shieldc.runtime.stored.rules import is_negated, label_of, literal_of

_TEXT = re.compile(r"\s*(?:(n)?\s*([0-9]+)|(not\s+)?y_([0-9]+))\s*")


class Literal:
    """A label or its negation: `Literal(3, False)`, `Literal("n3")` or `Literal("not y_3")`.

    As in PiShield, `reversed_sign` negates only the last of these forms.
    """

    __module__ = "shieldc.compat"  # Pickles name the class, and must outlive any move of this file.

    atom: int
    positive: bool

    def __init__(self, *args: Any, reversed_sign: bool = False) -> None:
        match args:
            case (int() | np.integer() as atom, positive) if atom >= 0:
                self.atom, self.positive = int(atom), bool(positive)
            case [str(text)] if found := _TEXT.fullmatch(text):
                self.atom = int(found[2] or found[4])
                self.positive = not found[1] if found[2] else bool(found[3]) == reversed_sign
            case _:
                raise ShieldError(
                    f'expected a literal such as "3", "n3" or "not y_3", or a label and a sign; found {args}'
                )

    def neg(self) -> "Literal":
        return Literal(self.atom, not self.positive)

    def __str__(self) -> str:
        return f"{'' if self.positive else 'n'}{self.atom}"

    def __repr__(self) -> str:
        return f"Literal({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and (self.atom, self.positive) == (other.atom, other.positive)

    def __lt__(self, other: "Literal") -> bool:
        return (self.atom, self.positive) < (other.atom, other.positive)

    def __hash__(self) -> int:
        # Hashes here equal PiShield's. They set the order of a group, and through it how centralities break ties.
        return hash((self.atom, self.positive))


def number_of(literal: Literal) -> int:
    return literal_of(literal.atom, not literal.positive)


def numbered(number: int) -> Literal:
    return Literal(label_of(number), not is_negated(number))


def values_of(literals: "list[Literal]", scores: Any) -> NDArray[Any]:
    """Of a matrix of scores: a line for each literal, with its value in each row."""
    matrix = np.asarray(scores)
    if matrix.ndim != 2 or matrix.shape[1] <= max((each.atom for each in literals), default=-1):
        raise ShieldError(
            f"expected scores of shape (rows, labels), with every label of the rules; found {matrix.shape}"
        )
    columns = matrix[:, [each.atom for each in literals]].T
    return np.where(np.array([each.positive for each in literals], bool)[:, None], columns, 1 - columns)
