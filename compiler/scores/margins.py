"""Keeps float64 scores far enough from their thresholds that a reader who parses float32 gets the same labels.

A shield leaves only a float64 step, so 0.5 comes back as 0.4999999999999999, which is 0.5 again in float32.
Likewise a class that it puts on top of a softmax head would tie with the one below it.
"""

import numpy as np

from ...runtime.stored.manifest import Manifest
from ..circuit.floats import cut_of
from ..driver.score_values import Matrix

_FLOAT32 = np.finfo(np.float32)
_EPSILON = float(_FLOAT32.eps)


class Margins:
    def __init__(self, manifest: Manifest) -> None:
        settings, program, count = manifest.settings, manifest.plan.correct, manifest.labels.count
        self._logits = settings.scores == "logits"
        self._detection_threshold = settings.detection_threshold
        self._cuts, margins = self._around(np.array(settings.thresholds or (0.5,) * count))
        ruled = {*program.columns[: program.ruled], *manifest.decided_by_scan}
        self._heads = [list(head.classes) for head in manifest.labels.softmax if head.classes[0] in ruled]
        margins = np.where(np.isin(np.arange(count), [*ruled.difference(*self._heads)]), margins, 0.0)
        self._lowest_true = np.minimum(self._cuts + margins, np.inf if self._logits else 1.0)
        self._highest_false = self._cuts - margins

    def widened(self, corrected: Matrix) -> Matrix:
        cuts, lowest_true, highest_false = self._cuts, self._lowest_true, self._highest_false
        widened = corrected.copy()
        rows, labels = np.divmod(np.flatnonzero((corrected > highest_false) & (corrected < lowest_true)), len(cuts))
        is_true = corrected[rows, labels] > cuts[labels]
        widened[rows, labels] = np.where(is_true, lowest_true[labels], highest_false[labels])
        for head in self._heads:
            widened[:, head] = self._with_clear_top(corrected[:, head])
        if self._detection_threshold is None:
            return widened
        # A row that was passed over must not seem to hold an object once it is rounded.
        cut, margin = self._around(np.array(self._detection_threshold))
        narrow_cut, _ = self._around(np.array(float(np.float32(self._detection_threshold))))
        passed_over = corrected[:, 0] <= cut
        with np.errstate(over="ignore"):
            seems_detected = corrected[:, 0].astype(np.float32).astype(np.float64) > narrow_cut
        widened[passed_over] = corrected[passed_over]
        widened[passed_over & seems_detected, 0] = cut - margin
        return widened

    def _with_clear_top(self, head: Matrix) -> Matrix:
        """A class that would round to a tie with the top one goes a float32 step below it."""
        top = head.max(axis=1, keepdims=True)
        with np.errstate(over="ignore"):
            narrow_top = top.astype(np.float32)
            is_rival = (head < top) & (head.astype(np.float32) == narrow_top)
            lowered = np.where(is_rival, np.nextafter(narrow_top, -np.inf), head)
        # Where float32 has nothing lower, the top one rises instead.
        floor, least = (-np.inf, _FLOAT32.min) if self._logits else (0.0, _FLOAT32.tiny)
        must_rise = (narrow_top == floor) & is_rival.any(axis=1, keepdims=True)
        cleared: Matrix = np.where(must_rise, np.where(head == top, least, head), lowered)
        return cleared

    def _around(self, thresholds: Matrix) -> tuple[Matrix, Matrix]:
        """The scores at which labels turn true, and the distance to keep: about what a float32 shield keeps."""
        if not self._logits:
            return thresholds, _EPSILON * thresholds
        cuts = np.vectorize(lambda each: cut_of(each, True, "float64").at)(thresholds)
        return cuts, _EPSILON * (2 / (1 - thresholds) + np.abs(cuts))
