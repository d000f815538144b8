"""Rows of (id, label, score) as text, such as a CAFA submission. The file is read twice: for scores, then to copy."""

import io
from array import array
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from ...runtime.errors import ShieldError
from ...runtime.stored.manifest import Manifest
from ...runtime.text import counted
from ..driver.column_names import HeadingMatcher, readable
from ..driver.score_values import WORDS, in_case_of, score_in, truth_in, why_no_number
from ..support.delimited_text import Row, as_cell, content, readings
from ..support.diagnostics import CompileError, Diagnostic
from .blocks import Results
from .long_scores import LongFile, Roles, find_roles
from .text import BOM, TextFile

_KEYWORDS = ("AUTHOR", "MODEL", "KEYWORDS", "ACCURACY", "END")
_DECIMALS = range(6, 10)
_ROWS_AT_A_TIME = 1 << 14


class LongText(TextFile, LongFile):
    _PROSE_MARKS = (*TextFile._PROSE_MARKS, *_KEYWORDS)

    def __init__(self, stream: io.BufferedReader, name: str, manifest: Manifest, holds_truth: bool) -> None:
        super().__init__(stream, name, manifest, holds_truth)
        self._value_in = truth_in if holds_truth else score_in
        self._matcher = HeadingMatcher(manifest)
        self._choose_reading()
        ids: dict[str, int] = {}
        spellings: dict[str, int] = {}
        id_of, spelling_of, scores, self._line_of = array("i"), array("i"), array("d"), array("q")
        roles, models, is_whole, self._decimal_mark = self._roles, 0, True, "."
        for row in self._rows(chain(self._sample, self._lines)):
            if self._holds_score(row):
                text = "1" if roles.score is None else row.cell(roles.score)
                scores.append(self._score(row, text))
                id_of.append(ids.setdefault(row.cells[roles.id], len(ids)))
                spelling_of.append(spellings.setdefault(row.cells[roles.label], len(spellings)))
                self._line_of.append(row.line)
                is_whole = is_whole and (text in ("0", "1") or text.lower() in WORDS)
                self._decimal_mark = "," if "," in text else self._decimal_mark
            elif (models := models + (_first_word(row) == "MODEL")) > 1:
                raise self._error_at(row, 0, "a second model starts here; put each one in a file of its own")
        self.ids, values = list(ids), np.array(scores)
        self._load(np.array(id_of), list(spellings), np.array(spelling_of), values, is_whole)
        self.decimals = next((each for each in _DECIMALS if (values.round(each) == values).all()), None)
        self.whole_types = (
            {roles.score: "bool" if text.lower() in WORDS else "int64"}
            if scores and is_whole and roles.score is not None
            else {}
        )

    def texts(self, results: Results) -> Iterator[str]:
        rows = (self.delimiter.join(written) + ending for written, ending, _ in self._edited(results))
        while text := "".join(islice(rows, _ROWS_AT_A_TIME)):
            yield text

    def tables(self, results: Results) -> Iterator[pa.Table]:
        roles = self._roles
        named = {roles.id: "id", roles.label: "label", roles.score: "score"}
        names = self._header.cells if self._header else [named.get(each, "") for each in range(self._width)]
        rows = (
            (written + [""] * self._width, score) for written, _, score in self._edited(results) if score is not None
        )
        while True:
            some = list(islice(rows, _ROWS_AT_A_TIME))
            columns = [
                pa.array([score for _, score in some], pa.float64())
                if position == roles.score
                else pa.array([readable(content(written[position])) for written, _ in some], pa.string())
                for position in range(len(names))
            ]
            yield pa.table(columns, list(map(readable, names)))
            if len(some) < _ROWS_AT_A_TIME:
                return

    def _choose_reading(self) -> None:
        """Keeps the delimiter with which some column holds labels, and another one numbers."""
        ways: list[Roles] = []
        tables = {
            delimiter: [row for row in rows if not self._is_prose(row) and any(row.cells[1:])]
            for delimiter, rows in readings(self._sample).items()
        }
        # Where the first lines have no known label, the usual order still reads the rest.
        for is_sure in (True, False):
            for self.delimiter, rows in tables.items():
                columns = [[row.cell(each) for row in rows] for each in range(len(rows[0].cells) if rows else 0)]
                labelled = [not is_sure or bool(self._matcher.match(cells, by_index=False)) for cells in columns]
                numeric = [any(score_in(cell) is not None for cell in cells) for cells in columns]
                ways = find_roles(rows[0].cells if rows else (), labelled, numeric, self.holds_truth)
                if len(ways) > 1 and is_sure:
                    raise self._no_roles(ways)
                if len(ways) == 1:
                    self._roles, first, self._width = ways[0], rows[0], len(columns)
                    is_data = self._matcher.match([first.cell(ways[0].label)]) or (
                        ways[0].score is not None and any(map(str.isdigit, first.cell(ways[0].score)))
                    )
                    self._header, self._first_line = None if is_data else first, first.line
                    return
        raise self._no_roles([])

    def _is_prose(self, row: Row) -> bool:
        """An id may be called END too, but then a label and a score follow it."""
        if not row.cells[0].startswith(_KEYWORDS) or _first_word(row) not in _KEYWORDS:
            return row.is_comment
        return not self._matcher.match(row.cells[1:2], by_index=False) or score_in(row.cell(2)) is None

    def _holds_score(self, row: Row) -> bool:
        if row.line < self._first_line or not any(row.cells) or self._is_prose(row):
            return False
        header = self._header
        return not (header and row.cells[1:] == header.cells[1:] and row.cells[0].lstrip(BOM) == header.cells[0])

    def _score(self, row: Row, text: str) -> float:
        roles = self._roles
        if any(row.cells[self._width :]) or len(row.cells) <= max(roles.id, roles.label):
            raise self._error_at(row, 0, f"this row has {counted(len(row.cells), 'cell')}, not {self._width}")
        if not (row.cells[roles.id] and row.cells[roles.label]):
            raise self._error_at(row, 0, f"the {'label' if row.cells[roles.id] else 'id'} is missing")
        if (score := self._value_in(text)) is None:
            raise self._error_at(row, roles.score or 0, why_no_number(text))
        return score

    def _edited(self, results: Results) -> Iterator[tuple[list[str], str, float | None]]:
        """For every row of the output: its cells as written, its line end, and its score if it has one."""
        edits, roles, delimiter, at = self.edits(results), self._roles, self.delimiter, self._roles.score or 0
        starts = np.searchsorted(edits.after, np.arange(len(edits.scores) + 1))
        labels = [as_cell(spelling, delimiter) for spelling in self._spellings]
        self._lines.rewind()
        lines, number, ending = iter(self._lines), 0, "\n"
        for row in self._rows(chain([next(lines, "").removeprefix(BOM)], lines)):
            written, ending = row.written, row.ending or ending
            if not self._holds_score(row):
                yield written, row.ending, None
                continue
            score, added = float(edits.scores[number]), slice(starts[number], starts[number + 1])
            if score != self._scores[number]:
                written[at] = _spelled(score, row.cells[at], self._decimal_mark, delimiter)
            for label, added_score in zip(
                edits.labels[added].tolist(), edits.added_scores[added].tolist(), strict=True
            ):
                yield written, ending, score
                written, score = [""] * len(written), added_score
                written[roles.id], written[roles.label] = row.written[roles.id], labels[label]
                written[at] = _spelled(score, row.cells[at], self._decimal_mark, delimiter)
            yield written, row.ending, score
            number += 1

    def _error(self, row: int, message: str) -> ShieldError:
        return CompileError(Diagnostic("error", message, self.name, self._line_of[row]))

    def _where(self, row: int) -> str:
        return f"line {self._line_of[row]}"


def _first_word(row: Row) -> str:
    return next(iter(row.cells[0].split()), "")


@lru_cache(1 << 14)
def _spelled(score: float, model: str, decimal_mark: str, delimiter: str) -> str:
    """With as many decimal places as the `model` cell has, if those hold it exactly."""
    if model.lower() in WORDS and score in (0, 1):
        return in_case_of(model, bool(score))
    text = f"{score:.{len(model.partition(decimal_mark)[2])}f}"
    return as_cell((text if float(text) == score else repr(score)).replace(".", decimal_mark), delimiter)
