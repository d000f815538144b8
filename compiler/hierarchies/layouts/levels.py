"""A path in each row, with a column for each level."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from ..graph import Hierarchy
from ..headings import LABEL, LEVEL, plain
from ..table import NEARLY_ALL, Choice, Reading, Table
from .paths import Path, add_paths

# In a short table, a level may lack branches by chance.
_ENOUGH_ROWS = 10
_RANKS = ("domain", "kingdom", "phylum", "class", "order", "family", "tribe", "genus", "species")
# Headings from the top down. A table must have three of them, with the last.
_LADDERS = [
    [prefix + rank for rank in _RANKS for prefix in ("super", "", "sub", "infra")][:-2],
    ["grandparent", "parent", "child"],
    *([f"super{noun}", noun, f"sub{noun}"] for noun in ("category", "class")),
    ["category", "subcategory", "subsubcategory"],
]


def ladders(table: Table) -> list[list[int]]:
    headings = [plain(heading).replace("specificepithet", "species") for heading in table.header.cells]
    headings = [each if "species" in headings else each.replace("scientificname", "species") for each in headings]
    found = [
        [headings.index(rank) for rank in ladder if rank in headings] for ladder in _LADDERS if ladder[-1] in headings
    ]
    return [columns for columns in found if len(columns) > 2]


def headed(table: Table, choice: Choice) -> Iterator[Reading]:
    """The levels that headings such as `Tier 2` name, or those from the column of --parent to that of --child."""
    numbered: dict[tuple[str, str], dict[int, int]] = defaultdict(dict)
    for column in table.headed(LEVEL):
        before, number, after = LEVEL.findall(plain(table.header.cell(column)))[0]
        numbered[before, after][int(number)] = column
    top, bottom = table.position(choice.parent), table.position(choice.child)
    families = [[each[number] for number in sorted(each)] for each in numbered.values() if len(each) > 1]
    families = [columns for columns in families + ladders(table) if {top, bottom} <= {None, *columns}]
    if choice.has_columns:
        columns = families[0] if families else list(range(table.width))
        first, last = (0 if top is None else columns.index(top)), (-1 if bottom is None else columns.index(bottom))
        span = columns[first : last + 1 or None] or columns[last : first + 1][::-1]
        families = [span[::2] if _alternate(table, span) else span]
    for columns in families:
        yield _reading(table, columns, True)
        # A column of labels may be one more level, if it tells apart rows that have the same path.
        leaf = columns[-1] + 1
        paths = {tuple(map(row.cell, columns)) for row in table.rows}
        if not choice.has_columns and leaf in table.headed(LABEL) and len(paths) < len(table.values(leaf)):
            yield _reading(table, [*columns, leaf], True)


def bare(table: Table, choice: Choice) -> Iterator[Reading]:
    """Columns each of which divides the one before. A column of ids may come first, and one of names last."""
    columns = list(table.searched)
    if len(columns) < 2 or (table.delimiter == " " and not choice.layout):
        return
    if _alternate(table, columns):
        yield from (_reading(table, columns[start::2], False) for start in (0, 1))
        return
    if len(columns) > 2 and all(table.cells(columns[0])) and _runs(table, columns[::-1]) == [columns[::-1]]:
        yield _reading(table, columns[::-1], False)
    has_ids = table.is_key(0) and not table.is_key(1) and len(columns) > 2
    ids = columns.pop(0) if has_ids else None
    names = columns.pop() if _has_names(table, columns) else None
    runs = _runs(table, columns)
    is_chained = table.width == 2 and table.values(0) & table.values(1)
    if choice.layout or (not table.is_key(columns[0]) and not is_chained):
        is_certain = runs == [table.searched] and len(columns) > 2 and not any(map(table.is_numeric, columns))
        yield _reading(table, columns, is_certain and not table.is_json, ids, names)
    if table.header.cells and len(table.rows) >= _ENOUGH_ROWS:
        # Anything divides a column that never changes.
        yield from (_reading(table, run, False) for run in runs if len(table.values(run[-2])) > 1)


def _has_names(table: Table, columns: list[int]) -> bool:
    """Whether the last column names each row's label, as `crow family` does in `aves;corvidae;;crow family`."""
    paths = {tuple(map(row.cell, columns[:-1])) for row in table.rows}
    has_gaps = len(columns) > 2 and all(table.cells(columns[-1])) and not all(table.cells(columns[-2]))
    return has_gaps and len(paths) >= NEARLY_ALL * len(table.rows)


def _runs(table: Table, columns: list[int]) -> list[list[int]]:
    """Stretches of columns, each of which divides the one before. A name such as `other` may recur."""
    runs = [columns[:1]]
    for upper, lower in pairwise(columns):
        pairs = {pair for pair in zip(table.cells(upper), table.cells(lower), strict=True) if any(pair)}
        links = [pair for pair in pairs if pair[1]]
        is_nested = all(above for above, _ in links) and len({below for _, below in links}) >= 2 / 3 * len(links)
        runs += [[*runs.pop(), lower]] if is_nested and len(pairs) > len(table.values(upper)) else [[lower]]
    return [run for run in runs if len(run) > 1]


def _alternate(table: Table, columns: list[int]) -> bool:
    """Whether each level has two columns, a numeric code and a name."""
    kinds, headings = list(map(table.is_numeric, columns)), [plain(table.header.cell(each)) for each in columns]
    are_paired = all(code and name.startswith(code) for code, name in zip(headings[::2], headings[1::2], strict=False))
    is_nested = are_paired or _runs(table, columns[::2]) == [columns[::2]]
    return len(columns) > 2 and all(a != b for a, b in pairwise(kinds)) and is_nested


def _reading(
    table: Table, columns: list[int], is_certain: bool, ids: int | None = None, names: int | None = None
) -> Reading:
    choice = Choice("levels", table.option(columns[-1]), table.option(columns[0]))
    return Reading(choice, partial(_add_levels, table, columns, ids, names), is_certain)


def _add_levels(table: Table, columns: list[int], ids: int | None, names: int | None, hierarchy: Hierarchy) -> None:
    paths = []
    cells: list[str] = []
    for row in table.rows:
        written = list(map(row.cell, columns))
        # A spreadsheet leaves out, or merges, the cells that repeat the row above.
        blank = next((at for at, cell in enumerate(written) if cell), 0)
        cells = (cells[:blank] or written[:blank]) + written[blank:]
        parts = [cell for cell in cells if cell]
        if parts != cells[: len(parts)]:
            hierarchy.warn(row.place, "this row skips a level; the label below hangs from the one above")
        if parts or row.cell(names):
            paths.append(Path(parts or [row.cell(names)], row.place))
    add_paths(paths, "/", hierarchy)
    for row in table.rows if ids is not None else ():
        for label in hierarchy.read.get(row.place, [])[-1:]:
            hierarchy.row_ids.append(row.cell(ids))
            hierarchy.aliases[row.cell(ids)] = label
            hierarchy.add(label, row.place, description=row.cell(names))
