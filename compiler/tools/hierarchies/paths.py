"""Entries with slashes, which tables and ARFF files share: `a/b/c` paths, or `parent/child` pairs."""

from collections.abc import Sequence
from typing import NamedTuple

from ...diagnostics import raise_if_any
from ...limits import MAX_FILE_BYTES
from .graph import Hierarchy, Layout, Place

PATHS_OR_PAIRS = "these entries could be paths or pairs; give --layout paths, parent-child or child-parent"


class Entry(NamedTuple):
    parts: list[str]
    place: Place

    @classmethod
    def of(cls, text: str, place: Place) -> "Entry":
        return cls([part.strip() for part in text.removeprefix("/").removesuffix("/").split("/")], place)


def chain_like_pairs(entries: Sequence[Entry]) -> bool:
    """Whether there are entries like `a/b` and `b/c`, and none that only a path would explain."""
    if any(len(parts) > 2 for parts, _ in entries):
        return False
    alone = {parts[0] for parts, _ in entries if len(parts) == 1}
    firsts = {parts[0] for parts, _ in entries} - alone
    return any(len(parts) == 2 and parts[1] in firsts for parts, _ in entries)


def add_entries(hierarchy: Hierarchy, entries: Sequence[Entry], layout: Layout) -> None:
    source = hierarchy.source
    raise_if_any(source.at(*place, "this entry has an empty name") for parts, place in entries if not all(parts))
    if layout == "paths":
        _add_paths(hierarchy, entries)
        return
    raise_if_any(
        source.at(*place, "a pair has two names; for paths, give --layout paths")
        for parts, place in entries
        if len(parts) > 2
    )
    for parts, place in entries:
        for name in parts:
            hierarchy.add(name, place)
        if len(parts) == 2:
            child, parent = parts if layout == "child-parent" else parts[::-1]
            hierarchy.link(child, parent, place)


def _add_paths(hierarchy: Hierarchy, entries: Sequence[Entry]) -> None:
    # Every prefix is a name, so one long path would otherwise take quadratic memory.
    room = MAX_FILE_BYTES
    for parts, place in entries:
        path = "/".join(parts)
        unlisted = []
        while path and path not in hierarchy.parents:
            unlisted.append(path)
            room -= len(path)
            if room < 0:
                raise hierarchy.source.error(f"the names pass the limit of {MAX_FILE_BYTES >> 20} MiB", *place)
            path = path.rpartition("/")[0]
        for name in reversed(unlisted):
            hierarchy.add(name, place)
            if path:
                hierarchy.link(name, path, place)
            path = name
