"""Names that stand inside their parents: an indented list, or nested JSON."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from ....runtime.stored.format_rules import format_name
from ...frontend.source import Source
from ..graph import Hierarchy, Place, tidy
from ..reading import Choice, Reading, Support
from ..splitting import margin_of
from ..table import Table
from .levels import joiner
from .paths import Entry, add_paths

# White space, bullets, and the lines that `tree` draws. A dash that touches the name may be part of it.
_INDENT = re.compile(r"(?:[\s*+•◦>|`│├└─–.-]*\s)?[│├└─]*")  # noqa: RUF001
_INDENT_WITH_DASHES = re.compile(rf"{_INDENT.pattern}[|`+]?-*")
_DASHED_NAME = re.compile(r"\s*[|`+]?--+[^\s-]")


class Node(NamedTuple):
    name: str
    # The position of an earlier node, or None for a root.
    parent: int | None
    place: Place
    description: str = ""


def readings(nodes: Sequence[Node], asked: Choice, choice: Choice, support: Support, by_id: bool) -> Iterator[Reading]:
    """A name that recurs may be one label with several parents, or several labels such as `other`."""
    first_line = nodes[0].place.line if nodes else 0
    uses = Counter(node.name for node in nodes)
    recurring = next((format_name(name) for name in uses if uses[name] > 1 and not by_id), "")
    if not choice.separator:
        remark = recurring and f"{recurring} is one label, wherever it stands"
        yield Reading(asked, support, partial(_add_by_name, nodes), first_line, remark)
    if choice.separator or (recurring and not choice.has_columns):
        separator, remark = choice.separator or "/", recurring and f"each {recurring} is a label of its own"
        build = partial(_add_by_path, nodes, separator)
        yield Reading(asked._replace(separator=separator), support, build, first_line, remark)


def indented(source: Source, lines: Table, cells: Sequence[Table], choice: Choice) -> Iterator[Reading]:
    # A spreadsheet indents with empty cells.
    if staircase := next(
        (each for each in cells if each.width > 1 and each.delimiter.strip() and _is_staircase(each)), None
    ):
        names, places = [row.cells[-1] for row in staircase.rows], [Place(row.line) for row in staircase.rows]
        parents = wide = _parents(list(map(margin_of, staircase.rows)))
    else:
        texts = [source.lines[row.line - 1] for row in lines.rows]
        pattern = _INDENT_WITH_DASHES if any(map(_DASHED_NAME.match, texts)) else _INDENT
        indents = [found[0] if (found := pattern.match(text.rstrip())) else "" for text in texts]
        names = [
            row.cells[0].removeprefix(tidy(indent)).strip() for row, indent in zip(lines.rows, indents, strict=True)
        ]
        places = [Place(row.line) for row in lines.rows]
        parents, wide = (_parents([len(indent.expandtabs(size)) for indent in indents]) for size in (2, 8))
    nodes = list(map(Node, names, parents, places))
    below = sum(parent is not None for parent in parents)
    if parents != wide and choice.layout == "indented":
        line = next(place.line for place, one, other in zip(places, parents, wide, strict=True) if one != other)
        raise source.error(
            "this line's parent depends on the width of a tab; indent with only tabs or only spaces", line
        )
    if below or choice.layout == "indented":
        # A row of a table may start with a tab too.
        has_cells = not staircase and any(each.delimiter == "\t" and not _is_staircase(each) for each in cells)
        support = Support.CLEAR if 3 * below >= len(nodes) and parents == wide and not has_cells else Support.POSSIBLE
        yield from readings(nodes, Choice("indented", "1"), choice, support, False)


def _is_staircase(table: Table) -> bool:
    return bool(table.rows and table.rows[0].cells[0]) and not any(any(row.cells[:-1]) for row in table.rows)


def _parents(depths: Sequence[int]) -> list[int | None]:
    parents: list[int | None] = []
    open_nodes: list[int] = []
    for position, depth in enumerate(depths):
        while open_nodes and depths[open_nodes[-1]] >= depth:
            open_nodes.pop()
        parents.append(open_nodes[-1] if open_nodes else None)
        open_nodes.append(position)
    return parents


def _add_by_name(nodes: Sequence[Node], hierarchy: Hierarchy) -> None:
    for name, parent, place, description in nodes:
        if not name:
            raise hierarchy.source.error("this entry has an empty name", *place)
        hierarchy.add(name, place)
        if description:
            hierarchy.descriptions[name] = description
        if parent is not None:
            hierarchy.link(name, nodes[parent].name, place)


def _add_by_path(nodes: Sequence[Node], separator: str, hierarchy: Hierarchy) -> None:
    entries: list[Entry] = []
    for name, parent, place, _ in nodes:
        entries.append(Entry([name] if parent is None else [*entries[parent].parts, name], place))
    add_paths(entries, joiner(entries) if separator == "/" else separator, hierarchy)
