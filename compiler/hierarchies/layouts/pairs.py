"""A column of children and a column of parents."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from functools import partial
from itertools import chain, compress, permutations

from ....runtime.stored.format_rules import format_name
from ...support.diagnostics import raise_if_any
from ..graph import Hierarchy, Place
from ..headings import CHILD, LABEL, LEVEL, LIKE_PARENT, PARENT, PLURAL, RELATION, is_number, plain
from ..reading import ENOUGH_LINKS, NEARLY_ALL, PAIRS, Choice, Reading, Support
from ..table import ITEM_BREAK, Table

_NULLS = frozenset({"null", "none", "nan", "na", "n/a", "#n/a", "\\n", "-", "-1", "#"})
# A depth, a rating or a flag takes no more values than this, and they are ids too if ids count from 1.
_MOST_GRADES = 20


def readings(table: Table, choice: Choice) -> Iterator[Reading]:
    table = table.with_plain_ids
    child, parent = table.position(choice.child), table.position(choice.parent)
    parents = (table.headed(PARENT) or table.headed(LIKE_PARENT)) if parent is None else [parent]
    if child is not None and parent is not None:
        yield _reading(table, child, parents, Support.STATED)
    elif parents:
        others = [column for column in table.searched or range(table.width) if column not in parents]
        yield from _with_parents(table, others if child is None else [child], parents)
    elif choice.layout in PAIRS and not choice.has_columns and not table.header and table.width > 2:
        # Spaces may as well be part of the names.
        support = Support.UNLIKELY if table.delimiter == " " else Support.STATED
        yield Reading(choice, support, partial(_refuse_wide_rows, table, 2, ()))
    else:
        for at, above in permutations(table.searched, 2):
            # Among several columns, the children's is one that seldom repeats itself.
            is_sure = at == child or (child is None and table.width == 2)
            is_likely = child is None and (table.is_varied(at) or at in table.headed(CHILD))
            if (is_sure or is_likely) and (table.width == 2 or _referred(table, at, above)):
                support = _support(table, at, above)
                yield from ([_reading(table, at, [above], support)] if support or is_sure else [])


def is_like_a_tree(links: Sequence[tuple[str, str]]) -> bool:
    """Whether (child, parent) links make a plausible hierarchy this way up, and not the other."""
    distinct = set(links)
    parent_counts = Counter(child for child, _ in distinct)
    parents = {parent for _, parent in distinct}
    single = sum(count == 1 for count in parent_counts.values())
    return len(distinct) >= ENOUGH_LINKS and single >= max(NEARLY_ALL * len(parent_counts), 2 * len(parents))


def _reading(table: Table, child: int, parents: list[int], support: Support) -> Reading:
    choice = table.choice(PAIRS[parents[0] < child], child, parents[0] if len(parents) == 1 else None)
    return Reading(choice, support, partial(_add_pairs, table, child, parents), table.first_line)


def _referred(table: Table, child: int, parent: int) -> int:
    """How many names stand in both columns."""
    shared = _names(table, parent, child) & table.values(child)
    # Any two of several columns may share a filler.
    is_filler = table.width > 2 and all(name.casefold() in _NULLS | {"0"} for name in shared)
    return 0 if is_filler and not table.is_key(child) else len(shared)


def _names(table: Table, column: int, ids: int) -> set[str]:
    cells, mark = table.values(column), _list_break(table, column, ids)
    return cells if mark == ITEM_BREAK else {name.strip() for cell in cells for name in cell.split(mark)}


def _list_break(table: Table, column: int, ids: int) -> str:
    """What splits the cells of a column, if they are lists such as `a|b`. Each label must then have one row."""
    is_plural = column in table.headed(PLURAL)
    # Otherwise a cell that is no label may be a root without a row.
    if table.delimiter and table.is_key(ids) and (is_plural or not all(table.cells(column))):
        known = table.values(ids)
        unknown = table.values(column) - known
        for mark in "|;, " if is_plural else "|;,":
            lists = [cell for cell in unknown if mark in cell or not is_plural]
            are_known = [part.strip() in known for cell in lists for part in cell.split(mark)]
            is_common = 2 * len(lists) > len(table.values(column))
            if lists and (all(are_known) or (is_plural and mark != " " and (is_common or any(are_known)))):
                return mark
    return ITEM_BREAK


def _with_parents(table: Table, children: list[int], parents: list[int]) -> Iterator[Reading]:
    """The parents are known. The children are in the column that they refer to."""
    referred = {(child, parent): _referred(table, child, parent) for child in children for parent in parents}
    if not referred:
        return
    best, parent = max(referred, key=referred.__getitem__)
    alike = [child for child in children if table.is_numeric(child) == table.is_numeric(parent)]
    stem = plain(table.heading(parent)).removeprefix("parent")
    # Each of these narrows the choice, unless it would leave none.
    signs = (
        # A column that counts the rows holds any small number.
        [at for at in alike if at in table.headed(CHILD) and table.is_numeric(parent) and _is_full(table, at, parent)],
        [at for at in children if 2 * referred[at, parent] > referred[best, parent]] or alike,
        # A column that lists each label's own children has gaps at the leaves.
        [at for at in children if _is_full(table, at, parent) and referred[at, parent]],
        table.headed(CHILD),
        [at for at in children if plain(table.heading(at)) == stem],
        table.headed(LABEL),
        [at for at in children if referred[at, parent] == referred[best, parent]],
    )
    for columns in signs:
        children = [child for child in children if child in columns] or children
    for child in children:
        # Several columns such as parent1 and parent2 all count.
        joined = [at for at in parents if at == parent or (at in table.headed(PARENT) and _resolves(table, child, at))]
        if child not in alike and _is_row_numbers(table, parent):
            support = Support.UNLIKELY
        elif referred[best, parent]:
            support = Support.STATED
        else:
            is_odd = table.width > 2 and child not in alike and child not in table.headed(CHILD)
            support = Support.POSSIBLE if is_odd else Support.CLEAR
        yield _reading(table, child, joined, support)


def _is_full(table: Table, child: int, parent: int) -> bool:
    return all(compress(table.cells(child), table.cells(parent)))


def _resolves(table: Table, child: int, parent: int) -> bool:
    return 2 * _referred(table, child, parent) > len(_names(table, parent, child))


def _is_row_numbers(table: Table, column: int) -> bool:
    return "-1" in table.values(column) and len(table.values(column)) > 1 and table.is_numeric(column)


def _support(table: Table, child: int, parent: int) -> Support:
    """What the data says of two columns, when no heading names the parents."""
    links = [link for link in zip(table.cells(child), table.cells(parent), strict=True) if all(link)]
    referred = _referred(table, child, parent) or _referred(table, parent, child)
    listing = table.headed(CHILD)
    if parent in listing:
        return Support.UNLIKELY
    if child in listing and referred:
        return Support.STATED if table.width == 2 or _resolves(table, parent, child) else Support.POSSIBLE
    repeats = len({name for link in links for name in link}) < 2 * len(links)
    if not referred and (not repeats or table.headed(LEVEL) or _is_row_numbers(table, max(child, parent))):
        return Support.UNLIKELY
    if support := _support_for_ids(table, child, parent):
        return support
    if table.in_doubt:
        return Support.UNLIKELY if table.header else Support.POSSIBLE
    if table.width == 2 and child in listing and len(dict(links)) == len(set(links)):
        return Support.SHOWN
    # Names of two words, or names with their depths, would pass for a tree of two levels.
    if (
        table.width == 2
        and is_like_a_tree(links)
        and (referred or not (table.delimiter == " " or table.is_numeric(parent)))
    ):
        return Support.SHOWN
    return Support(table.width == 2 or (_resolves(table, child, parent) and 2 * len(links) > len(table.rows)))


def _support_for_ids(table: Table, child: int, parent: int) -> Support:
    """Whether each label has one row, in which it is a root or refers to another row."""
    ids, cells = table.values(child), table.cells(parent)
    if not table.is_key(child) or any(cell.casefold() not in _NULLS for cell in table.values(parent) - ids - {"0"}):
        return Support.UNLIKELY
    above = [cell for own, cell in zip(table.cells(child), cells, strict=True) if cell in ids and cell != own]
    fewest_rows = 5 if table.delimiter == " " else 3
    if not len(cells) > len(above) >= len(cells) / 2 or len(cells) < fewest_rows or _is_grades(table, parent):
        return Support.UNLIKELY
    others = [column for column in table.searched if column not in (child, parent)]
    # Rows that list children refer to other rows too, from every column.
    if any(_resolves(table, child, at) for at in others if not table.is_numeric(at)):
        return Support.UNLIKELY
    if len(set(above)) < len(above):
        return Support.CLEAR
    return Support.SHOWN if others and table.is_regular else Support.UNLIKELY


def _is_grades(table: Table, column: int) -> bool:
    """Whether it holds numbers such as a depth, a year or a class, which may be ids by chance."""
    values, is_full = table.values(column), all(table.cells(column))
    if is_full and table.is_numeric(column) and (len(values) == 1 or _MOST_GRADES * len(values) < len(table.rows)):
        return True
    if len(values) > _MOST_GRADES or not (is_full or len(values) == 1):
        return False
    return any(values == {str(first + grade) for grade in range(len(values))} for first in (0, 1))


def _lists(table: Table, column: int, ids: int) -> list[list[str]]:
    mark = _list_break(table, column, ids)
    return [[name.strip() for name in cell.split(mark) if name] for cell in table.cells(column)]


def _refuse_wide_rows(table: Table, width: int, harmless: Container[int], hierarchy: Hierarchy) -> None:
    advice = "quote a name that holds the delimiter, or " + (
        "give each column a heading" if table.header else "give the columns with --child and --parent"
    )
    raise_if_any(
        hierarchy.source.at(row.line, 1, f"this row has {len(row.cells)} cells, not {width}; {advice}")
        for row in table.rows
        if len(row.cells) > width and row.line not in harmless
    )


def _add_pairs(table: Table, child: int, parents: list[int], hierarchy: Hierarchy) -> None:
    children, listed_parents = table.values(child), table.values(parents[0])
    for column in table.headed(RELATION):
        if len(table.values(column)) > 1:
            heading = format_name(table.heading(column))
            hierarchy.warn(Place(0), f"every row is read as a link, whatever its {heading}; delete those that are none")
    if table.header:
        # Cells past the header have shifted nothing if the parent is where it belongs, and no name ends the row.
        is_inside = max(child, *parents) + 1 < len(table.header.cells)
        harmless = {row.line for row in table.rows if is_inside and row.cell(parents[0]) in children}
        _refuse_wide_rows(table, len(table.header.written), harmless, hierarchy)
    # Where each label has a row and a name of its own, a 0 that has neither stands for no parent.
    has_rows = table.width > 2 and table.is_key(child) and child not in table.headed(CHILD)
    has_names = any(at != child and not table.is_numeric(at) for at in table.searched)
    nulls = _NULLS | {"0"} if has_rows and has_names and len(listed_parents - children) == 1 else _NULLS
    is_listing = table.is_key(parents[0]) and child in table.headed(CHILD)
    for row in table.rows if is_listing and not table.delimiter else ():
        hierarchy.add(row.cell(parents[0]), Place(row.line))
    lone: dict[str, Place] = {}
    emptied: dict[str, Place] = {}
    columns = [_lists(table, child, parents[0]), *(_lists(table, parent, child) for parent in parents)]
    for row, below, *listed in zip(table.rows, *columns, strict=True):
        place, above = Place(row.line), list(chain(*listed))
        for name in [name for name in above if name.casefold() in nulls and name not in children]:
            emptied.setdefault(name, place)
            above.remove(name)
        for name in below + above if child < parents[0] else above + below:
            hierarchy.add(name, place)
            if not (below and above) and all(cell in (name, "") or is_number(cell) for cell in row.cells):
                lone.setdefault(name, place)
        for name in below:
            for parent_name in above:
                hierarchy.link(name, parent_name, place)
        if not below and not above:
            hierarchy.warn(place, "this row has neither a child nor a parent, and is ignored")
    for name, place in emptied.items():
        hierarchy.warn(place, f"the parent {format_name(name)} is read as an empty cell")
    with_children = set().union(*hierarchy.parents.values())
    for name, place in lone.items():
        if name not in with_children and not hierarchy.parents[name] and name not in listed_parents & children:
            hierarchy.warn(place, f"{format_name(name)} has no parent and no child; if it is no label, delete the row")
    if has_rows and not all(table.cells(parents[0])):  # Other roots have rows of their own.
        for name in hierarchy.roots():
            if name not in children:
                hierarchy.warn(hierarchy.places[name], f"the parent {format_name(name)} has no row; it becomes a root")
    table.describe(hierarchy, parents[0] if is_listing else child, [child, *parents])
