"""A column of children and a column of parents."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import compress, permutations

from ....runtime.stored.format_rules import format_name
from ..graph import Hierarchy
from ..headings import CHILD, ID, LABEL, LIKE_PARENT, NAME, PARENT, is_heading, plain
from ..table import ENOUGH_LINKS, ITEM_BREAK, NEARLY_ALL, NUMBER, PAIRS, Choice, Reading, Table
from .levels import ladders

_NULLS = frozenset({"null", "none", "nan", "na", "n/a", "#n/a", "\\n", "-", "-1", "#"})
_PLURAL = re.compile(r".*[^su]s|children")
_DEPTH = re.compile("level|depth")
_RELATION = re.compile(r"rel(?:ation(?:ship)?)?(?:type)?|pred(?:icate)?")
_PYTHON_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,\[\]]+)""")


def with_parents(table: Table, choice: Choice) -> Iterator[Reading]:
    """The options or the headings name the parents or the children, or one column holds the ids of another."""
    child, parent = table.position(choice.child), table.position(choice.parent)
    parents = (table.headed(PARENT) or table.headed(LIKE_PARENT)) if parent is None else [parent]
    children = [at for at in table.searched if at not in parents] if child is None else [child]
    if (ladders(table) and not choice.has_columns and not choice.layout and table.headed(CHILD)) or not children:
        return
    if parents:
        children = [at for at in children if not _is_ancestor(table, at, parents[0])] or children
        shared = {(at, above): len(_shared(table, at, above)) for at in children for above in parents}
        best, parent = max(shared, key=shared.__getitem__)
        alike = [at for at in children if table.is_numeric(at) == table.is_numeric(parent)]
        stem = plain(table.header.cell(parent)).removeprefix("parent")
        # The children are in the column that the parents refer to. Each test narrows the choice, unless it leaves none.
        for columns in (
            [at for at in alike if at in table.headed(CHILD) and table.is_numeric(parent) and all(table.cells(at))],
            [at for at in children if 2 * shared[at, parent] > shared[best, parent]] or alike,
            # A column that lists each label's own children has gaps at the leaves.
            [at for at in children if all(compress(table.cells(at), table.cells(parent)))],
            table.headed(CHILD),
            [at for at in children if plain(table.header.cell(at)) == stem],
            table.headed(LABEL),
            [at for at in children if shared[at, parent] == shared[best, parent]],
            list(filter(table.is_key, children)),
        ):
            children = [at for at in children if at in columns] or children
        numbered = [plain(heading).rstrip("0123456789") for heading in table.header.cells]
        joined = [at for at in parents if at == parent or numbered[at] == numbered[parent]]
        for at in children:
            is_odd = not shared[at, parent] and at not in alike and at not in table.headed(CHILD) and table.width > 2
            yield _reading(table, choice, at, joined, not is_odd or child is not None)
        return
    for at, above in permutations(table.searched, 2):
        if at in children and above not in table.headed(CHILD):
            is_listing = at in table.headed(CHILD) and _lists_children(table, at, above)
            if is_listing or _has_ids(table, at, above):
                # In JSON, a field that refers to other records may as well be `see_also`.
                yield _reading(table, choice, at, [above], is_listing or not table.is_json)


def bare(table: Table, choice: Choice) -> Iterator[Reading]:
    """No heading names the parents. Two columns show their direction if they form a tree one way up only."""
    is_wide = table.width > 2 and choice.layout and not table.header.cells and table.delimiter not in " /"
    columns = [0, 1] if is_wide else [] if table.is_json and not choice.has_columns else table.searched
    for child, parent in permutations([at for at in columns if not is_heading(table.header.cell(at), _DEPTH)], 2):
        links = {link for link in zip(table.cells(child), table.cells(parent), strict=True) if all(link)}
        is_chained = bool(_shared(table, child, parent) or _shared(table, parent, child))
        if table.width > 2 and not is_wide and 2 * len(_shared(table, child, parent)) <= len(table.values(parent)):
            continue
        counts = Counter(name for names, _ in links for name in names.split(ITEM_BREAK))
        single, parents = sum(count == 1 for count in counts.values()), len(table.values(parent))
        is_tree = counts.total() >= ENOUGH_LINKS and single >= max(NEARLY_ALL * len(counts), 2 * parents)
        # Names of two words, or names with their depths, would pass for a tree of two levels.
        is_tree &= is_chained or (parents > 1 and table.delimiter not in (" ", "/") and not table.is_numeric(parent))
        is_tree |= child in table.headed(CHILD) and single == len(counts)
        is_asked = choice.layout in (None, PAIRS[parent < child]) and table.position(choice.child) in (None, child)
        # Ids beside their names share nothing from row to row.
        repeats = is_chained or min(len(counts), parents) < counts.total() or len(table.rows) == 1 or any(choice)
        if is_asked and repeats and not choice.parent:
            yield _reading(table, choice, child, [parent], is_tree and table.width == 2 and not table.remark)


def _is_ancestor(table: Table, column: int, parent: int) -> bool:
    """A column such as `root_id` or `kingdom` shares names with the parents only where it is the row's own parent."""
    shared = _shared(table, column, parent)
    own = {cell for cell, above in zip(table.cells(column), table.cells(parent), strict=True) if cell == above}
    return bool(shared) and shared <= own and not table.is_key(column)


def _names(table: Table, column: int, ids: int) -> set[str]:
    return {name for names in _spellings(table, column, ids).values() for name in names}


def _shared(table: Table, ids: int, column: int) -> set[str]:
    return _names(table, column, ids) & table.values(ids)


def _spellings(table: Table, column: int, ids: int) -> dict[str, list[str]]:
    """The labels that each value of a column stands for, given the column that it refers to."""
    known, values = table.values(ids), table.values(column)
    if plain(table.header.cell(column)) == "ancestry":  # As Rails writes it: 1/2 is the parent 2.
        return {value: value.split("/")[-1:] for value in values}
    # pandas writes `[1, 2]` for a list, and 1.0 for 1 in a column with gaps.
    if known.isdisjoint(values) and all(re.fullmatch(r"-?\d+\.0|\[.*\]", value) for value in values):
        items = {value: ["".join(each).removesuffix(".0") for each in _PYTHON_ITEM.findall(value)] for value in values}
        if not all(map(known.isdisjoint, items.values())):
            return items
    is_plural = column in table.headed(_PLURAL)
    # Unless roots have rows of their own, a value that is no id may be a root, whatever it holds.
    has_roots = is_plural or not all(table.cells(column)) or _NULLS & set(map(str.casefold, values))
    if table.is_key(ids) and has_roots and (table.delimiter or table.is_json):
        for mark in "|;, " if is_plural else "|;,":
            lists = {value: [name.strip() for name in value.split(mark)] for value in values - known if mark in value}
            are_known = [name in known for names in lists.values() for name in names]
            is_unused = mark != " " and not any(mark in name for name in known)
            is_common = is_plural and table.delimiter and 2 * len(lists) > len(values)
            if lists and (all(are_known) or (is_unused and (any(are_known) or is_common))):
                return {value: lists.get(value, [value]) for value in values}
    return {value: [value] for value in values}


def _lists_children(table: Table, child: int, parent: int) -> bool:
    """Whether the children refer to this column. In JSON they may also be bare names that have no records."""
    refers = 2 * len(_shared(table, parent, child)) > len(_names(table, child, parent))
    if not table.is_json:
        return refers
    ids = [at for at in table.searched if is_heading(table.header.cell(at), ID, NAME, LABEL)]
    are_bare = not table.is_numeric(child) and not any(_shared(table, at, child) for at in ids if at != parent)
    return parent in ids and (refers or (are_bare and parent in (table.headed(NAME) or ids)))


def _has_ids(table: Table, child: int, parent: int) -> bool:
    """Whether each label has one row, in which it is a root or refers to another row."""
    ids, values, cells = table.values(child), table.values(parent), table.cells(parent)
    if ITEM_BREAK in "".join(cells):  # A list may as well hold children.
        return False
    if not table.is_key(child) or any(value.casefold() not in _NULLS for value in values - ids - {"0"}):
        return False
    above = [cell for own, cell in zip(table.cells(child), cells, strict=True) if cell in ids and cell != own]
    if not len(cells) > len(above) >= len(cells) / 2 or len(cells) < (5 if table.delimiter == " " else 3):
        return False
    # A depth, a year or a class is a number too, and may be an id by chance.
    is_count = any(values == set(map(str, range(first, first + len(values)))) for first in (0, 1))
    is_few = ENOUGH_LINKS * len(values) < len(cells) or (is_count and len(values) <= ENOUGH_LINKS)
    if table.is_numeric(parent) and (len(values) == 1 or (all(cells) and is_few)):
        return False
    # Rows that list children refer to other rows too, from every column.
    others = [at for at in table.searched if at not in (child, parent)]
    is_listing = any(
        not table.is_numeric(at) and 2 * len(table.values(at) & ids) > len(table.values(at)) for at in others
    )
    return not is_listing and (len(set(above)) < len(above) or bool(others and table.header.cells))


def _reading(table: Table, choice: Choice, child: int, parents: list[int], is_certain: bool) -> Reading:
    asked = Choice(PAIRS[parents[0] < child], table.option(child), table.option(parents[0]))
    return Reading(asked, partial(_add_pairs, table, choice, child, parents), is_certain)


def _check_table(table: Table, choice: Choice, child: int, parent: int, hierarchy: Hierarchy) -> None:
    header, layout = table.header, PAIRS[parent < child]
    if choice.layout not in (None, layout) and not choice.has_columns:
        says = "header says" if header.cells else "ids say"
        raise hierarchy.error(header.place, f"the {says} {layout}, but --layout says {choice.layout}")
    # SNOMED's typeId is a relation, but in a table with a row for each label it is not.
    for column in table.headed(_RELATION) + ([] if table.is_key(child) else table.headed(re.compile("typeid"))):
        if len(table.values(column)) > 1:
            problem = f"every row would be read as a link, whatever its {header.cell(column)}"
            raise hierarchy.error(header.place, f"{problem}; delete the rows that are none, or else that column")
    width = len(header.cells) or (
        2 if choice.layout and not choice.has_columns and not _has_ids(table, child, parent) else table.width
    )
    for row in table.rows if table.delimiter != "\t" or not header.cells else ():
        # Cells past the header have shifted nothing if the parent is where it belongs, and no name ends the row.
        if len(row.cells) > width and (max(child, parent) + 1 == width or row.cell(parent) not in table.values(child)):
            advice = "give each column a heading" if header.cells else "give the columns with --child and --parent"
            problem = f"this row has {len(row.cells)} cells, not {width}"
            raise hierarchy.error(row.place, f"{problem}; quote a name that holds the delimiter, or {advice}")


def _add_pairs(table: Table, choice: Choice, child: int, parents: list[int], hierarchy: Hierarchy) -> None:
    _check_table(table, choice, child, parents[0], hierarchy)
    below = _spellings(table, child, parents[0])
    above = {value: names for at in parents for value, names in _spellings(table, at, child).items()}
    is_keyed = ITEM_BREAK in "".join(table.cells(child)) or not (table.delimiter or table.header.cells or parents[0])
    # Whether each row is a parent's, and lists its children.
    is_listing = table.is_key(parents[0]) and (child in table.headed(CHILD) or is_keyed)
    ids = parents[0] if is_listing else child
    rowless = {name for names in above.values() for name in names} - table.values(child if table.delimiter else ids)
    has_empty = not all(table.cells(parents[0]))
    has_rows = table.width > 2 and table.is_key(child) and child not in table.headed(CHILD)
    nulls = {name for name in rowless if name.casefold() in _NULLS and (table.delimiter or name != "NA")}
    if rowless == {"0"} and has_rows and any(not table.is_numeric(at) for at in table.searched if at != child):
        nulls = rowless  # Each label has a row and a name, and 0 has neither.
    is_na_unclear = "NA" in nulls and (has_empty or len(rowless) > 1)
    names = table.names_for(ids, child, *parents)
    for row in table.rows if is_listing and not table.delimiter else ():
        hierarchy.add(row.cell(ids), row.place)
    is_named_id = child in table.headed(ID) and names in table.headed(NAME) and not is_listing
    seen: dict[str, tuple[str, list[str]]] = {}
    unwarned = nulls | (rowless if has_rows and has_empty else set())
    for row in table.rows:
        children = [name for value in row.cell(child).split(ITEM_BREAK) for name in below.get(value, ()) if name]
        linked = [name for at in parents for value in row.cell(at).split(ITEM_BREAK) for name in above.get(value, ())]
        if "NA" in linked and is_na_unclear:
            raise hierarchy.error(row.place, "NA may be a name or no parent; give it a row, or empty the cell")
        for name in sorted(unwarned.intersection(linked)):
            unwarned.remove(name)
            outcome = "is read as an empty cell" if name in nulls else "has no row; it becomes a root"
            hierarchy.warn(row.place, f"the parent {format_name(name)} {outcome}")
        linked = [name for name in linked if name and name not in nulls]
        for name in linked if parents[0] < child else ():
            hierarchy.mention(name, row.place)
        for name in children:
            hierarchy.add(name, row.place, linked, "" if is_listing else row.cell(names))
        for name in linked if is_listing or not (children or row.cell(names)) else ():
            hierarchy.add(name, row.place, description=row.cell(names))
        if is_named_id and children:
            other, others = seen.setdefault(row.cell(child), (row.cell(names), linked))
            if other != row.cell(names) and others != linked:
                both = f"{format_name(other)} and {format_name(row.cell(names))}"
                raise hierarchy.error(row.place, f"{both} both have the id {row.cell(child)}; give each its own")
    _warn_of_lone_rows(table, hierarchy)


def _warn_of_lone_rows(table: Table, hierarchy: Hierarchy) -> None:
    """A row such as `Total,42` reads as a label."""
    linked_names = {name for link in hierarchy.links() for name in link}
    for place, cells in table.rows:
        for name in hierarchy.read.get(place, [])[:1]:
            if name not in linked_names and all(cell in (name, "") or NUMBER.fullmatch(cell) for cell in cells):
                hierarchy.warn(place, f"{format_name(name)} has no parent and no child; if it is no label, delete it")
