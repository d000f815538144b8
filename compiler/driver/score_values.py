"""The numbers that a cell may spell, and the values that a file may hold. In true labels, NaN stands for unknown."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...runtime.stored.manifest import Manifest
from ..circuit.guard import ROUNDING

Matrix = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
Indices = NDArray[np.signedinteger[Any]]
Fault = tuple[int, int, str]  # A row, a label, and what is wrong there.

# A logit beyond every threshold.
CERTAIN_LOGIT = 16
WORDS = {"true": 1.0, "false": 0.0}
_TRUTH_WORDS = WORDS | dict.fromkeys(("", "?", "na", "n/a", "#n/a", "null"), math.nan)


def number_in(cell: str) -> float | None:
    text = cell.replace(",", ".").replace("\N{FULLWIDTH FULL STOP}", ".").replace("\N{MINUS SIGN}", "-")
    try:
        return None if "_" in text else float(text)
    except ValueError:
        return None


def score_in(cell: str) -> float | None:
    return WORDS.get(cell.lower(), number_in(cell))


def truth_in(cell: str) -> float | None:
    return _TRUTH_WORDS.get(cell.strip().lower(), number_in(cell))


def first_fault(scores: Matrix, manifest: Manifest, annotated: Mask | None = None) -> Fault | None:
    """The first score that the shield cannot take. The `annotated` ones were given as integers or bools."""
    if annotated is not None and (place := _first(annotated & (scores != 0) & (scores != 1))):
        return *place, f"an annotation is 0 or 1, found {scores[place]:g}; save scores as floats"
    if place := _first(
        np.isnan(scores)
        if manifest.settings.scores == "logits"
        else ~(np.abs(scores - np.float64(0.5)) <= 0.5 + ROUNDING)
    ):
        if math.isnan(score := scores[place]):
            return *place, "the score is NaN"
        advice = "clip or rescale scores such as cosines to that range, or for logits, compile with --scores logits"
        return *place, f"{score!s} is not a probability in [0, 1]; {advice}"
    return None


def first_head_fault(scores: Matrix, manifest: Manifest, annotated: Mask | None) -> Fault | None:
    """The shield would take the first of a head's largest scores for its class, which an annotator never said."""
    if annotated is None:
        return None
    for head in manifest.labels.softmax:
        classes = list(head.classes)
        counts = scores[:, classes].sum(axis=1, keepdims=True)
        if place := _first(annotated[:, classes].all(axis=1, keepdims=True) & (counts != 1)):
            return place[0], classes[0], f"annotations give a softmax head one true class, found {counts[place]:g}"
    return None


def first_truth_fault(truth: Matrix) -> Fault | None:
    """The first value that is not false, true or unknown."""
    if not (place := _first((truth > 0) & (truth != 1))):
        return None
    advice = "the scores come first, then the truth" if truth[place] < 1 else "give each class a column of its own"
    return *place, f"a true label is 0 or 1, or negative if unknown; found {truth[place]:g}; {advice}"


def _first(faulty: Mask) -> tuple[int, int] | None:
    return divmod(int(faulty.argmax()), faulty.shape[1]) if faulty.any() else None
