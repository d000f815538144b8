"""A hierarchy as the readers build it: named labels, and which lies directly below which."""

import unicodedata
from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from ...runtime.stored.format_rules import format_name
from ..frontend.names import folded
from ..frontend.source import Source
from ..support.diagnostics import CompileError, Diagnostic, Severity

_INVISIBLE = dict.fromkeys(map(ord, "\u200b\ufeff\x1a"))
_MOST_OF_A_CYCLE = 8


class Place(NamedTuple):
    line: int
    column: int = 1
    # In JSON, whose reader keeps no lines: a path such as .categories[3].
    pointer: str = ""


class Record(NamedTuple):
    """A row, an object or a term of the file, with the parents that it names."""

    place: Place
    parents: Sequence[str] = ()


def tidy(text: str) -> str:
    """Removes the differences that nobody sees in an editor."""
    return folded(text if text.isprintable() else text.translate(_INVISIBLE))


class Hierarchy:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.warnings: list[Diagnostic] = []
        # Every label in order of first appearance, with its parents and where each was stated.
        self.parents: dict[str, dict[str, Place]] = {}
        self.descriptions: dict[str, str] = {}
        # Other ids by which a model may know a label, and those of them that name the rows of a table of levels.
        self.aliases: dict[str, str] = {}
        self.row_ids: list[str] = []
        self.disjoint: dict[tuple[str, str], Place] = {}
        # The labels that each record stands for. One that is skipped on purpose, as a title is, has none.
        self.read: dict[Place, list[str]] = {}
        self._first_spelling: dict[str, str] = {}

    def mention(self, name: str, place: Place) -> None:
        """Gives a label its position among the columns."""
        if name not in self.parents:
            self.parents[name] = {}
            # A slip in typing would otherwise split a label in two, unnoticed.
            first = self._first_spelling.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
            if first != name:
                self.warn(place, f"{format_name(name)} looks like {format_name(first)}, but is read as another label")

    def add(self, name: str, place: Place, parents: Iterable[str] = (), description: str = "") -> None:
        """Reads the record at `place` as this label. An empty name leaves it unread, which `check` reports."""
        if not name:
            return
        self.mention(name, place)
        self.read.setdefault(place, []).append(name)
        if description not in ("", name):
            self.descriptions[name] = description
        for parent in filter(None, parents):
            self.mention(parent, place)
            if parent == name:  # Not an error, since databases often mark a root this way.
                self.warn(place, f"{format_name(name)} is its own parent; the link is ignored")
            else:
                self.parents[name].setdefault(parent, place)

    def check(self, records: Iterable[Record]) -> None:
        """Raises unless each record became a label, linked to every label that it names as its parent."""
        for place, parents in records:
            if (names := self.read.get(place)) is None:
                raise self.error(place, "this record gives no label; fill in its name or id, or delete it")
            for parent in parents:
                if (
                    names
                    and parent in self.parents
                    and not any(parent == name or parent in self.parents[name] for name in names)
                ):
                    link = f"{format_name(names[-1])} names the parent {format_name(parent)}"
                    raise self.error(place, f"{link}, but is not read as its child; pick the links with --parent")

    def _at(self, place: Place, message: str, severity: Severity) -> Diagnostic:
        return self.source.at(*place[:2], f"at {place.pointer}: {message}" if place.pointer else message, severity)

    def error(self, place: Place, message: str) -> CompileError:
        return CompileError(self._at(place, message, "error"))

    def warn(self, place: Place, message: str, severity: Severity = "warning") -> None:
        self.warnings.append(self._at(place, message, severity))

    def links(self) -> list[tuple[str, str]]:
        return [(child, parent) for child, parents in self.parents.items() for parent in parents]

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
        raise self.error(places[last], f"this link closes a cycle, from child to parent: {' -> '.join(cycle)}")
