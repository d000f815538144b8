"""A row to explain, and the wording that explanations share."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ...runtime.changes import Lines
from ...runtime.errors import ShieldError
from ...runtime.stored.format_rules import LINE_BREAK, fits_on, format_label, format_place, format_written
from ...runtime.stored.manifest import Manifest
from ...runtime.stored.rules import Statement, written_rules
from ...runtime.text import counted, printable, shortened
from ..circuit.floats import DType

# Many changes can share one long line or rule, so without these the text would grow quadratically.
MOST_CHARACTERS = 160
_MOST_IN_FORMULA = 1000
_MOST_LINES = 8


class Row:
    """One row of scores, as it was (`old`) and as the shield left it (`new`). `code` is the generated module."""

    def __init__(self, manifest: Manifest, code: Any, scores: Tensor, corrected: Tensor) -> None:
        if scores.dim() != 1:
            raise ShieldError(f"expected one row, of shape ({manifest.labels.count},), found {tuple(scores.shape)}")
        if scores.isnan().any():
            name = format_label(int(scores.isnan().nonzero()[0]), manifest.labels)
            raise ShieldError(f"the score of {name} is NaN, so the row has no labels to explain")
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

    @cached_property
    def broken(self) -> list[int]:
        """The rules that the row breaks, each as the number of its first part."""
        holding = self._code.satisfied(self._scores).tolist()
        return [parts.start for parts, holds in zip(self._parts, holding, strict=True) if not holds]

    @cached_property
    def broken_at(self) -> defaultdict[int, list[int]]:
        """For each label, those of them that mention it."""
        mentions: defaultdict[int, list[int]] = defaultdict(list)
        for first in self.broken:
            for label in {label for part in self._parts_of[first] for label in self.manifest.statements[part].labels}:
                mentions[label].append(first)
        return mentions

    @property
    def detection_note(self) -> str:
        settings = self.manifest.settings
        if settings.detection_threshold and not self.was_true[0]:
            return " Column 0 does not exceed the detection threshold, so no rule applies to this row."
        if settings.has_detection_column and self.changed:
            return " y_0 is the detection score, so y_1 is the first label of the rule file."
        return ""

    def name(self, label: int) -> str:
        return shortened(format_label(label, self.manifest.labels), MOST_CHARACTERS)

    def number(self, score: float) -> str:
        """The fewest digits that give the score back in its dtype."""
        nearby = [float(f"{score:.{digits}g}") for digits in range(2, 10)]
        stored = torch.tensor(nearby, dtype=self._scores.dtype).tolist()
        return repr(nearby[stored.index(score)] if score in stored else score)

    def title(self, label: int) -> str:
        return f"{self.name(label)}: {self.number(self.old[label])} -> {self.number(self.new[label])}"

    def lines(self, origins: Iterable[int]) -> Lines:
        """The source lines of some statements. A rule over several lines is given whole, under the first's number."""
        return tuple((first.line, self._text(first)) for first in self._rules(origins))

    def quoted(self, origins: Iterable[int]) -> list[str]:
        rules = self._rules(origins)
        shown = [self._quoted(first) for first in rules[:_MOST_LINES]]
        return shown + ([f"and {counted(len(rules) - _MOST_LINES, 'more line')}"] if len(rules) > _MOST_LINES else [])

    def _quoted(self, first: Statement) -> str:
        if not first.line:
            return "from --detection-forced"
        # The place has the name, which the line would repeat.
        text = format_written(first, self.manifest.labels) if first.name else self._text(first)
        text = shortened(text, _MOST_IN_FORMULA if first.formula else MOST_CHARACTERS)
        return f"{format_place(first)}: {printable(text.expandtabs(1).strip())}"

    def _rules(self, origins: Iterable[int]) -> list[Statement]:
        firsts = (self.manifest.statements[self._parts_of[origin].start] for origin in origins)
        by_place = {(first.file, first.line): first for first in firsts}
        return [by_place[place] for place in sorted(by_place)]

    def _text(self, first: Statement) -> str:
        line = self._source_lines[first.file].get(first.line, "")
        return line if not first.formula or fits_on(line, first) else first.formula

    @cached_property
    def _parts(self) -> list[range]:
        return written_rules(self.manifest.statements)

    @cached_property
    def _parts_of(self) -> list[range]:
        return [parts for parts in self._parts for _ in parts]

    @cached_property
    def _source_lines(self) -> dict[str, dict[int, str]]:
        texts = {**self.manifest.includes, "": self.manifest.text}
        return {file: dict(enumerate(LINE_BREAK.split(text), 1)) for file, text in texts.items()}
