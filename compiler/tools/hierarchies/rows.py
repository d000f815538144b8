"""The rows of a CSV or TSV file, however a spreadsheet saved them."""

import csv
import re
from itertools import islice
from typing import NamedTuple

from ...frontend.source import Source
from .graph import tidy

_DELIMITERS = "\t;,"
_SAMPLE_LINES = 1000
# A comment, Excel's delimiter hint, or a Markdown fence.
_NO_ROW = re.compile(r"\s*#(?:\s.*)?|sep=.|```\w*\s*")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_rows(source: Source) -> list[Row]:
    """The rows that hold something, without empty cells at their ends or empty columns on the left."""
    lines = ["" if _NO_ROW.fullmatch(line) else line.replace("\xa0", " ") for line in source.lines]
    sample = list(islice(filter(str.strip, lines), _SAMPLE_LINES))
    delimiter = max(_DELIMITERS, key=lambda mark: _fit(sample, mark))
    # Strict, or an unclosed quote would swallow rows unnoticed; but spaces may follow a closing quote.
    padding = re.compile(rf'(?<=")[^\S{delimiter}]+(?={delimiter}|$)')
    padless = (padding.sub("", line) + "\n" for line in lines)
    reader = csv.reader(padless, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = []
    start = 1
    try:
        for written in reader:
            cells = [tidy(cell) for cell in written]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(start, cells))
            start = reader.line_num + 1
    except csv.Error as error:
        raise source.error(f"cannot read this row; check its double quotes ({error})", start) from None
    margin = min((next(at for at, cell in enumerate(row.cells) if cell) for row in rows), default=0)
    return [Row(line, cells[margin:]) for line, cells in rows] if margin else rows


def _fit(lines: list[str], delimiter: str) -> tuple[int, int]:
    """How many lines have two cells with something in them, and how many hold the delimiter at all."""
    try:
        rows = [next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in lines]
    except csv.Error:
        return 0, 0
    return sum(sum(bool(cell.strip()) for cell in row) > 1 for row in rows), sum(len(row) > 1 for row in rows)
