"""PiShield's `Literal`, and its conversion to and from shieldc's integer literals."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shieldc.runtime.errors import ShieldError
from shieldc.runtime.stored.rules import is_negated, label_of, literal_of

_TEXT = re.compile(r"\s*(?:(n)?\s*([0-9]+)|(not\s+)?y_([0-9]+))\s*")


# The hashes of literals and rules equal PiShield's. They set a group's order, and so how centralities break ties.
@dataclass(order=True, unsafe_hash=True)
class Literal:
    """A label or its negation: `Literal(3, False)`, `Literal("n3")` or `Literal("not y_3")`.

    As in PiShield, `reversed_sign` negates only the last of these forms.
    """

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


def literal_number(literal: Literal) -> int:
    return literal_of(literal.atom, not literal.positive)


def literal_from(number: int) -> Literal:
    return Literal(label_of(number), not is_negated(number))


def values_of(literals: "list[Literal]", scores: Any) -> NDArray[Any]:
    """Returns each literal's truth value in each row of scores, as a matrix of shape (literals, rows)."""
    matrix = np.asarray(scores)
    if matrix.ndim != 2 or matrix.shape[1] <= max((each.atom for each in literals), default=-1):
        raise ShieldError(
            f"expected scores of shape (rows, labels), with every label of the rules; found {matrix.shape}"
        )
    columns = matrix[:, [each.atom for each in literals]].T
    return np.where(np.array([each.positive for each in literals], bool)[:, None], columns, 1 - columns)
