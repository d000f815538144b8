"""Rows that hold a parent and all its children, or a name and the number of its parent's row, as Darknet's do."""

from collections.abc import Iterator
from functools import partial
from itertools import takewhile

from ....runtime.stored.format_rules import format_name
from ..graph import Hierarchy
from ..headings import PARENT
from ..table import NEARLY_ALL, Choice, Reading, Row, Table


def children(table: Table, choice: Choice) -> Iterator[Reading]:
    column = table.position(choice.parent) or 0

    def build(hierarchy: Hierarchy) -> None:
        for row in table.rows:
            hierarchy.add(row.cell(column), row.place)
            for child in row.cells[column + 1 :] if row.cell(column) else ():
                hierarchy.add(child, row.place, [row.cell(column)])

    listed = [child for row in table.rows for child in row.cells[column + 1 :]]
    is_tree = table.is_key(column) and table.width > 2 and len(set(listed)) >= NEARLY_ALL * len(listed)
    is_chained = 2 * len(table.values(column).intersection(listed)) >= len(table.rows)
    is_ragged = len({len(row.cells) for row in table.rows}) > 1 and all(listed)
    if choice.layout or (is_tree and (is_chained or (is_ragged and table.delimiter != " "))):
        is_certain = is_tree and is_chained and is_ragged and not table.header.cells and not choice.layout
        yield Reading(Choice("children", parent=table.option(column)), build, is_certain)


def parent_rows(table: Table, choice: Choice) -> Iterator[Reading]:
    name, given = table.position(choice.child) or 0, table.position(choice.parent)
    column = [*table.headed(PARENT), name + 1][0] if given is None else given
    rows = [Row(row.place, [row.cell(name), row.cell(column)]) for row in table.rows]
    if table.delimiter == " " and not choice.has_columns:  # The number ends the line, so a name may have several words.
        rows = [Row(place, [" ".join(cells[:-1]), cells[-1]]) for place, cells in table.rows]
    titles = list(takewhile(lambda row: not row.cells[1], rows))
    rows = rows[len(titles) :]
    numbers = {row.cells[1] for row in rows}
    fits = "-1" in numbers and len(numbers) > 1 and numbers <= set(map(str, range(-1, len(rows))))
    # Where a column has ids, the parents may as well be those.
    has_ids = any(
        table.is_numeric(at) and table.is_key(at) for at in table.searched if at != column and table.delimiter != " "
    )
    has_ids |= all(row.cells[0].isdecimal() for row in rows)
    if fits or choice.layout:
        asked = Choice("parent-row", table.option(name), table.option(column))
        yield Reading(asked, partial(_add_rows, titles, rows), fits and not has_ids)


def _add_rows(titles: list[Row], rows: list[Row], hierarchy: Hierarchy) -> None:
    hierarchy.read |= {title.place: [] for title in titles}
    names = {str(number): row.cells[0] for number, row in enumerate(rows)} | {"-1": ""}
    lines: dict[str, int] = {}
    for place, (name, number) in rows:
        if not name or number not in names:
            raise hierarchy.error(place, f"expected a name, then its parent's row from 0 to {len(rows) - 1}, or -1")
        if name in lines:
            raise hierarchy.error(place, f"{format_name(name)} already names the row on line {lines[name]}")
        lines[name] = place.line
        hierarchy.mention(name, place)
    if all(row.cells[1] != "-1" for row in rows):
        raise hierarchy.source.error("no row is a root; count the rows from 0, and give a root the parent -1")
    for place, (name, number) in rows:
        hierarchy.add(name, place, [names[number]])
