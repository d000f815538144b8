"""A row to explain, and the wording that explanations share."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ...runtime.changes import Lines
from ...runtime.errors import ShieldError
from ...runtime.stored.manifest import Manifest
from ..circuit.floats import DType
from ..spelling import LINE_BREAK, counted, printable, spell_label

# Many changes can share one long line or rule, so without these the text would grow quadratically.
_MOST_CHARACTERS = 160
_MOST_LINES = 8


class Row:
    """One row of scores, as it was (`old`) and as the shield left it (`new`). `code` is the generated module."""

    def __init__(self, manifest: Manifest, code: Any, scores: Tensor, corrected: Tensor) -> None:
        if scores.dim() != 1:
            raise ShieldError(f"expected one row, of shape ({manifest.labels.count},), found {tuple(scores.shape)}")
        if scores.isnan().any():
            name = spell_label(int(scores.isnan().nonzero()[0]), manifest.labels)
            raise ShieldError(f"the score of {name} is NaN, and a row with a NaN has no guarantee")
        self.manifest, self._code, self._scores = manifest, code, scores.detach()
        self.dtype: DType = str(scores.dtype).removeprefix("torch.")  # type: ignore[assignment]
        self.old: list[float] = scores.tolist()
        self.new: list[float] = corrected.tolist()
        self.was_true: list[bool] = code.read_labels(self._scores).tolist()
        self.is_true: list[bool] = code.read_labels(corrected).tolist()
        self.changed = [label for label, old in enumerate(self.old) if old != self.new[label]]

    def slots(self, strata: int) -> Tensor:
        """What the circuit's table holds after that many strata."""
        table: Tensor = self._code.working_table(self._scores[None], strata)
        return table[:, 0]

    def broken(self) -> list[int]:
        """The numbers of the statements that the row breaks."""
        return [origin for origin, holds in enumerate(self._code.satisfied(self._scores).tolist()) if not holds]

    @property
    def detection_note(self) -> str:
        settings = self.manifest.settings
        if settings.detection_threshold and not self.was_true[0]:
            return " Column 0 does not exceed the detection threshold, so no rule applies to this row."
        if settings.has_detection_column and self.changed:
            return " y_0 is the detection score, so y_1 is the first label of the rule file."
        return ""

    def name(self, label: int) -> str:
        return shortened(spell_label(label, self.manifest.labels))

    def number(self, score: float) -> str:
        """The fewest digits that give the score back in its dtype."""
        nearby = [float(f"{score:.{digits}g}") for digits in range(2, 10)]
        stored = torch.tensor(nearby, dtype=self._scores.dtype).tolist()
        return repr(nearby[stored.index(score)] if score in stored else score)

    def title(self, label: int) -> str:
        return f"{self.name(label)}: {self.number(self.old[label])} -> {self.number(self.new[label])}"

    def lines(self, origins: Iterable[int]) -> Lines:
        """The source lines of some statements."""
        numbers = sorted({self.manifest.statements[origin].line for origin in origins})
        return tuple((number, self._source_lines.get(number, "")) for number in numbers)

    @cached_property
    def _source_lines(self) -> dict[int, str]:
        return dict(enumerate(LINE_BREAK.split(self.manifest.text), 1))


def quoted(lines: Lines) -> list[str]:
    shown = [
        f"line {number}: {printable(shortened(text).expandtabs(1).strip())}" if number else "from --detection-forced"
        for number, text in lines[:_MOST_LINES]
    ]
    return shown + [f"and {counted(len(lines) - _MOST_LINES, 'more line')}"] * (len(lines) > _MOST_LINES)


def shortened(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."
