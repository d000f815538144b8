"""Reads the rows of small tables: hierarchies, label files and threshold files.

It guesses nothing. A caller tries the `readings`, and keeps the one that holds what it is looking for.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from .diagnostics import CompileError, Diagnostic
from .limits import MAX_FILE_BYTES

# The comma comes late, since it may be a decimal mark or part of a name.
DELIMITERS = "\t;|, "

# A comment, Excel's hint or a Markdown fence. Not any #, which also starts ids such as #12 and errors such as #N/A.
_COMMENT = re.compile(r"\s*(?:#+(?:\s|$)|```|sep=.\s*$)")
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')


class Row(NamedTuple):
    """`cells` are without quotes and padding, and `written` keeps both."""

    line: int
    cells: list[str]
    written: list[str]
    is_comment: bool

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_rows(lines: Sequence[str], delimiter: str, name: str) -> Iterator[Row]:
    """Every row, empty ones too. `lines` keep their ends. A quote in a comment opens no cell."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    start = 0  # The position of the line that starts the next row.
    fed = (line.replace('"', "") if at == start and is_comment(line) else line for at, line in enumerate(lines))
    reader = csv.reader(fed, delimiter=delimiter, skipinitialspace=delimiter != " ")
    for cells in reader:
        # The csv module would also drop the quotes of `"Big" cat`, so it only says where the cells end.
        pieces = iter("".join(lines[start : reader.line_num]).rstrip("\r\n").split(delimiter))
        written = [delimiter.join(next(pieces) for _ in range(cell.count(delimiter) + 1)) for cell in cells]
        if any("\n" in cell and not _QUOTED.fullmatch(text.strip()) for cell, text in zip(cells, written, strict=True)):
            message = "cannot read this row: a double quote in it is never closed"
            raise CompileError(Diagnostic("error", message, name, start + 1))
        yield Row(start + 1, list(map(content, written)), written, is_comment(lines[start]))
        start = reader.line_num


def readings(lines: Sequence[str], delimiters: Iterable[str] = DELIMITERS) -> dict[str, list[Row]]:
    """For each delimiter, the rows that hold something. They stop at an open quote, where a sample may well end."""
    found: dict[str, list[Row]] = {delimiter: [] for delimiter in delimiters}
    for delimiter, rows in found.items():
        with suppress(CompileError):
            rows.extend(row for row in read_rows(lines, delimiter, "") if any(row.cells))
    return found


def is_comment(line: str) -> bool:
    return bool(_COMMENT.match(line))


def content(written: str) -> str:
    """What a cell says, without its quotes and the padding outside them."""
    text = written.strip()
    return text[1:-1].replace('""', '"') if _QUOTED.fullmatch(text) else text
