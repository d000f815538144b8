"""A table of child/parent pairs or of paths."""

import re
from collections import Counter

from ...diagnostics import raise_if_any
from ...spelling import spell_name
from .graph import Hierarchy, Layout, Place
from .paths import PATHS_OR_PAIRS, Entry, add_entries, chain_like_pairs
from .rows import Row, read_rows

_NOUN = "(?:id|name|label|code|class|category|node|term)"
_PARENT = re.compile(rf"parents?{_NOUN}*|super{_NOUN}+|broader|hypernym")
_CHILD = re.compile(rf"child(?:ren)?{_NOUN}*|sub{_NOUN}+|narrower|hyponym")
_LABEL = re.compile(rf"{_NOUN}+")
_PATH = re.compile(rf"(?:full|{_NOUN})?paths?")
_NULLS = frozenset({"null", "none", "nan", "na", "n/a", "#n/a", "\\n", "-"})
_HEADER_REACH = 20


def read_table(hierarchy: Hierarchy, layout: Layout | None) -> None:
    source = hierarchy.source
    rows = read_rows(source)
    for position, header in enumerate(rows[:_HEADER_REACH]):
        if columns := _named_columns(header, rows[position + 1 :]):
            _read_below(hierarchy, header, rows[position + 1 :], columns, layout)
            return
    wide = [row for row in rows if len(row.cells) > 1]
    slashed = any("/" in row.cells[0] for row in rows if len(row.cells) == 1)
    if layout == "paths" or (slashed and 2 * len(wide) < len(rows)):
        _check_width(hierarchy, rows, 1, "name the column of paths `path` in a header")
        entries = [Entry.of(row.cells[0], Place(row.line)) for row in rows]
        if not layout and chain_like_pairs(entries):
            raise source.error(PATHS_OR_PAIRS, rows[0].line)
        add_entries(hierarchy, entries, layout or "paths")
        names = [entry.parts[:1] if layout in (None, "paths") else entry.parts for entry in entries]
        _warn_of_heading(hierarchy, rows, names, "`path`")
    elif not wide:
        raise source.error(
            "found no hierarchy; expected child and parent columns split by commas, semicolons or tabs, "
            "paths such as a/b/c, a Clus ARFF header or an OBO ontology"
        )
    elif layout:
        _check_width(hierarchy, rows, 2, "name the `child` and `parent` columns in a header")
        _add_pairs(hierarchy, rows, *((0, 1) if layout == "child-parent" else (1, 0)))
        _warn_of_heading(hierarchy, rows, [row.cells for row in rows], "`child` and `parent`")
    else:
        raise source.error(
            "cannot tell the child from the parent; add a header that names the columns `child` and `parent`, "
            "or give --layout child-parent or --layout parent-child",
            wide[0].line,
        )


def _headings(row: Row) -> list[str]:
    return [re.sub(r"[\s_.*#:-]", "", cell.casefold()) for cell in row.cells]


def _named_columns(header: Row, body: list[Row]) -> tuple[int, ...]:
    """The child and parent columns, or the path column, or nothing if the row is no header."""
    parents, children, labels, paths = (
        [column for column, heading in enumerate(_headings(header)) if kind.fullmatch(heading)][:_HEADER_REACH]
        for kind in (_PARENT, _CHILD, _LABEL, _PATH)
    )
    if parents and (children or labels):
        values = {column: {row.cell(column) for row in body} - {""} for column in parents + children + labels}
        # In `id, name, parent` only the values show whether parents are given by id or by name.
        pairs = [(child, parent) for child in children or labels for parent in parents]
        return max(pairs, key=lambda pair: len(values[pair[0]] & values[pair[1]]))
    # A label may well be called "path", and would be the first part of the paths below it.
    if paths and not any(row.cell(paths[0]).startswith(header.cells[paths[0]] + "/") for row in body):
        return (paths[0],) if any("/" in row.cell(paths[0]) for row in body) else ()
    return ()


def _read_below(
    hierarchy: Hierarchy, header: Row, body: list[Row], columns: tuple[int, ...], layout: Layout | None
) -> None:
    stated = "paths" if len(columns) == 1 else "child-parent" if columns[0] < columns[1] else "parent-child"
    if layout not in (None, stated):
        raise hierarchy.source.error(f"the header says {stated}, but --layout says {layout}", header.line)
    # Files that were joined end to end repeat their header.
    body = [row for row in body if row.cells != header.cells]
    _check_width(hierarchy, body, len(header.cells), "give each column a heading")
    if stated == "paths":
        add_entries(hierarchy, [Entry.of(row.cell(columns[0]), Place(row.line)) for row in body], "paths")
    else:
        _add_pairs(hierarchy, body, *columns)


def _check_width(hierarchy: Hierarchy, rows: list[Row], width: int, advice: str) -> None:
    raise_if_any(
        hierarchy.source.at(
            line, 1, f"this row has {len(cells)} cells, not {width}; quote a name that holds the delimiter, or {advice}"
        )
        for line, cells in rows
        if len(cells) > width
    )


def _add_pairs(hierarchy: Hierarchy, rows: list[Row], child_column: int, parent_column: int) -> None:
    children = {row.cell(child_column) for row in rows}
    lone: dict[str, Place] = {}
    for row in rows:
        child, parent, place = row.cell(child_column), row.cell(parent_column), Place(row.line)
        if parent.casefold() in _NULLS and parent not in children:
            hierarchy.warn(place, f"the parent {spell_name(parent)} is read as an empty cell")
            parent = ""
        for name in filter(None, (child, parent) if child_column < parent_column else (parent, child)):
            hierarchy.add(name, place)
        if child and parent:
            hierarchy.link(child, parent, place)
        elif child or parent:
            lone.setdefault(child or parent, place)
        else:
            hierarchy.warn(place, "this row has neither a child nor a parent, and is ignored")
    with_children = set().union(*hierarchy.parents.values())
    for name, place in lone.items():
        if name not in with_children and not hierarchy.parents[name]:
            hierarchy.warn(place, f"{spell_name(name)} has no parent and no child; if it is no label, delete the row")


def _warn_of_heading(hierarchy: Hierarchy, rows: list[Row], names: list[list[str]], headings: str) -> None:
    """An unknown header or a title reads as labels and shifts every column; it shows by sharing no name."""
    uses = Counter(name for row in names for name in row)
    if len(rows) > 1 and all(uses[name] == 1 for name in names[0]):
        hierarchy.warn(
            Place(rows[0].line),
            f"this row is read as labels but is linked to no other; if it is a title or a header, "
            f"delete it or use the header {headings}",
        )
