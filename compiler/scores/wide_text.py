"""CSV and TSV files with a column for each label, written back byte for byte but for the scores that changed."""

import io
import math
import re
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from ...runtime.errors import ShieldError
from ...runtime.stored.manifest import Manifest
from ...runtime.text import counted
from ..driver.column_names import headings, readable
from ..driver.score_values import WORDS, Mask, Matrix, format_place, number_in, score_in, truth_in, why_no_number
from ..support.delimited_text import Row, readings
from .blocks import Block, Results
from .cells import Cells, cells_of, plain_cells
from .layout import find_layout
from .text import BOM, TextFile

_CHARACTERS_A_SCORE = 6
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


class WideText(TextFile):
    def __init__(self, stream: io.BufferedReader, name: str, manifest: Manifest, holds_truth: bool) -> None:
        super().__init__(stream, name, manifest, holds_truth)
        self._value_in = truth_in if holds_truth else score_in
        layout = self._layout = find_layout(self._sample, name, manifest, self._value_in)
        self.delimiter, self._decimal_mark, self._empty_rows, self._line = layout.delimiter, "", 0, 1
        if layout.header:
            labelled = set(layout.columns)
            self.others = {at: readable(cell) for at, cell in enumerate(layout.header.cells) if at not in labelled}

        rows = readings(self._sample, self.delimiter)[self.delimiter]
        rows = [row for row in rows if row.line >= layout.first_line and not self._is_remark(row)]
        opening = [{row.cell(position).lower() for row in rows} for position in layout.columns]
        self._opens_with_annotations = bool(rows) and all(cells <= {"0", "1", *WORDS} for cells in opening)
        # 0 and 1 are logits too, and only the rest of the file could show that they are not meant so.
        self._is_annotated = self._opens_with_annotations and manifest.settings.scores != "logits"
        skipped = 0 if layout.header else layout.columns[0]
        self.whole_types = {
            position - skipped: "bool" if cells <= {*WORDS} else "int64"
            for position, cells in zip(layout.columns, opening, strict=True)
            if rows and (self._is_annotated or cells <= {*WORDS})
        }

    def blocks(self, stop: int | None = None) -> Iterator[Block]:
        first_row, text = 0, "".join(self._sample)
        seems_annotated = self._opens_with_annotations and not self._is_annotated and not self.holds_truth
        while text:
            block = self._plain_block(text, first_row, stop) or self._careful_block(text, first_row, stop)
            yield block
            seems_annotated = seems_annotated and block.annotated is None and {*block.scores.flat} <= {0, 1}
            if (first_row := first_row + len(block.scores)) == stop:
                return
            text = self._lines.read(self._block_rows * self.manifest.labels.count * _CHARACTERS_A_SCORE)
        if self._empty_rows:
            # This is also how pandas writes a row of NaNs.
            self.warnings.append(f"{counted(self._empty_rows, 'empty row')} held no scores to correct")
        if seems_annotated:
            advice = "if they are annotations, compile without --scores logits"
            self.warnings.append(f"every score is 0 or 1, and was read as a logit; {advice}")

    def scores_of(self, row: int) -> tuple[Block, str]:
        block, _ = super().scores_of(row)
        return block, f"line {block.origin.lines[-1]} of the file"

    def texts(self, results: Results) -> Iterator[str]:
        for block, corrected in results:
            yield block.origin.text_with(self._layout.columns, corrected != block.scores, corrected, self._decimal_mark)

    def tables(self, results: Results) -> Iterator[pa.Table]:
        layout = self._layout
        names = [readable(layout.header.cells[each]) for each in layout.columns] if layout.header else []
        named = dict(zip(layout.columns, names or headings(self.manifest.labels), strict=True)) | self.others
        for block, corrected in results:
            columns = dict(zip(layout.columns, corrected.T.copy(), strict=True))
            for position in self.others:
                columns[position] = pa.array(self.cells(block, position), pa.string())
            yield pa.table([columns[each] for each in sorted(named)], [named[each] for each in sorted(named)])

    def cells(self, block: Block, position: int) -> list[str]:
        return list(map(readable, block.origin.column(position)))

    def _plain_block(self, text: str, first_row: int, stop: int | None) -> Block | None:
        """The quick way. It leaves all that is unusual, and every fault, to `_careful_block`."""
        layout, header = self._layout, self._layout.header
        if self._line == 1 or (header and self.delimiter.join(header.written) in text):
            return None
        cells = plain_cells(text, self.delimiter, layout.width, self._line)
        if cells is None or (stop is not None and first_row + len(cells.scored) > stop):
            return None
        if (scores := cells.numbers(layout.columns, self._decimal_mark)) is None:
            return None
        block = self._block(first_row, scores, cells, None)
        # The first fraction shows the decimal mark.
        if self._fault(block) or not (self._decimal_mark or np.array_equal(scores, scores.round())):
            return None
        self._line += len(scores)
        return block

    def _careful_block(self, text: str, first_row: int, stop: int | None) -> Block:
        """Its last row may go on past the text, inside quotes."""
        lines = list(io.StringIO(text, newline=""))
        rows: list[Row] = []
        scored: list[int] = []
        values: list[list[float]] = []
        end = self._line + len(lines)

        def counted_lines() -> Iterator[str]:
            for line in chain(lines, self._lines):
                self._line += 1
                yield line

        for row in self._rows(counted_lines(), self._line):
            if scores := self._scores(row, first_row + len(values)):
                scored.append(len(rows))
                values.append(scores)
            rows.append(row)
            if self._line >= end or first_row + len(values) == stop:
                break
        columns, words = self._layout.columns, None
        if any(word in text.lower() for word in WORDS):
            words = np.array([[rows[each].cell(place).lower() in WORDS for place in columns] for each in scored], bool)
            words = words.reshape(-1, len(columns)) if words.any() else None
        cells = cells_of(rows, scored, self.delimiter, words is not None)
        block = self._block(first_row, np.array(values, np.float64).reshape(-1, len(columns)), cells, words)
        if fault := self._fault(block):
            raise self._error(rows[scored[fault[0]]], first_row + fault[0], *fault[1:])
        return block

    def _block(self, first_row: int, scores: Matrix, cells: Cells, words: Mask | None) -> Block:
        if not self._is_annotated:
            return Block(first_row, scores, words, cells)
        annotated = np.broadcast_to(((scores == 0) | (scores == 1)).all(axis=1, keepdims=True), scores.shape)
        return Block(first_row, scores, annotated if words is None else annotated | words, cells)

    def _scores(self, row: Row, number: int) -> list[float]:
        """Empty if the row holds none."""
        layout, cells = self._layout, row.cells
        if not any(map(str.strip, cells)):
            is_below = not layout.header or row.line > layout.header.line
            if self.holds_truth and is_below and len(cells) == layout.width and row.written != [""]:
                return [math.nan] * len(layout.columns)
            self._empty_rows += row.line >= layout.first_line and len(cells) >= len(layout.columns)
            return []
        if row.line < layout.first_line or self._is_remark(row):
            return []
        is_short = self.holds_truth and len(cells) <= max(layout.columns)  # Or what it lacks would pass for unknown.
        if is_short or any(cells[layout.width :]):
            message = f"row {number} (counted from 0) has {counted(len(cells), 'cell')}, not {layout.width}"
            advice = "leave an empty cell for an unknown label" if is_short else "quote a cell that holds the delimiter"
            raise self._error_at(row, 0, f"{message}; {advice}")
        scores = []
        for label, text in enumerate(map(row.cell, layout.columns)):
            if (score := self._value_in(text)) is None:
                raise self._error(row, number, label, why_no_number(text))
            if not self._decimal_mark:
                self._decimal_mark = "," if "," in text else "." if "." in text else ""
            elif "," in text and self._decimal_mark == "." and _THOUSANDS.fullmatch(text):
                raise self._error(row, number, label, f"the comma in {text} is ambiguous: other scores have a point")
            scores.append(score)
        return scores

    def _is_remark(self, row: Row) -> bool:
        return self._is_header(row) or self._is_prose(row)

    def _is_header(self, row: Row) -> bool:
        """Files that were joined end to end repeat their header."""
        header, written = self._layout.header, row.written
        if not header or written[0].lstrip(BOM) != header.written[0] or written[1:] != header.written[1:]:
            return False
        return not set(row.cells) <= {"0", "1"}  # Those are scores too.

    def _is_prose(self, row: Row) -> bool:
        cells = map(row.cell, self._layout.columns)
        return row.is_comment and all(number_in(cell) is None for cell in cells) and not self._is_header(row)

    def _error(self, row: Row, number: int, label: int, message: str) -> ShieldError:
        place = format_place(number, label, self.manifest)
        return self._error_at(row, self._layout.columns[label], f"{place}: {message}")
