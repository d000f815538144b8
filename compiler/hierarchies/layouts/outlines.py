"""Names that stand inside their parents: an indented list, or nested JSON."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ....runtime.stored.format_rules import format_name
from ...frontend.source import Source
from ..graph import Hierarchy, Place, tidy
from ..table import Choice, Reading, Table
from .paths import Path, add_paths

# Empty cells, white space, bullets, and the lines that `tree` draws. A dash that touches the name may be part of it.
_INDENT = re.compile(r"[,;]*(?:[\s*+•◦>|`│├└─–.-]*\s)?[│├└─]*")  # noqa: RUF001
_INDENT_WITH_DASHES = re.compile(rf"{_INDENT.pattern}[|`+]?-*")
_DASHED_NAME = re.compile(r"\s*[|`+]?--+[^\s-]")


class Node(NamedTuple):
    name: str
    # The position of an earlier node, or None for a root.
    parent: int | None
    place: Place
    description: str = ""


@dataclass
class Outline(Table):
    nodes: Sequence[Node] = ()
    # Whether the names are ids, so that one that recurs is surely one label.
    by_id: bool = False
    is_certain: bool = True
    # A JSON field of parts that were not linked to their wholes.
    unlinked: str = ""
    # The column that names the nodes.
    key: str = "1"


def indented(source: Source, lines: Table, choice: Choice) -> Outline:
    texts = [source.lines[row.place.line - 1].rstrip() for row in lines.rows]
    pattern = _INDENT_WITH_DASHES if any(map(_DASHED_NAME.match, texts)) else _INDENT
    indents = [found[0] if (found := pattern.match(text)) else "" for text in texts]
    parents, wide = (_parents([len(indent.expandtabs(size)) for indent in indents]) for size in (2, 8))
    nodes = []
    for row, indent, parent, other in zip(lines.rows, indents, parents, wide, strict=True):
        if parent != other and choice.layout == "indented":
            advice = "indent with only tabs or only spaces"
            raise source.error(f"this line's parent depends on the width of a tab; {advice}", row.place.line)
        nodes.append(Node(row.cells[0].removeprefix(tidy(indent.lstrip(",;"))).strip(), parent, row.place))
    below = len(parents) - parents.count(None)
    is_certain = parents == wide and not lines.has_cells
    return Outline(
        lines.rows if below and (3 * below >= len(nodes) or choice.layout) else [], nodes=nodes, is_certain=is_certain
    )


def _parents(depths: Sequence[int]) -> list[int | None]:
    parents: list[int | None] = []
    open_nodes: list[int] = []
    for position, depth in enumerate(depths):
        while open_nodes and depths[open_nodes[-1]] >= depth:
            open_nodes.pop()
        parents.append(open_nodes[-1] if open_nodes else None)
        open_nodes.append(position)
    return parents


def readings(outline: Outline, choice: Choice) -> Iterator[Reading]:
    """A name that recurs may be one label with several parents, or several labels such as `other`."""
    uses = Counter(node.name for node in outline.nodes)
    recurring = next((format_name(name) for name in uses if uses[name] > 1 and not outline.by_id), "")
    asked = Choice("indented" if outline.rows[0].place.line else "children", choice.child, choice.parent)
    if not choice.separator:
        remark = recurring and f"{recurring} is one label, wherever it stands"
        yield Reading(
            asked._replace(parent=choice.parent or outline.key), partial(_add, outline, ""), outline.is_certain, remark
        )
    if choice.separator or (recurring and not choice.has_columns):
        separator, remark = choice.separator or "/", recurring and f"each {recurring} is a label of its own"
        yield Reading(
            asked._replace(separator=separator), partial(_add, outline, separator), outline.is_certain, remark
        )


def _add(outline: Outline, separator: str, hierarchy: Hierarchy) -> None:
    """With a separator, each label is named by its path."""
    paths: list[Path] = []
    for name, parent, place, description in outline.nodes:
        if separator:
            paths.append(Path([name] if parent is None else [*filter(None, paths[parent].parts), name], place))
        else:
            hierarchy.add(name, place, [] if parent is None else [outline.nodes[parent].name], description)
    add_paths([path for path in paths if path.parts[-1]], separator, hierarchy)
    if outline.unlinked:
        advice = "with --part-of, a part implies its whole"
        hierarchy.warn(Place(0), f"what stands in `{outline.unlinked}` is linked to nothing; {advice}")
