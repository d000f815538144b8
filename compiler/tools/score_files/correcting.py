"""Corrects a block of scores into values that still obey the rules once they are written."""

from typing import Any

import numpy as np
import torch

from ....runtime.stored.manifest import Manifest
from ...seam import instantiate
from .blocks import Block, Format, ScoreFile
from .long_scores import LongFile
from .margins import Margins
from .values import Mask, Matrix

# A logit beyond every threshold.
_CERTAIN = 16
# Below every threshold, and the most that rounding to a file's decimal places may move a score.
_NEGLIGIBLE = 5e-7


def as_scores(values: Matrix, block: Block, manifest: Manifest) -> Matrix:
    """With the block's annotations on the shield's scale."""
    if block.annotated is None or manifest.settings.scores != "logits":
        return values
    scores = values.copy()
    scores[block.annotated] = (2 * values[block.annotated] - 1) * _CERTAIN
    return scores


class Corrector:
    def __init__(self, source: ScoreFile, output: Format | None) -> None:
        self._manifest, self._long = source.manifest, source if isinstance(source, LongFile) else None
        self.code: Any = instantiate(source.manifest)
        may_narrow = "text" in (source.format, output) or np.float32 in source.dtypes
        self._margins = Margins(source.manifest) if may_narrow and source.dtype == np.float64 else None

    def correct(self, block: Block) -> tuple[Matrix, Matrix]:
        """The scores that the shield was given, and the values to write."""
        given = as_scores(block.scores, block, self._manifest)
        corrected: Matrix = self.code(torch.from_numpy(given)).numpy()
        if self._margins:
            corrected = self._margins.widened(corrected)
        if block.annotated is not None:
            corrected = np.where(block.annotated, self._labels(corrected), corrected)
        if self._long and self._manifest.settings.repair == "optimal":
            # It lifts every 0 a little, which would add a row for every label.
            corrected[(given == 0) & (corrected < _NEGLIGIBLE)] = 0
        if self._long and self._long.decimals is not None:
            corrected = self._rounded(given, corrected, self._long.decimals)
        return given, corrected

    def _rounded(self, given: Matrix, corrected: Matrix, decimals: int) -> Matrix:
        """0.10 in place of 0.09999999999999998, in the rows where that changes no label, also in float32."""
        places = np.flatnonzero(corrected != given)
        exact = corrected.flat[places]
        short = exact.round(decimals)
        is_close = (short != exact) & (np.abs(short - exact) < _NEGLIGIBLE)
        if not is_close.any():
            return corrected
        rounded = corrected.copy()
        rounded.flat[places[is_close]] = short[is_close]
        labels = self._labels(corrected)
        is_same = (self._labels(rounded) == labels) & (self._labels(rounded.astype(np.float32)) == labels)
        return np.where(is_same.all(axis=1, keepdims=True), rounded, corrected)

    def _labels(self, scores: Matrix) -> Mask:
        labels: Mask = self.code.read_labels(torch.from_numpy(scores)).numpy()
        return labels
