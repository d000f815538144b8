"""The `hierarchical` attribute in the header of a Clus ARFF file."""

import re
from collections.abc import Iterator

from ..frontend.source import Source
from .graph import Hierarchy, Place, Record, tidy
from .layouts.paths import PATHS_OR_PAIRS, Path, add_paths, chain_like_pairs, split
from .table import Layout

_DECLARATION = re.compile(r"\s*@(?:relation|attribute)\s", re.IGNORECASE)
_HIERARCHICAL = re.compile(r"""\s*@attribute\s+(?:(['"]).*?\1|\S+)\s+hierarchical\b""", re.IGNORECASE)
# A quoted or bare value, or a comment. A quote closes a value only where one can end.
_VALUE = re.compile(r"""(['"])((?:\\.|[^\\])*?)\1(?=\s*(?:[,%}]|$)|\s+['"])|([^,%{}\s][^,%{}]*)|%.*""")
_ESCAPE = re.compile(r"""\\(['"%\\])""")


def is_arff(source: Source) -> bool:
    return any(map(_DECLARATION.match, source.lines))


def read_arff(hierarchy: Hierarchy, layout: Layout | None) -> None:
    entries = list(_entries(hierarchy.source))
    if not entries:
        raise hierarchy.source.error("the header has no `@ATTRIBUTE name hierarchical` line with labels on it")
    layout = layout or _layout(hierarchy, entries)
    if layout == "paths":
        add_paths(entries, "/", hierarchy)
    else:
        for parts, place in entries:
            if len(parts) > 2 or not all(parts):
                raise hierarchy.error(place, "a pair has two names; for paths, give --layout paths")
            child, *parents = parts if layout == "child-parent" else parts[::-1]
            hierarchy.mention(parts[0], place)
            hierarchy.add(child, place, parents)
    hierarchy.check(Record(place) for _, place in entries)


def _entries(source: Source) -> Iterator[Path]:
    declared_at = 0
    inside = False
    for number, line in enumerate(source.lines, 1):
        opening = _HIERARCHICAL.match(line)
        if opening and declared_at:
            raise source.error(f"line {declared_at} already declares a hierarchical attribute; keep one", number)
        if opening:
            declared_at, inside = number, True
        elif line.lstrip().lower().startswith("@data"):
            return
        elif line.lstrip().startswith("@"):
            inside = False
        if inside:
            for value in _VALUE.finditer(line, opening.end() if opening else 0):
                if text := tidy(_unescaped(value)):
                    yield Path(split(text, "/"), Place(number, value.start() + 1))


def _unescaped(value: re.Match[str]) -> str:
    quote, quoted, bare = value.groups("")
    return _ESCAPE.sub(r"\1", bare or re.sub(rf"(?<!\\){quote}{quote}", quote, quoted))


def _layout(hierarchy: Hierarchy, entries: list[Path]) -> Layout:
    """Clus keeps this in a separate settings file, but its trees list every ancestor and its DAGs have one top."""
    chained = chain_like_pairs(entries)
    if all(len(parts) == 2 for parts, _ in entries):
        tops = {parts[0] for parts, _ in entries} - {parts[1] for parts, _ in entries}
        if "root" in tops or (chained and len(tops) == 1):
            return "parent-child"
    elif not chained:
        return "paths"
    raise hierarchy.error(entries[0].place, f"{PATHS_OR_PAIRS}; give --layout paths, parent-child or child-parent")
