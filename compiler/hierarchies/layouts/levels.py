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
# A table with more columns holds scores or features.
_MOST_UNASKED = 40
# Two of each would pass for a table of pairs.
_LADDERS = [("grandparent", "parent", "child")] + [
    (f"super{noun}", noun, f"sub{noun}") for noun in ("category", "class")
]


def readings(table: Table, choice: Choice) -> Iterator[Reading]:
    """--parent gives the column of the top level, and --child that of the lowest."""
    top, bottom = table.position(choice.parent), table.position(choice.child)
    families = [columns for columns in _numbered(table) if {top, bottom} <= {None, *columns}]
    if choice.has_columns:
        columns = families[0] if families else list(range(table.width))
        first, last = (0 if top is None else columns.index(top)), (-1 if bottom is None else columns.index(bottom))
        span = columns[first : last + 1 or None] or columns[last : first + 1][::-1]
        yield _reading(table, span[::2] if _alternate(table, span) else span, Support.STATED)
    elif families:
        yield from (_reading(table, columns, Support.CLEAR) for columns in families)
    elif len(table.searched) > 1 and (choice.layout or table.width <= _MOST_UNASKED):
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
    found = [[columns[number] for number in sorted(columns)] for columns in families.values() if len(columns) > 1]
    headings = [plain(table.heading(column)) for column in range(table.width)]
    return found + [list(map(headings.index, ladder)) for ladder in _LADDERS if set(ladder) <= set(headings)]


def _unnumbered(table: Table) -> Iterator[Reading]:
    columns = table.searched if table.width <= len(table.searched) else list(range(table.width))
    first, second = columns[:2]
    if table.is_key(first) and table.is_numeric(first) and not table.is_key(second) and not table.is_numeric(second):
        columns = columns[1:]  # The rows' ids.
    has_words = table.delimiter != " "
    runs = _runs(table, columns) if has_words else []
    if runs == [columns] and len(columns) > 2 and not any(map(table.is_numeric, columns)):
        yield _reading(table, columns, Support.SHOWN)
        return
    is_chained = table.width == 2 and bool(table.values(first) & table.values(second))
    repeats = len(table.values(columns[0])) < len(table.rows)
    yield _reading(table, columns, Support(has_words and repeats and not is_chained))
    if has_words and len(table.rows) >= _ENOUGH_ROWS and table.width > 2:
        orders = [columns[::-1]] + [
            each[start::2] for each in (columns, columns[::-1]) for start in (0, 1) if _alternate(table, each)
        ]
        runs += [run for order in orders for run in _runs(table, order)]
    elif not table.is_numeric(columns[-1]):
        return
    # A last column that differs in every row may describe an example, and not a label.
    for run in runs + [run[:-1] for run in runs if len(run) > 2 and table.is_key(run[-1])]:
        if len(table.values(run[-2])) > 1:  # Anything divides a column that never changes.
            yield _reading(table, run, Support.POSSIBLE)


def _runs(table: Table, columns: list[int]) -> list[list[int]]:
    """Stretches of columns, each of which divides the one before."""
    runs = [columns[:1]]
    for upper, lower in pairwise(columns):
        runs += [[*runs.pop(), lower]] if _branches(table, upper, lower) else [[lower]]
    return [run for run in runs if len(run) > 1]


def _branches(table: Table, upper: int, lower: int) -> bool:
    """Whether the lower column divides the upper one further. A name such as `other` may recur."""
    pairs = {pair for pair in zip(table.cells(upper), table.cells(lower), strict=True) if any(pair)}
    links = [pair for pair in pairs if pair[1]]
    is_nested = all(above for above, _ in links) and len({below for _, below in links}) >= 2 / 3 * len(links)
    return is_nested and len(pairs) > len(table.values(upper))


def _alternate(table: Table, columns: list[int]) -> bool:
    """Whether each level has two columns, a code and a name."""
    twins = list(zip(columns[::2], columns[1::2], strict=False))
    return (
        len(table.rows) >= _ENOUGH_ROWS
        and len(columns) > 2
        and any(table.is_numeric(column) for column in columns)
        and _runs(table, columns[::2]) == [columns[::2]]
        and all(table.is_numeric(one) != table.is_numeric(other) for one, other in twins)
    )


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
