"""What every kind of score file is read into, and the values that it may hold."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....runtime.stored.manifest import Manifest
from ...spelling import spell_label

Matrix = NDArray[np.floating[Any]]

_BLOCK_VALUES = 1 << 16


@dataclass
class Record:
    """A row of a text file, as written: quotes and padding stay in its `cells`."""

    line: int
    cells: list[str]
    ending: str
    holds_scores: bool = False


@dataclass(frozen=True)
class Block:
    """`scores` has a column for each label. A text file also gives its `records`, with or without scores."""

    first_row: int
    scores: Matrix
    records: list[Record] = field(default_factory=list)


def block_rows(manifest: Manifest) -> int:
    # A row also costs a byte for each statement, when broken rules are counted.
    return max(16, _BLOCK_VALUES // (manifest.labels.count + len(manifest.statements) // 64))


def first_fault(scores: Matrix, manifest: Manifest) -> tuple[int, int, str] | None:
    """The row and label of the first score that the shield cannot take, and why."""
    faulty = np.isnan(scores) if manifest.settings.scores == "logits" else ~((scores >= 0) & (scores <= 1))
    if not faulty.any():
        return None
    row, label = divmod(int(faulty.argmax()), scores.shape[1])
    if math.isnan(score := scores[row, label]):
        return row, label, "the score is NaN"
    return row, label, f"{score!s} is not a probability in [0, 1]; for logits, compile with --scores logits"


def spell_place(row: int, label: int, manifest: Manifest) -> str:
    return f"row {row} (counted from 0), column {spell_label(label, manifest.labels)}"
