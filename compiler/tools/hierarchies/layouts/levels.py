"""A path in each row, with a column for each level."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

from ..graph import Hierarchy, Place
from ..headings import LEVEL, plain
from ..reading import Choice, Reading, Support
from ..table import Table
from .paths import Entry, add_paths

# In a short table, a level may lack branches by chance.
_ENOUGH_ROWS = 10


def readings(table: Table, choice: Choice) -> Iterator[Reading]:
    """--parent gives the column of the top level, and --child that of the lowest."""
    top, bottom = table.position(choice.parent), table.position(choice.child)
    families = [columns for columns in _numbered(table) if {top, bottom} <= {None, *columns}]
    if choice.has_columns:
        columns = families[0] if families else list(range(table.width))
        first, last = (0 if top is None else columns.index(top)), (-1 if bottom is None else columns.index(bottom))
        span = columns[first : last + 1 or None] or columns[last : first + 1][::-1]
        yield _reading(table, span, Support.STATED)
    elif families:
        yield from (_reading(table, columns, Support.CLEAR) for columns in families)
    elif len(table.searched) > 1:
        yield from _unnumbered(table)


def _reading(table: Table, columns: list[int], support: Support) -> Reading:
    choice = table.choice("levels", columns[-1], columns[0])
    return Reading(choice, support, partial(_add_levels, table, columns), table.first_line)


def _numbered(table: Table) -> list[list[int]]:
    """Each set of columns whose headings differ only in a level's number, from the top down."""
    families: dict[tuple[str, str], dict[int, int]] = defaultdict(dict)
    for column in table.headed(LEVEL):
        before, number, after = LEVEL.findall(plain(table.heading(column)))[0]
        families[before, after][int(number)] = column
    return [[columns[number] for number in sorted(columns)] for columns in families.values() if len(columns) > 1]


def _unnumbered(table: Table) -> Iterator[Reading]:
    columns = table.searched if table.width <= len(table.searched) else list(range(table.width))
    first, second = (table.values(column) for column in columns[:2])
    if (
        len(first) == len(table.rows) > len(second)
        and table.is_numeric(columns[0])
        and not table.is_numeric(columns[1])
    ):
        columns = columns[1:]  # The rows' ids.
    runs = [columns[:1]]
    for upper, lower in pairwise(columns):
        runs += [[*runs.pop(), lower]] if _branches(table, upper, lower) else [[lower]]
    run = max(runs, key=len)
    is_chained = table.width == 2 and bool(first & second)
    if run == columns and len(run) > 2 and table.delimiter != " " and not any(map(table.is_numeric, run)):
        yield _reading(table, run, Support.SHOWN)
    elif len(run) > 1 and run != columns and (len(table.rows) >= _ENOUGH_ROWS or table.is_numeric(columns[-1])):
        yield _reading(table, run, Support.POSSIBLE)
        starts_with_ids = len(table.values(columns[0])) > len(table.values(run[0]))
        yield _reading(table, columns, Support.UNLIKELY if starts_with_ids else Support.POSSIBLE)
    else:
        repeats = len(table.values(columns[0])) < len(table.rows) and table.delimiter != " "
        yield _reading(table, columns, Support(repeats and not is_chained))


def _branches(table: Table, upper: int, lower: int) -> bool:
    """Whether the lower column divides the upper one further. A name such as `other` may recur."""
    pairs = {pair for pair in zip(table.cells(upper), table.cells(lower), strict=True) if any(pair)}
    links = [pair for pair in pairs if pair[1]]
    is_nested = all(above for above, _ in links) and 3 * len({below for _, below in links}) >= 2 * len(links)
    return is_nested and len(pairs) > len(table.values(upper))


def _add_levels(table: Table, columns: Sequence[int], hierarchy: Hierarchy) -> None:
    entries = []
    cells: list[str] = []
    for row in table.rows:
        written = [row.cell(column) for column in columns]
        if not any(written):
            hierarchy.warn(Place(row.line), "this row names no level, and is ignored")
            continue
        # A spreadsheet leaves out, or merges, the cells that repeat the row above.
        blank = next(at for at, cell in enumerate(written) if cell)
        cells = (cells[:blank] or written[:blank]) + written[blank:]
        parts = [cell for cell in cells if cell]
        if parts != cells[: len(parts)]:
            hierarchy.warn(Place(row.line), "this row skips a level; the label below hangs from the one above")
        entries.append(Entry(parts, Place(row.line)))
    add_paths(entries, joiner(entries), hierarchy)


def joiner(entries: Sequence[Entry]) -> str:
    """A slash, unless names that hold one would give two labels the same path."""
    if not any("/" in part for parts, _ in entries for part in parts):
        return "/"
    paths = {tuple(parts[:depth]) for parts, _ in entries for depth in range(1, len(parts) + 1)}
    return "/" if len(set(map("/".join, paths))) == len(paths) else " > "
