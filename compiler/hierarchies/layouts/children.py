"""A parent in each row, then all its children."""

from collections.abc import Iterator
from functools import partial

from ..graph import Hierarchy, Place
from ..reading import NEARLY_ALL, Choice, Reading, Support
from ..table import Table


def readings(table: Table, choice: Choice) -> Iterator[Reading]:
    column = table.position(choice.parent) or 0
    asked = table.choice("children", parent=column)
    yield Reading(asked, _support(table, column), partial(_add_children, table, column), table.first_line)


def _support(table: Table, column: int) -> Support:
    parents = table.values(column)
    rows = [row.cells[column + 1 :] for row in table.rows]
    children = [child for row in rows for child in row]
    if table.width < column + 3 or len(parents) < len(rows) or not all(children):
        return Support.UNLIKELY
    is_tree = len(set(children)) >= NEARLY_ALL * len(children)
    is_ragged = len(set(map(len, rows))) > 1
    if 2 * len(parents.intersection(children)) < len(parents):
        return Support(is_tree and is_ragged and table.delimiter != " ")
    return Support.SHOWN if is_tree and is_ragged and (table.in_doubt or not table.header) else Support.POSSIBLE


def _add_children(table: Table, column: int, hierarchy: Hierarchy) -> None:
    for row in table.rows:
        parent, place = row.cell(column), Place(row.line)
        for name in filter(None, row.cells[column:]):
            hierarchy.add(name, place)
        for child in filter(None, row.cells[column + 1 :]) if parent else ():
            hierarchy.link(child, parent, place)
