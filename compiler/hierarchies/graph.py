"""A hierarchy as the readers build it: named labels, and which lies directly below which."""

import unicodedata
from graphlib import CycleError, TopologicalSorter
from typing import Literal, NamedTuple

from ...runtime.stored.format_rules import format_name
from ..frontend.names import folded
from ..frontend.source import Source
from ..support.diagnostics import Warn

Layout = Literal["child-parent", "parent-child", "paths", "children", "parent-row", "levels", "codes", "indented"]

_INVISIBLE = dict.fromkeys(map(ord, "\u200b\ufeff\x1a"))
_MOST_OF_A_CYCLE = 8


class Place(NamedTuple):
    line: int
    column: int = 1


def tidy(text: str) -> str:
    """Without the differences that nobody sees in an editor."""
    return folded(text if text.isprintable() else text.translate(_INVISIBLE))


class Hierarchy:
    def __init__(self, source: Source, warn: Warn) -> None:
        self.source = source
        self._warn = warn
        # Every label in order of first appearance, with its parents and where each was stated.
        self.parents: dict[str, dict[str, Place]] = {}
        self.descriptions: dict[str, str] = {}
        # From an ontology: other ids of labels, and the labels that exclude each other.
        self.aliases: dict[str, str] = {}
        self.disjoint: dict[tuple[str, str], Place] = {}
        self._first_spelling: dict[str, str] = {}
        self.places: dict[str, Place] = {}

    def add(self, name: str, place: Place) -> None:
        if name in self.parents:
            return
        self.parents[name], self.places[name] = {}, place
        # A slip in typing would otherwise split a label in two, unnoticed.
        first = self._first_spelling.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if first != name:
            self.warn(place, f"{format_name(name)} looks like {format_name(first)}, but is read as another label")

    def link(self, child: str, parent: str, place: Place) -> None:
        self.add(parent, place)
        self.add(child, place)
        if child == parent:
            # Not an error, since databases often mark a root this way.
            self.warn(place, f"{format_name(child)} is its own parent; the link is ignored")
        else:
            self.parents[child].setdefault(parent, place)

    def warn(self, place: Place, message: str) -> None:
        self._warn(self.source.at(*place, message, "warning"))

    def note(self, message: str) -> None:
        self._warn(self.source.at(0, 1, message, "note"))

    def roots(self) -> list[str]:
        return [name for name, parents in self.parents.items() if not parents]

    def top_down(self) -> list[str]:
        """Every label, after all its ancestors. A cycle is an error at the last of its links."""
        try:
            return list(TopologicalSorter(self.parents).static_order())
        except CycleError as error:
            upward: list[str] = error.args[1][:0:-1]
        places = [self.parents[child][parent] for child, parent in zip(upward, upward[1:] + upward[:1], strict=True)]
        last = places.index(max(places))
        cycle = [format_name(name) for name in upward[last:] + upward[: last + 1]]
        if len(cycle) > _MOST_OF_A_CYCLE:
            cycle[_MOST_OF_A_CYCLE - 2 : -1] = ["..."]
        raise self.source.error(f"this link closes a cycle, from child to parent: {' -> '.join(cycle)}", *places[last])
