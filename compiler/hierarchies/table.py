"""Rows of cells under an optional header, whether they came from delimited text or from JSON."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..support.delimited_text import Row
from .graph import Hierarchy, Layout
from .headings import DESCRIPTION, LIKE_PARENT, NAME, hints_at, is_number, plain
from .reading import Choice

# Between the items of a JSON list. No cell of a text file holds one, since its white space is tidied.
ITEM_BREAK = "\n"

# Columns are compared in pairs, so those further right count only if an option names them.
_MOST_SEARCHED = 50
_PYTHON_SPELLING = re.compile(r"-?\d+\.0|\[.*\]")
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,\[\]]+)""")


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    delimiter: str = ""
    header: Row | None = None
    # Whether the first row may be a header or may be data. There is then a table for each.
    in_doubt: bool = False
    _cells: dict[int, list[str]] = field(default_factory=dict, init=False)
    _values: dict[int, set[str]] = field(default_factory=dict, init=False)

    @cached_property
    def width(self) -> int:
        return max((len(row.cells) for row in [*self.rows, *filter(None, [self.header])]), default=0)

    @cached_property
    def searched(self) -> list[int]:
        return [column for column in range(min(self.width, _MOST_SEARCHED)) if self.values(column)]

    @cached_property
    def is_regular(self) -> bool:
        """Whether no row has more cells than the header, or without one, whether all have as many."""
        if self.header:
            return self.width <= len(self.header.written) or self.delimiter == "\t"
        return len({len(row.cells if self.delimiter == " " else row.written) for row in self.rows}) == 1

    @property
    def first_line(self) -> int:
        return 0 if self.header or not self.rows else self.rows[0].line

    def cells(self, column: int) -> list[str]:
        if column not in self._cells:
            self._cells[column] = [row.cell(column) for row in self.rows]
        return self._cells[column]

    def values(self, column: int) -> set[str]:
        if column not in self._values:
            self._values[column] = set(ITEM_BREAK.join(self.cells(column)).split(ITEM_BREAK)) - {""}
        return self._values[column]

    def is_numeric(self, column: int) -> bool:
        return all(map(is_number, self.values(column)))

    def is_key(self, column: int) -> bool:
        """Whether each row has a value of its own."""
        return len(self.values(column)) == len(self.rows)

    def is_varied(self, column: int) -> bool:
        return 2 * len(self.values(column)) >= len(self.rows)

    @cached_property
    def with_plain_ids(self) -> "Table":
        """pandas writes `[1, 2]` for a list and 1.0 for 1 in a column with gaps; Rails writes 1/2 for the parent 2."""
        respelled = {at: spellings for at in self.searched if (spellings := self._respelled(at))}
        rows = (
            row._replace(cells=[respelled.get(at, {}).get(cell, cell) for at, cell in enumerate(row.cells)])
            for row in self.rows
        )
        return replace(self, rows=list(rows)) if respelled else self

    def _respelled(self, column: int) -> dict[str, str]:
        cells = self.values(column)
        if plain(self.heading(column)) == "ancestry":
            return {cell: cell.rpartition("/")[2] for cell in cells}
        if not all(map(_PYTHON_SPELLING.fullmatch, cells)):
            return {}
        items = {cell: ["".join(found).removesuffix(".0") for found in _ITEM.findall(cell)] for cell in cells}
        others = set().union(*(self.values(at) for at in self.searched if at != column))
        refers = others.isdisjoint(cells) and not all(map(others.isdisjoint, items.values()))
        return {cell: ITEM_BREAK.join(items[cell]) for cell in cells} if refers else {}

    def heading(self, column: int) -> str:
        return self.header.cell(column) if self.header else ""

    def headed(self, kind: re.Pattern[str]) -> list[int]:
        return [column for column in range(min(self.width, _MOST_SEARCHED)) if hints_at(kind, self.heading(column))]

    def position(self, column: str | None) -> int | None:
        """Of a column as an option gives it: by its heading, or by its number from 1."""
        if column is None:
            return None
        headings = self.header.cells if self.header else []
        for spell in (str, plain):
            if spell(column) and spell(column) in (spellings := list(map(spell, headings))):
                return spellings.index(spell(column))
        return int(column) - 1 if column.isdecimal() and len(column) < 9 and 0 < int(column) <= self.width else None

    def has(self, choice: Choice) -> bool:
        return all(column is None or self.position(column) is not None for column in (choice.child, choice.parent))

    def choice(self, layout: Layout, child: int | None = None, parent: int | None = None) -> Choice:
        """The options that ask for these columns of this table."""
        child_name, parent_name = (None if column is None else self._spelled(column) for column in (child, parent))
        return Choice(layout, child_name, parent_name, self.delimiter or None)

    def _spelled(self, column: int) -> str:
        heading = self.heading(column)
        return heading if heading.isprintable() and self.position(heading) == column else str(column + 1)

    def describe(self, hierarchy: Hierarchy, ids: int, used: Iterable[int] = ()) -> None:
        """Where labels are ids and another column has their names, those become comments."""
        columns = [
            at
            for at in self.headed(NAME) + self.headed(DESCRIPTION)
            if at not in {ids, *used, *self.headed(LIKE_PARENT)}
        ]
        if columns and not hints_at(NAME, self.heading(ids)):
            described = ((row.cell(ids), row.cell(columns[0])) for row in self.rows)
            hierarchy.descriptions.update((label, text) for label, text in described if text and text != label)
