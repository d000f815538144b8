"""A column of children and a column of parents."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from functools import partial
from itertools import chain, permutations

from ....diagnostics import raise_if_any
from ....spelling import spell_name
from ..graph import Hierarchy, Place
from ..headings import CHILD, LABEL, LEVEL, LIKE_PARENT, PARENT, is_number, plain
from ..reading import PAIRS, Choice, Reading, Support
from ..table import ITEM_BREAK, Table

_NULLS = frozenset({"null", "none", "nan", "na", "n/a", "#n/a", "\\n", "-", "-1"})
# With fewer links, a hierarchy that is upside down can look like a tree by chance.
_ENOUGH_LINKS = 20
# A depth, a rating or a flag takes few values, and they are ids too if ids count from 1.
_LARGEST_GRADE = 20


def readings(table: Table, choice: Choice) -> Iterator[Reading]:
    table = table.with_whole_numbers()
    child, parent = table.position(choice.child), table.position(choice.parent)
    if child is not None and parent is not None:
        yield _reading(table, child, [parent], Support.STATED)
    elif parents := table.headed(PARENT) or table.headed(LIKE_PARENT) if parent is None else [parent]:
        others = [column for column in range(table.width) if column not in parents][
            : max(table.searched, default=1) + 1
        ]
        yield from _with_parents(table, others if child is None else [child], parents)
    else:
        for at, above in permutations(table.searched, 2):
            is_only_pair = table.width == 2 or (not table.header and choice.layout in PAIRS and at + above == 1)
            if child in (None, at) and (is_only_pair or _referred(table, at, above)):
                reading = _reading(table, at, [above], _support(table, at, above))
                if is_only_pair and not table.header and not choice.has_columns and table.width > 2:
                    reading = reading._replace(support=Support.STATED, build=partial(_refuse_wide_rows, table, 2, ()))
                yield reading


def is_like_a_tree(links: Sequence[tuple[str, str]]) -> bool:
    """Whether (child, parent) links make a plausible hierarchy this way up, and not the other."""
    distinct = set(links)
    parent_counts = Counter(child for child, _ in distinct)
    parents = {parent for _, parent in distinct}
    single = sum(count == 1 for count in parent_counts.values())
    return len(distinct) >= _ENOUGH_LINKS and single >= max(0.9 * len(parent_counts), 2 * len(parents))


def _reading(table: Table, child: int, parents: list[int], support: Support) -> Reading:
    choice = table.choice(PAIRS[parents[0] < child], child, parents[0] if len(parents) == 1 else None)
    return Reading(choice, support, partial(_add_pairs, table, child, parents), table.first_line)


def _referred(table: Table, child: int, parent: int) -> int:
    """How many names stand in both columns."""
    return len(_names(table, parent, child) & table.values(child))


def _names(table: Table, column: int, ids: int) -> set[str]:
    mark = _list_break(table, column, ids)
    return (
        {name.strip() for cell in table.values(column) for name in cell.split(mark)}
        if mark != ITEM_BREAK
        else table.values(column)
    )


def _list_break(table: Table, column: int, ids: int) -> str:
    """Cells such as `a|b` are lists if each label has one row, some cell is empty, and every part is a label."""
    known = table.values(ids)
    if table.delimiter and len(known) == len(table.rows) and (unknown := table.values(column) - known):
        for mark in "|;,":
            if all(part.strip() in known for cell in unknown for part in cell.split(mark)) and not all(
                table.cells(column)
            ):
                return mark
    return ITEM_BREAK


def _with_parents(table: Table, children: list[int], parents: list[int]) -> Iterator[Reading]:
    """The parents are known. The children are in the column that they refer to."""
    referred = {(child, parent): _referred(table, child, parent) for child in children for parent in parents}
    if not referred:
        return
    parent = max(referred, key=referred.__getitem__)[1]
    most = max(referred[child, parent] for child in children)
    alike = [child for child in children if table.is_numeric(child) == table.is_numeric(parent)]
    # A parent that is its own child, as in COCO's `person`, shows the column as well as any other.
    fitting = [child for child in children if 2 * referred[child, parent] > most] or alike or children
    if table.is_numeric(parent):  # A column that counts the rows holds any small number.
        fitting = [child for child in alike if child in table.headed(CHILD)] or fitting
    stem = plain(table.heading(parent)).removeprefix("parent")
    for hinted in (
        table.headed(CHILD),
        [at for at in fitting if plain(table.heading(at)) == stem],
        table.headed(LABEL),
    ):
        fitting = [child for child in fitting if child in hinted] or fitting
    if most:
        fitting = [child for child in fitting if referred[child, parent] == max(referred[at, parent] for at in fitting)]
    for child in fitting:
        # Several columns such as parent1 and parent2 all count.
        joined = [at for at in parents if at == parent or (at in table.headed(PARENT) and _resolves(table, child, at))]
        if (
            _is_row_numbers(table, parent)
            and table.values(parent) - table.values(child) != {"-1"}
            and child not in alike
        ):
            yield _reading(table, child, [parent], Support.UNLIKELY)
        elif most:
            yield _reading(table, child, joined, Support.STATED)
        else:
            is_odd = table.width > 2 and child not in alike and child not in table.headed(CHILD)
            yield _reading(table, child, [parent], Support.POSSIBLE if is_odd else Support.CLEAR)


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
    # Names of two words would pass for a tree of two levels.
    if table.width == 2 and is_like_a_tree(links) and (referred or table.delimiter != " "):
        return Support.SHOWN
    return Support(table.width == 2 or (_resolves(table, child, parent) and 2 * len(links) > len(table.rows)))


def _support_for_ids(table: Table, child: int, parent: int) -> Support:
    """Whether each label has one row, in which it is a root or refers to another row."""
    ids, cells = table.values(child), table.cells(parent)
    above = [cell for own, cell in zip(table.cells(child), cells, strict=True) if cell in ids and cell != own]
    unknown = {cell for cell in table.values(parent) - ids if cell.casefold() not in _NULLS | {"0"}}
    is_complete = len(ids) == len(cells) > len(above) >= len(cells) / 2 and not unknown
    if not is_complete or _is_grades(table, parent) or len(cells) < (5 if table.delimiter == " " else 3):
        return Support.UNLIKELY
    others = [column for column in table.searched if column not in (child, parent)]
    # Rows that list children refer to other rows too, from every column.
    is_only_reference = not any(_resolves(table, child, at) for at in others if not table.is_numeric(at))
    if len(set(above)) < len(above):
        return Support.CLEAR if is_only_reference else Support.UNLIKELY
    return Support.SHOWN if others and is_only_reference and table.is_regular else Support.UNLIKELY


def _is_grades(table: Table, column: int) -> bool:
    values = table.values(column)
    runs = ({str(grade) for grade in range(first, first + len(values))} for first in (0, 1))
    return values in runs and len(values) <= _LARGEST_GRADE and (all(table.cells(column)) or len(values) == 1)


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
    if table.header:
        # Cells past the header have shifted nothing if the parent is where it belongs, and no name ends the row.
        is_inside = max(child, *parents) + 1 < len(table.header.cells)
        harmless = {row.line for row in table.rows if is_inside and row.cell(parents[0]) in children}
        _refuse_wide_rows(table, len(table.header.written), harmless, hierarchy)
    # Where each label has a row and a name of its own, a 0 that has neither stands for no parent.
    has_rows = table.width > 2 and len(children) == len(table.rows) and child not in table.headed(CHILD)
    nulls = _NULLS | {"0"} if has_rows and len(listed_parents - children) == 1 else _NULLS
    is_listing = len(listed_parents) == len(table.rows) and child in table.headed(CHILD)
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
            if all(cell == name or not cell or is_number(cell) for cell in row.cells):
                lone.setdefault(name, place)
        for name in below:
            for parent_name in above:
                hierarchy.link(name, parent_name, place)
        if not below and not above:
            hierarchy.warn(place, "this row has neither a child nor a parent, and is ignored")
    for name, place in emptied.items():
        hierarchy.warn(place, f"the parent {spell_name(name)} is read as an empty cell")
    with_children = set().union(*hierarchy.parents.values())
    for name, place in lone.items():
        if name not in with_children and not hierarchy.parents[name] and name not in listed_parents & children:
            hierarchy.warn(place, f"{spell_name(name)} has no parent and no child; if it is no label, delete the row")
    if has_rows and not all(table.cells(parents[0])):  # Other roots have rows of their own.
        for name in hierarchy.roots():
            if name not in children:
                hierarchy.warn(hierarchy.places[name], f"the parent {spell_name(name)} has no row; it becomes a root")
    table.describe(hierarchy, parents[0] if is_listing else child, [child, *parents])
