"""CSV and TSV files, written back byte for byte but for the scores that changed."""

import io
import math
import re
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from ....runtime.errors import ShieldError
from ....runtime.files import file_error
from ....runtime.stored.manifest import Manifest
from ...decoding import stream_encoding
from ...diagnostics import CompileError, Diagnostic
from ...spelling import counted
from .blocks import Block, Matrix, Record, block_rows, first_fault, spell_place
from .layout import find_layout
from .records import content, is_comment, is_empty, number_in, read_records
from .truth import first_truth_fault, truth_in

_BOM = "\ufeff"
_SAMPLE_LINES = 100
_BLOCK_CHARACTERS = 1 << 22
_LONGEST_LINE = 1 << 26
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_UNDECODED = re.compile("[\udc80-\udcff]")


class TableFile:
    dtype = np.dtype(np.float64)

    def __init__(self, stream: io.BufferedReader, name: str, manifest: Manifest, holds_truth: bool = False) -> None:
        self._name, self._manifest, self._holds_truth = name, manifest, holds_truth
        self._value_in = truth_in if holds_truth else number_in
        self._encoding = stream_encoding(stream.peek(4)[:4])
        self._bom = ""
        self._characters = 0
        self.empty_rows = 0
        # Bytes that are not UTF-8 come back out as they went in, whichever code page they belong to.
        self._text = io.TextIOWrapper(stream, self._encoding, errors="surrogateescape", newline="")
        lines = self._lines()
        sample = list(islice(lines, _SAMPLE_LINES + len(re.findall("[\r\n]", "".join(manifest.labels.names)))))
        self.layout = find_layout(sample, name, manifest, self._value_in)
        self._records = read_records(chain(sample, lines), self.layout.delimiter, name)
        self._decimal_mark = ""

    def blocks(self, stop: int | None = None) -> Iterator[Block]:
        """The rows before `stop`, or all."""
        first_row, most_rows = 0, block_rows(self._manifest)
        while first_row != stop:
            records: list[Record] = []
            values: list[list[float]] = []
            most_characters = self._characters + _BLOCK_CHARACTERS
            for record in self._records:
                records.append(record)
                if scores := self._scores(record, first_row + len(values)):
                    record.holds_scores = True
                    values.append(scores)
                if len(records) == most_rows or self._characters > most_characters:
                    break
                if first_row + len(values) == stop:
                    break
            if not records:
                return
            matrix = np.array(values, self.dtype).reshape(-1, self._manifest.labels.count)
            if fault := first_truth_fault(matrix) if self._holds_truth else first_fault(matrix, self._manifest):
                row, label, message = fault
                record = [record for record in records if record.holds_scores][row]
                raise self._error(record, first_row + row, label, message)
            yield Block(first_row, matrix, records)
            first_row += len(values)

    def rewritten(self, block: Block, corrected: Matrix) -> bytes:
        """The block's text with the `corrected` scores, which are put into its records."""
        delimiter = self.layout.delimiter
        rows = [record.cells for record in block.records if record.holds_scores]
        changed = corrected != block.scores
        numbers, labels = changed.nonzero()
        positions = np.array(self.layout.columns)[labels].tolist()
        for row, position, score in zip(numbers.tolist(), positions, corrected[changed].tolist(), strict=True):
            # 0 and 1 need no decimal mark, which the file may not have shown yet.
            text = repr(score).removesuffix(".0").replace(".", self._decimal_mark or ".")
            rows[row][position] = f'"{text}"' if '"' in rows[row][position] or delimiter in text else text
        text = "".join(delimiter.join(record.cells) + record.ending for record in block.records)
        return (self._bom * (block.records[0].line == 1) + text).encode(self._encoding, errors="surrogateescape")

    def _lines(self) -> Iterator[str]:
        try:
            while line := self._text.readline(_LONGEST_LINE):
                if "\0" in line:
                    raise file_error(self._name, "this is binary data, not CSV, TSV or .npy")
                if len(line) == _LONGEST_LINE:
                    raise file_error(self._name, f"a line is longer than the limit of {_LONGEST_LINE:,} characters")
                if not self._characters and line.startswith(_BOM):
                    self._bom, line = _BOM, line[1:]
                self._characters += len(line)
                yield line
        except UnicodeDecodeError:
            raise file_error(self._name, f"the file starts as {self._encoding} text, but is damaged") from None

    def _scores(self, record: Record, row: int) -> list[float]:
        """Empty if the record is no row of scores."""
        layout, cells = self.layout, record.cells
        if self._holds_truth and self._is_blank_row(record):
            return [math.nan] * len(layout.columns)
        if record.line < layout.first_line:
            return []
        if (self._decimal_mark or self._holds_truth) and len(cells) == layout.width and not self._is_header(record):
            written = [cells[position] for position in layout.columns]
            if self._decimal_mark == ",":
                written = [cell.replace(",", ".") for cell in written]
            try:
                if "_" not in "".join(written):  # float() would skip it.
                    return list(map(float, written))
            except ValueError:
                pass
        return self._scores_with_care(record, row)

    def _scores_with_care(self, record: Record, row: int) -> list[float]:
        layout, cells = self.layout, record.cells
        if is_empty(record):
            self.empty_rows += len(cells) >= len(layout.columns)
            return []
        written = [content(cells[position]) if position < len(cells) else "" for position in layout.columns]
        numbers = [self._value_in(text) for text in written]
        if self._is_header(record) or (is_comment(record) and all(number_in(text) is None for text in written)):
            return []
        is_short = self._holds_truth and len(cells) <= max(layout.columns)  # Or what it lacks would pass for unknown.
        if is_short or any(map(content, cells[layout.width :])):
            message = f"row {row} (counted from 0) has {counted(len(cells), 'cell')}, not {layout.width}"
            advice = "leave an empty cell for an unknown label" if is_short else "quote a cell that holds the delimiter"
            raise CompileError(Diagnostic("error", f"{message}; {advice}", self._name, record.line))
        scores = []
        for label, (text, number) in enumerate(zip(written, numbers, strict=True)):
            if number is None:
                raise self._error(record, row, label, _why_no_number(text))
            if self._decimal_mark == "." and _THOUSANDS.fullmatch(text):
                raise self._error(record, row, label, f"the comma in {text} is ambiguous: other scores have a point")
            self._decimal_mark = self._decimal_mark or ("," if "," in text else "." if "." in text else "")
            scores.append(number)
        return scores

    def _is_blank_row(self, record: Record) -> bool:
        """A row of empty cells, and not just an empty line."""
        header, cells = self.layout.header, record.cells
        is_row = len(cells) == self.layout.width and cells != [""] and not (header and record.line < header.line)
        return is_row and is_empty(record)

    def _is_header(self, record: Record) -> bool:
        """Files that were joined end to end repeat their header."""
        header, cells = self.layout.header, record.cells
        if not header or cells[1:] != header.cells[1:] or cells[0].lstrip(_BOM) != header.cells[0]:
            return False
        return not set(map(content, cells)) <= {"0", "1"}  # Those are scores too.

    def _error(self, record: Record, row: int, label: int, message: str) -> ShieldError:
        text = _UNDECODED.sub("\ufffd", self.layout.delimiter.join(record.cells))
        column = min(sum(len(cell) + 1 for cell in record.cells[: self.layout.columns[label]]), len(text)) + 1
        message = f"{spell_place(row, label, self._manifest)}: {message}"
        return CompileError(Diagnostic("error", message, self._name, record.line, column, text))


def _why_no_number(text: str) -> str:
    if not text.strip():
        return "the score is missing"
    if text.endswith("%"):
        return f"{text[:40]} is a percentage; save the scores as plain numbers"
    return f"expected a number, found `{text[:40]}`"
