"""The tables that a text may be: where its cells end, and which row is its header."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from statistics import median_high
from typing import NamedTuple

from ..frontend.source import Source
from ..support.delimited_text import Row, read_rows, readings
from ..support.diagnostics import CompileError
from .graph import tidy
from .headings import ANY, CHILD, LABEL, LEVEL, LIKE_PARENT, PARENT, PATH, hints_at, is_number, plain
from .reading import Choice
from .table import Table

_SAMPLE_LINES = 1000
_HEADER_REACH = 20
# A delimiter that no text holds, so that a line is one cell.
_NOTHING = "\x1f"
_MARKDOWN_RULE = re.compile(r":?-{3,}:?")


class Text:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._lines = [line.replace("\xa0", " ") + "\n" for line in source.lines]
        sample = list(islice(filter(str.strip, self._lines), _SAMPLE_LINES))
        self._rows: dict[str, list[Row]] = {}
        sampled = {mark: [row for row in rows if not row.is_comment] for mark, rows in readings(sample).items()}
        spaced = sampled.pop(" ")
        fits = {mark: _fit(rows, mark) for mark, rows in sampled.items()}
        best = max(fits, key=fits.__getitem__)
        fit, count = fits[best], len(sampled[best])
        is_mostly_split = 2 * fit.split >= count
        self.is_tabular = fit.is_tight and (is_mostly_split or _is_chained(sampled[best]))
        self._best_sample = sampled[best]
        self._padding = best if fit.holding else ""
        self.delimiters = [mark for mark in fits if fit.holding and fits[mark] == fit]
        # No name holds a tab.
        if 4 * fits["\t"].split > count and (fits["\t"].holding == fit.holding or not fit.is_regular):
            self.delimiters = ["\t"]
        if fit.holding < count and all(_filled(row) == 2 for row in spaced):
            self.delimiters.append(" ")
            self.is_tabular |= _is_chained(spaced)
        elif not fit.is_tight and not is_mostly_split and any(_filled(row) > 1 for row in spaced):
            self.delimiters = [" "]
        # Rows that list children differ in length, so a rarer delimiter may be the true one.
        self.rivals = [
            mark for mark in fits if fits[mark].is_tight and not fit.is_regular and "\t" not in self.delimiters
        ]

    def tables(self, choice: Choice, delimiter: str) -> list[Table]:
        return list(_under_headers(self._split(delimiter), delimiter, choice))

    @cached_property
    def is_headed(self) -> bool:
        """Whether a header names a column of paths or of parents among others, so that a whole line is no label."""
        tables = _under_headers(self._best_sample, self._padding, Choice())
        return any(
            table.header and _filled(table.header) > 1 and (table.headed(PATH) or table.headed(PARENT))
            for table in tables
        )

    def whole_lines(self, choice: Choice) -> list[Table]:
        """A line is a cell, less the empty cells and the quotes that a spreadsheet puts around it."""
        lone: dict[int, str] = {}
        if self._padding:
            with suppress(CompileError):
                lone = {row.line: max(row.cells) for row in self._split(self._padding) if _filled(row) == 1}
        rows = [
            row._replace(cells=[text])
            for row in self._split(_NOTHING)
            if (text := lone.get(row.line) or row.cells[0].rstrip(f"{self._padding} "))
        ]
        return list(_under_headers(rows, "", choice))

    def _split(self, delimiter: str) -> list[Row]:
        """The rows that hold something, without empty cells at their ends or empty columns on the left."""
        if delimiter not in self._rows:
            # The csv module takes a delimiter of one character.
            lines = self._lines if len(delimiter) == 1 else [line.replace(delimiter, _NOTHING) for line in self._lines]
            rows = []
            for row in read_rows(lines, delimiter if len(delimiter) == 1 else _NOTHING, self.source.name):
                cells = [tidy(cell) for cell in row.cells if cell or delimiter != " "]
                while cells and not cells[-1]:
                    cells.pop()
                if cells and not (delimiter == "|" and _MARKDOWN_RULE.fullmatch(cells[-1])):
                    rows.append(row._replace(cells=cells))
            margin = min((margin_of(row) for row in rows if not row.is_comment), default=0)
            self._rows[delimiter] = [
                row._replace(cells=row.cells[margin:], written=row.written[margin:])
                if margin and not row.is_comment
                else row
                for row in rows
            ]
        return self._rows[delimiter]


def margin_of(row: Row) -> int:
    return next(at for at, cell in enumerate(row.cells) if cell)


def _is_chained(rows: list[Row]) -> bool:
    """Whether a name starts one row and stands later in another."""
    return not {row.cells[0] for row in rows}.isdisjoint(cell for row in rows for cell in row.cells[1:] if cell)


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


class _Fit(NamedTuple):
    """How well a delimiter suits some rows, the weightiest sign first."""

    holding: int
    # In prose, a comma or a semicolon has a space after it.
    is_tight: bool
    is_usual: bool
    is_regular: bool
    # The rows that have two cells with something in them.
    split: int


def _fit(rows: list[Row], delimiter: str) -> _Fit:
    return _Fit(
        sum(len(row.cells) > 1 for row in rows),
        any(cell[:1].strip() for row in rows for cell in row.written[1:]),
        delimiter != "|",
        delimiter == "\t" or len({len(row.cells) for row in rows}) == 1,
        sum(_filled(row) > 1 for row in rows),
    )


def _under_headers(rows: list[Row], delimiter: str, choice: Choice) -> Iterator[Table]:
    data = [row for row in rows if not row.is_comment]
    if not data:
        return

    def under(header: Row, in_doubt: bool = False) -> Table:
        # Files that were joined end to end repeat their header.
        body = [row for row in data if row.line > header.line and row.cells != header.cells]
        return Table(body, delimiter, header, in_doubt)

    named = {plain(column) for column in (choice.child, choice.parent) if column and not column.isdecimal()}
    uses = Counter(cell for row in data for cell in set(row.cells))

    def is_stranger(row: Row) -> bool:
        return all(uses[cell] == 1 for cell in row.cells if cell)

    def is_title(row: Row) -> bool:
        """Its numbers, as in `Version,2`, may well be ids too."""
        words = [cell for cell in row.cells if cell and not is_number(cell)]
        return row.is_comment or _filled(row) < 2 or (bool(words) and all(uses[word] == 1 for word in words))

    for at, row in enumerate(rows[:_HEADER_REACH]):
        below = rows[at + 1 : at + _HEADER_REACH]
        says_layout = _names_a_link(row, below) or (delimiter != " " and _names_paths(row, below, row is data[0]))
        if named <= set(map(plain, row.cells)) if named else says_layout and all(map(is_title, rows[:at])):
            yield under(row)
            return

    # Any other header is a full row, below nothing but titles, whose words occur nowhere else.
    full = median_high(map(_filled, data[:_SAMPLE_LINES]))
    for row in data[:_HEADER_REACH]:
        if not is_stranger(row) and _filled(row) >= min(full, 2):
            break
        if _filled(row) < full:
            continue
        if any(map(is_number, row.cells)):
            break
        table = under(row)
        if len(row.cells) > 1 and _is_header(table, row):
            yield table
            return
        if row is data[0] and full > 1 and table.rows and not any(map(is_stranger, table.rows[:_SAMPLE_LINES])):
            if not choice.has_columns:
                yield under(row, in_doubt=True)
            yield Table(data, delimiter, in_doubt=not choice.has_columns)
            return
        if full > 1:
            break
    yield Table(data, delimiter)


def _names_a_link(row: Row, below: list[Row]) -> bool:
    # As in `parent: a child: b`, where every row names its own cells.
    is_keyed = any(
        cell.endswith(":") and cell == other.cell(at) for at, cell in enumerate(row.cells) for other in below
    )
    kinds = [kind for kind in (PARENT, CHILD, LABEL) if any(hints_at(kind, cell) for cell in row.cells)]
    return len(kinds) > 1 and kinds[0] is PARENT and not is_keyed


def _names_paths(row: Row, below: list[Row], is_first: bool) -> bool:
    for at, heading in enumerate(row.cells):
        if hints_at(PATH, heading) and not row.is_comment:
            cells = [other.cell(at) for other in below if other.cells != row.cells]
            # A label may well be called "path", and would be the first part of the paths below it.
            is_label = any(cell.startswith(heading) for cell in cells)
            return not is_label and (
                (is_first and len(row.cells) == 1) or any("/" in cell or ">" in cell for cell in cells)
            )
    return False


def _is_words(cell: str) -> bool:
    return bool(cell) and not any(map(str.isdigit, cell))


def _is_header(table: Table, row: Row) -> bool:
    hinted = {column for kind in (ANY, LEVEL, PARENT, CHILD) for column in table.headed(kind)}
    is_above_numbers = len(table.rows) > 1 and any(
        _is_words(row.cell(at)) and table.is_numeric(at) for at in table.searched
    )
    names_a_column = table.delimiter != " " and any(map(table.headed, (PARENT, LIKE_PARENT, PATH)))
    is_above_paths = any(
        all(" > " in cell and not cell.startswith(row.cell(at)) for cell in table.values(at) or [""]) for at in hinted
    )
    return is_above_numbers or is_above_paths or names_a_column or 2 * len(hinted) > _filled(row)
