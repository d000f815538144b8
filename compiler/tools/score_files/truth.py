"""The values in a file of true labels, which is otherwise read as a file of scores is. NaN stands for unknown."""

import math

from .blocks import Matrix
from .records import content, number_in

_WORDS = {"true": 1.0, "false": 0.0, "": math.nan, "na": math.nan, "?": math.nan}


def truth_in(cell: str) -> float | None:
    return _WORDS.get(content(cell).strip().lower(), number_in(cell))


def first_truth_fault(truth: Matrix) -> tuple[int, int, str] | None:
    """The row and label of the first value that is not false, true or unknown, and why."""
    faulty = (truth > 0) & (truth != 1)
    if not faulty.any():
        return None
    row, label = divmod(int(faulty.argmax()), truth.shape[1])
    value = truth[row, label]
    advice = "the scores come first, then the truth" if value < 1 else "give each class a column of its own"
    return row, label, f"a true label is 0 or 1, or negative if unknown; found {value:g}; {advice}"
