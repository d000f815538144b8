"""A name in each row, then the number of its parent's row, as in Darknet's trees."""

from collections.abc import Iterator
from functools import partial
from itertools import dropwhile

from ....runtime.stored.format_rules import format_name
from ...support.diagnostics import raise_if_any
from ..graph import Hierarchy, Place
from ..headings import PARENT
from ..reading import Choice, Reading, Support
from ..table import Table

_ROOT = "-1"


def readings(table: Table, choice: Choice) -> Iterator[Reading]:
    table = table.with_plain_ids
    name, given = table.position(choice.child) or 0, table.position(choice.parent)
    column = next(iter(table.headed(PARENT)), name + 1) if given is None else given
    if table.delimiter == " " and not choice.has_columns:
        # The number ends the line, so a name may have several words.
        rows = [(row.line, " ".join(row.cells[:-1]), row.cells[-1]) for row in table.rows]
    else:
        rows = [(row.line, row.cell(name), row.cell(column)) for row in table.rows]
    rows = list(dropwhile(lambda row: not row[2], rows)) or rows  # Titles.
    numbers = {number for _, _, number in rows}
    fits = _ROOT in numbers and len(numbers) > 1 and numbers <= {_ROOT, *map(str, range(len(rows)))}
    # If the names are numbers too, the parents may as well be names.
    support = Support.UNLIKELY if not fits else Support.POSSIBLE if table.is_numeric(name) else Support.CLEAR
    yield Reading(table.choice("parent-row", name, column), support, partial(_add_rows, rows))


def _add_rows(rows: list[tuple[int, str, str]], hierarchy: Hierarchy) -> None:
    source = hierarchy.source
    names = {str(number): name for number, (_, name, _) in enumerate(rows)}
    lines: dict[str, int] = {}
    errors = []
    for line, name, number in rows:
        if not name or (number != _ROOT and number not in names):
            message = f"expected a name, then its parent's row from 0 to {len(rows) - 1}, or -1 for a root"
            errors.append(source.at(line, 1, message))
        elif lines.setdefault(name, line) != line:
            errors.append(source.at(line, 1, f"{format_name(name)} already names the row on line {lines[name]}"))
        hierarchy.add(name, Place(line))
    raise_if_any(errors)
    if all(number != _ROOT for _, _, number in rows):
        raise source.error("no row is a root; count the rows from 0, and give a root the parent -1")
    for line, name, number in rows:
        if number != _ROOT:
            hierarchy.link(name, names[number], Place(line))
