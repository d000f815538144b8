"""The one reader of delimited text, for hierarchies, label files and scores.

It guesses nothing. A caller tries the `readings`, and keeps the one that holds what it is looking for.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from .diagnostics import CompileError, Diagnostic

# The comma comes late, since it may be a decimal mark or part of a name.
DELIMITERS = "\t;|, "

_LONGEST_CELL = 1 << 24
# A comment, Excel's hint or a Markdown fence. Not any #, which also starts ids such as #12 and errors such as #N/A.
_COMMENT = re.compile(r"\s*(?:#+(?:\s|$)|```|sep=.\s*$)")


class Row(NamedTuple):
    """`cells` are without quotes and padding. `written` keeps both: with delimiters and `ending`, it is the text."""

    line: int
    cells: list[str]
    written: list[str]
    ending: str
    is_comment: bool

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_rows(
    lines: Iterable[str], delimiter: str, name: str, first_line: int = 1, comments_quote: bool = False
) -> Iterator[Row]:
    """Every row, empty ones too. `lines` keep their ends, and none is taken before its row is asked for.

    With `comments_quote`, a comment's quotes count too, for a file in which it may be a row with an id such as `# 7`.
    """
    remaining, number = iter(lines), first_line
    for line in remaining:
        is_comment, taken = bool(_COMMENT.match(line)), [line]
        written = line.rstrip("\r\n").split(delimiter)
        cells = [cell.strip() for cell in written]
        if '"' in line:
            is_prose = is_comment and not comments_quote
            try:
                cells, written = _quoted(taken, () if is_prose else remaining, delimiter)
            except csv.Error:
                if not is_prose:
                    message = "cannot read this row: a double quote in it is never closed"
                    raise CompileError(Diagnostic("error", message, name, number)) from None
        yield Row(number, cells, written, taken[-1][len(taken[-1].rstrip("\r\n")) :], is_comment)
        number += len(taken)


def readings(lines: Sequence[str], delimiters: Iterable[str] = DELIMITERS) -> dict[str, list[Row]]:
    """For each delimiter, the rows that hold something. They stop at an open quote, where a sample may well end."""
    found: dict[str, list[Row]] = {delimiter: [] for delimiter in delimiters}
    for delimiter, rows in found.items():
        with suppress(CompileError):
            rows.extend(row for row in read_rows(lines, delimiter, "") if any(row.cells))
    return found


def content(written: str) -> str:
    """What a cell says, without its quotes and the padding outside them."""
    text = written.strip()
    return text[1:-1].replace('""', '"') if _is_quoted(text) else text


def as_cell(text: str, delimiter: str) -> str:
    """The inverse of `content`, with quotes only where they are needed."""
    is_plain = text == text.strip() and not any(char in text for char in f'"\r\n{delimiter}')
    return text if is_plain else '"' + text.replace('"', '""') + '"'


def _quoted(taken: list[str], more: Iterable[str], delimiter: str) -> tuple[list[str], list[str]]:
    """The cells of the row that starts on the line in `taken`, and their text. Its other lines are added there."""

    def later_lines() -> Iterator[str]:
        for line in more:
            taken.append(line)
            yield line
        raise csv.Error

    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    cells = next(csv.reader(chain(taken[:1], later_lines()), delimiter=delimiter, skipinitialspace=delimiter != " "))
    # The csv module drops quotes and padding, but a cell keeps as many delimiters as its text has.
    pieces = iter("".join(taken).rstrip("\r\n").split(delimiter))
    written = [delimiter.join(islice(pieces, cell.count(delimiter) + 1)) for cell in cells]
    if any(("\n" in text or "\r" in text) and not _is_quoted(text) for text in map(str.strip, written)):
        raise csv.Error  # The quote that seemed to close it opens a cell of a later row.
    return list(map(content, written)), written


def _is_quoted(text: str) -> bool:
    return len(text) > 1 and text[0] == text[-1] == '"' and '"' not in text[1:-1].replace('""', "")
