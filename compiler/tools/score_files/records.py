"""Splits delimited text into cells. The csv module drops quotes and padding, which have to be written back."""

import re
from collections.abc import Iterable, Iterator

from ...diagnostics import CompileError, Diagnostic
from .blocks import Record

_LONGEST_RECORD = 1 << 24
_QUOTED = re.compile(r'"((?:[^"]++|"")*+)"')
# Not any #, which also starts ids such as #12 and a spreadsheet's errors such as #N/A.
_COMMENT = re.compile(r"\s*(?:#+(?:\s|$)|```)")


def read_records(lines: Iterable[str], delimiter: str, name: str) -> Iterator[Record]:
    padding = "" if delimiter == " " else " *"
    cell = re.compile(rf"{padding}{_QUOTED.pattern}[^{delimiter}]*+|(?!{padding}\")[^{delimiter}]*+")
    numbered = enumerate(lines, 1)
    for number, text in numbered:
        body = text.rstrip("\r\n")
        if '"' not in body:
            yield Record(number, body.split(delimiter), text[len(body) :])
            continue
        cells: list[str] = []
        start = 0
        while start <= len(body):
            if found := cell.match(body, start):
                cells.append(found[0])
                start = found.end() + 1
            elif rest := _up_to_closing_quote(numbered, _LONGEST_RECORD - len(text)):
                text += rest
                body = text.rstrip("\r\n")
            else:
                raise CompileError(Diagnostic("error", "a double quote in this row is never closed", name, number))
        yield Record(number, cells, text[len(body) :])


def _up_to_closing_quote(numbered: Iterator[tuple[int, str]], room: int) -> str:
    lines = []
    for _, line in numbered:
        lines.append(line)
        if (room := room - len(line)) < 0:
            break
        if '"' in line.replace('""', ""):
            return "".join(lines)
    return ""


def content(cell: str) -> str:
    """What a cell says, without its quotes and the padding outside them."""
    cell = cell.strip()
    return found[1].replace('""', '"') if (found := _QUOTED.fullmatch(cell)) else cell


def number_in(cell: str) -> float | None:
    text = content(cell).replace(",", ".").replace("\N{FULLWIDTH FULL STOP}", ".").replace("\N{MINUS SIGN}", "-")
    try:
        return None if "_" in text else float(text)
    except ValueError:
        return None


def is_empty(record: Record) -> bool:
    return not any(content(cell).strip() for cell in record.cells)


def is_comment(record: Record) -> bool:
    return bool(_COMMENT.match(record.cells[0]))
