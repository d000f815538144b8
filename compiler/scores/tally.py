"""Counts what a shield did to a file, for people and for monitoring."""

from typing import Any

import numpy as np
import torch

from ...runtime.stored.format_rules import format_place, format_written, label_names, rule_names
from ...runtime.stored.manifest import Manifest
from ...runtime.stored.rules import first_parts
from ...runtime.text import counted, shortened
from ..driver.score_values import CERTAIN_LOGIT, Mask, Matrix
from ..repairs import repair_of

_MOST_RULES = 5
_MOST_CHARACTERS = 100


class _Count:
    """The rows that are marked anywhere, and those that are marked in each column."""

    def __init__(self, width: int) -> None:
        self.rows, self.by_column = 0, np.zeros(width, np.int64)

    def add(self, marks: Mask) -> None:
        self.rows += int(marks.any(axis=1).sum())
        self.by_column += marks.sum(axis=0, dtype=np.int32)

    @property
    def total(self) -> int:
        return int(self.by_column.sum())


class Tally:
    added_rows = 0

    def __init__(self, manifest: Manifest, code: Any, is_long: bool) -> None:
        self._manifest, self._code, self._is_long, self._rows = manifest, code, is_long, 0
        self._written = first_parts(manifest.written)
        self._broken = _Count(len(self._written))
        self._changed, self._flipped = _Count(manifest.labels.count), _Count(manifest.labels.count)

    def add(self, old: Matrix, new: Matrix, old_scores: Matrix, new_scores: Matrix) -> None:
        """The values in the file differ from the scores where annotations stand for logits."""
        before, after = (self._code.read_labels(torch.from_numpy(each)) for each in (old_scores, new_scores))
        self._rows += len(old)
        self._changed.add(new != old)
        self._flipped.add((before != after).numpy())
        # The same labels as sure float32 scores, which are checked twice as fast as float64.
        sure = (2.0 * before - 1) * CERTAIN_LOGIT if self._manifest.settings.scores == "logits" else before.float()
        self._broken.add(~self._code.satisfied(sure).numpy())

    def as_data(self) -> dict[str, Any]:
        labels = self._manifest.labels
        rules = zip(self._written, rule_names(self._manifest.written, labels), self._broken.by_column, strict=True)
        counts = zip(label_names(labels), self._changed.by_column, self._flipped.by_column, strict=True)
        return {
            "rows": self._rows,
            "changed_rows": self._changed.rows,
            "changed_scores": self._changed.total,
            "flipped_rows": self._flipped.rows,
            "flipped_labels": self._flipped.total,
            "invalid_rows": self._broken.rows,
            **({"added_rows": self.added_rows} if self._is_long else {}),
            "rules": [{"place": format_place(first), "rule": rule, "rows": int(rows)} for first, rule, rows in rules],
            "labels": [{"label": name, "changed": int(moves), "flipped": int(flips)} for name, moves, flips in counts],
        }

    def __str__(self) -> str:
        unit, breaks = "id" if self._is_long else "row", self._broken.by_column
        rows, scores = counted(self._rows, unit), counted(self._changed.total, "score")
        changes = f"{self._changed.rows:,} of {rows} changed ({scores})"
        # Where the scores of valid rows move too, their count says little.
        if repair_of(self._manifest).MOVES_VALID_ROWS:
            flips = f"labels changed in {self._flipped.rows:,} of {rows} ({counted(self._flipped.total, 'label')})"
            changes = f"{flips}; scores moved in {self._changed.rows:,} ({scores})"
        added = f"; {counted(self.added_rows, 'row')} added" if self._is_long else ""
        lines = [f"{changes}{added}; {counted(self._broken.rows, unit)} broke a rule"]
        worst = [int(number) for number in np.argsort(-breaks, kind="stable") if breaks[number]]
        if worst:
            lines.append(f"most broken, of {counted(len(worst), 'broken rule')}:")
        for number in worst[:_MOST_RULES]:
            first = self._written[number]
            rule = shortened(format_written(first, self._manifest.labels), _MOST_CHARACTERS)
            lines.append(f"  {counted(int(breaks[number]), unit)}, {format_place(first)}: {rule}")
        return "\n".join(lines)
