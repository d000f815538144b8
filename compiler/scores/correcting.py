"""Corrects a block of scores into values that still obey the rules once they are written."""

from typing import Any

import numpy as np
import torch

from ...runtime.stored.format_rules import format_place, format_written
from ...runtime.stored.manifest import Manifest
from ...runtime.stored.rules import first_parts
from ..driver.score_values import Mask, Matrix
from ..driver.sequence_rows import RowShield
from ..driver.shield import generated_module
from .long import LongScores
from .margins import Margins
from .tables import Format
from .wide import Block, WideScores, as_scores

# A probability below every threshold.
_NEGLIGIBLE = 5e-7


def broken_assumption(manifest: Manifest, code: Any, scores: torch.Tensor) -> tuple[int, str] | None:
    """The first row that breaks one, and the message for it."""
    for row, number in code.broken_assumptions(scores)[:1].tolist() if manifest.assumed else ():
        first = first_parts(manifest.assumed)[number]
        assumption = f"{format_place(first)}: {format_written(first, manifest.labels)}"
        return row, f"the fixed labels break the assumption at {assumption}"
    return None


class Corrector:
    def __init__(self, source: WideScores | LongScores, output: Format) -> None:
        self._manifest, self._long = source.manifest, source if isinstance(source, LongScores) else None
        self._source = source
        self.code = RowShield(generated_module(source.manifest))
        may_narrow = "text" in (source.table.format, output) or np.float32 in source.columns.dtypes
        self._margins = Margins(source.manifest) if may_narrow and source.columns.dtype == np.float64 else None

    def correct(self, block: Block) -> tuple[Matrix, Matrix]:
        """The scores that the shield was given, and the values to write."""
        given, self.code.lengths = as_scores(block.scores, block, self._manifest), block.lengths
        if broken := broken_assumption(self._manifest, self.code, torch.from_numpy(given)):
            raise self._source.table.error(f"{self._source.place_of(block.first_row + broken[0])}: {broken[1]}")
        corrected: Matrix = self.code(torch.from_numpy(given)).numpy()
        if self._margins:
            corrected = self._margins.widened(corrected)
        if block.annotated is not None:
            corrected = np.where(block.annotated, self._labels(corrected), corrected)
        if self._long and self._manifest.settings.repair == "optimal":
            # It lifts every 0 a little, which would add a row for every label.
            corrected[(given == 0) & (corrected < _NEGLIGIBLE)] = 0
        if self._long and self._long.decimals is not None:
            corrected = self._rounded(corrected, self._long.decimals)
        return given, corrected

    def _rounded(self, corrected: Matrix, decimals: int) -> Matrix:
        """0.1 in place of 0.09999999999999998, in the rows where no reader would then find a rule broken."""
        rounded = corrected.round(decimals)
        if not len(rows := np.flatnonzero((rounded != corrected).any(axis=1))):
            return corrected
        labels, short = self._labels(corrected[rows]), rounded[rows]
        is_same = (self._labels(short) == labels) & (self._labels(short.astype(np.float32)) == labels)
        # CAFA takes a score on the threshold for true.
        inclusive = self.code.satisfied(torch.from_numpy(np.minimum(short + 1e-12, 1))).numpy()
        unsafe = rows[~(is_same.all(axis=1) & inclusive.all(axis=1))]
        rounded[unsafe] = corrected[unsafe]
        return rounded

    def _labels(self, scores: Matrix) -> Mask:
        labels: Mask = self.code.read_labels(torch.from_numpy(scores)).numpy()
        return labels
