"""Rows of cells, from text or from JSON, and what the layouts share to read them."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from .graph import Hierarchy, Place
from .headings import DESCRIPTION, NAME, is_heading, plain

Layout = Literal["child-parent", "parent-child", "paths", "children", "parent-row", "levels", "codes", "indented"]
PAIRS: tuple[Layout, Layout] = ("child-parent", "parent-child")
NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
# Between the items of a JSON list. No cell of a text file holds one, since its white space is tidied.
ITEM_BREAK = "\n"
# For --child, as in awk.
WHOLE_LINE = "0"
# Fewer links than this may look like a hierarchy by chance.
ENOUGH_LINKS = 20
# Published files have their slips, so a pattern need hold only for this share of one.
NEARLY_ALL = 0.9
# Columns are compared in pairs, so those further right count only if an option names them.
_MOST_SEARCHED = 50


class Choice(NamedTuple):
    """The options that say how to read a file."""

    layout: Layout | None = None
    child: str | None = None
    parent: str | None = None
    separator: str | None = None

    @property
    def has_columns(self) -> bool:
        return self.child is not None or self.parent is not None

    def __str__(self) -> str:
        given = {flag: value for flag, value in self._asdict().items() if value is not None}
        return shlex.join(word for flag, value in given.items() for word in (f"--{flag}", value.replace("\t", "\\t")))


class Reading(NamedTuple):
    """One way to read a table. Unless it is certain, the options must ask for it."""

    choice: Choice
    build: Callable[[Hierarchy], None]
    is_certain: bool = False
    # What sets it apart from another reading, where a sample link would not.
    remark: str = ""


class Row(NamedTuple):
    place: Place
    cells: list[str]

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


@dataclass
class Table:
    rows: list[Row]
    header: Row = Row(Place(0), [])  # noqa: RUF009
    delimiter: str = ""
    # Where the first row may be a header or data, there is a table for each, and this says which.
    remark: str = ""
    # Of whole lines: whether they look like rows of several cells.
    has_cells: bool = False
    is_json: bool = False
    # Of a graph's edges in JSON: the other lists of records, one of which may be its nodes.
    others: list["Table"] = field(default_factory=list)
    _values: dict[int, set[str]] = field(default_factory=dict, init=False)

    @cached_property
    def width(self) -> int:
        return max(len(row.cells) for row in [*self.rows, self.header])

    @cached_property
    def searched(self) -> list[int]:
        return [column for column in range(min(self.width, _MOST_SEARCHED)) if self.values(column)]

    def cells(self, column: int) -> list[str]:
        return [row.cell(column) for row in self.rows]

    def values(self, column: int) -> set[str]:
        if column not in self._values:
            self._values[column] = set(ITEM_BREAK.join(self.cells(column)).split(ITEM_BREAK)) - {""}
        return self._values[column]

    def is_numeric(self, column: int) -> bool:
        return all(map(NUMBER.fullmatch, self.values(column)))

    def is_key(self, column: int) -> bool:
        """Whether each row has a value of its own."""
        return len(self.values(column)) == len(self.rows) and self.values(column) == set(self.cells(column))

    def headed(self, kind: re.Pattern[str]) -> list[int]:
        return [column for column, heading in enumerate(self.header.cells) if is_heading(heading, kind)]

    def position(self, column: str | None) -> int | None:
        """Finds a column as an option gives it: by its heading, or by its number from 1."""
        for spell in (str, plain):
            if column and spell(column) in (spellings := list(map(spell, self.header.cells))):
                return spellings.index(spell(column))
        return int(column) - 1 if column and column.isdecimal() and 0 < int(column[:9]) <= self.width else None

    def has(self, choice: Choice) -> bool:
        return all(
            each in (None, WHOLE_LINE) or self.position(each) is not None for each in (choice.child, choice.parent)
        )

    def option(self, column: int) -> str:
        """The inverse of `position`."""
        heading = self.header.cell(column)
        return heading if heading.isprintable() and self.position(heading) == column else str(column + 1)

    def names_for(self, ids: int, *used: int) -> int | None:
        """The column that has the names, if this one has ids."""
        columns = (at for at in self.headed(NAME) + self.headed(DESCRIPTION) if at not in (ids, *used))
        return None if ids in self.headed(NAME) else next(columns, None)
