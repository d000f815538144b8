"""Entries such as `a/b/c` or `a > b > c`, each of which spells the way down to a label."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from ....diagnostics import raise_if_any
from ....limits import MAX_FILE_BYTES
from ..graph import Hierarchy, Layout, Place
from ..headings import PATH
from ..reading import PAIRS, WHOLE_LINE, Choice, Reading, Support
from ..table import ITEM_BREAK, Table

PATHS_OR_PAIRS = "these entries could be paths or pairs"

_USUAL = ("/", " > ")
# The others are taken unasked only if every ancestor is listed. A dot never is, since numbers have them too.
_SEPARATORS = (*_USUAL, " / ", ">", " >> ", " -> ", " → ", " » ", " | ", "|", "::", "\\", ".")
_LEADING_ID = re.compile(r"(\S+?)(\s+[-–:|=]\s+|[.:)]?\s+)(?=\S)")  # noqa: RUF001


class Entry(NamedTuple):
    parts: list[str]
    place: Place

    @classmethod
    def of(cls, text: str, place: Place, separator: str = "/") -> "Entry":
        inner = text.removeprefix(separator).removesuffix(separator.rstrip() or separator)
        return cls([part.strip() for part in inner.split(separator)], place)


class _Fit(NamedTuple):
    """How many entries have their parent listed, how many are or have an ancestor, and how many have a separator."""

    closed: int
    linked: int
    deep: int


def readings(table: Table, choice: Choice, is_split: bool = False) -> Iterator[Reading]:
    """`is_split`: the lines that this table takes whole look like rows of several cells."""
    given = 0 if choice.child == WHOLE_LINE else table.position(choice.child)
    stated = table.headed(PATH) if given is None else [given]
    for column in stated or table.searched:
        texts = [(row.cell(column), Place(row.line)) for row in table.rows if row.cell(column)]
        if any(ITEM_BREAK in text for text, _ in texts):  # A JSON list, of the parts.
            texts = [(text.replace(ITEM_BREAK, " > "), place) for text, place in texts if stated]
        separators = _separators("\n".join(text for text, _ in texts), choice)
        split = {mark: _entries(texts, mark) for mark in separators}
        fits = {mark: _fit(entries) for mark, entries in split.items()}
        best = max((fit[:2] for fit in fits.values()), default=None)
        tied = [mark for mark in fits if fits[mark][:2] == best]
        for mark in [mark for mark in tied if mark != " / " or "/" not in tied]:
            entries, fit = split[mark], fits[mark]
            asked = Choice("paths", table.choice("paths", column).child if table.width > 1 else WHOLE_LINE, None, mark)
            support = _support(fit, len(entries), mark, table.width == 1 and not is_split, bool(stated))
            if is_split and not fit.closed and not choice.layout and not stated:
                continue
            if table.width == 1 and not stated and fit.deep:
                is_chained = chain_like_pairs(entries)
                support = min(support, Support.POSSIBLE) if is_chained else support
                for layout in PAIRS if not is_split and (is_chained or choice.layout in PAIRS) else ():
                    build = partial(add_entries, entries=entries, layout=layout)
                    yield Reading(Choice(layout, separator=mark), Support(is_chained), build, table.first_line)
            yield Reading(asked, support, partial(add_paths, entries, mark), table.first_line)


def _separators(text: str, choice: Choice) -> list[str]:
    def is_always_inside(mark: str, longer: str) -> bool:
        return 0 < text.count(longer) * longer.count(mark) == text.count(mark)

    if given := choice.separator:
        return [f" {given} " if given != "/" and is_always_inside(given, f" {given} ") else given]
    present = [mark for mark in _SEPARATORS if mark in text]
    own = [
        mark
        for mark in present
        if mark == "/" or not any(is_always_inside(mark, other) for other in present if other != mark)
    ]
    return own or ["/"] * (choice.layout == "paths")


def _entries(texts: list[tuple[str, Place]], separator: str) -> list[Entry]:
    """Without leading ids, if each text has one of its own and the paths fit together better without."""
    entries = [Entry.of(text, place, separator) for text, place in texts]
    ids = [found for text, _ in texts if (found := _LEADING_ID.match(text))]
    if len({found[1] for found in ids}) < len(texts) or 2 * sum(found[1][-1].isdigit() for found in ids) <= len(ids):
        return entries
    bare = [Entry.of(text[found.end() :], place, separator) for found, (text, place) in zip(ids, texts, strict=True)]
    is_numbered = separator == " > " and all(found[1].isdigit() and found[2] == " - " for found in ids)
    return bare if is_numbered or _tops(bare) < _tops(entries) else entries


def _tops(entries: list[Entry]) -> int:
    return len({parts[0] for parts, _ in entries})


def _fit(entries: list[Entry]) -> _Fit:
    listed = {tuple(parts) for parts, _ in entries}
    deep = [path for path in listed if len(path) > 1]
    tops = {path[0] for path in deep}
    return _Fit(sum(path[:-1] in listed for path in deep), sum(path[0] in tops for path in listed), len(deep))


def _support(fit: _Fit, count: int, separator: str, is_alone: bool, is_stated: bool) -> Support:
    if not fit.deep:
        return Support.UNLIKELY
    if is_stated:
        return Support.STATED if is_alone else Support.CLEAR
    is_common = 2 * fit.linked >= count
    # One ancestor may be listed by chance, unless the file holds nothing else and the separator is a usual one.
    is_plain = is_alone and separator in _USUAL
    if fit.closed >= max(0.9 * fit.deep, 1 if is_plain else max(2, count / 3)) and separator != ".":
        return Support.SHOWN if not is_common else Support.STATED if is_plain else Support.CLEAR
    # Ids and addresses have slashes too, so a column among others needs more to show.
    if is_common and separator in _USUAL and (is_alone or 3 * fit.closed >= max(2 * fit.deep, 4)):
        return Support.SHOWN
    return Support.POSSIBLE if is_common or is_plain else Support.UNLIKELY


def chain_like_pairs(entries: Sequence[Entry]) -> bool:
    """Whether there are entries like `a/b` and `b/c`, and none that only a path would explain."""
    if any(len(parts) > 2 for parts, _ in entries):
        return False
    alone = {parts[0] for parts, _ in entries if len(parts) == 1}
    firsts = {parts[0] for parts, _ in entries} - alone
    return any(len(parts) == 2 and parts[1] in firsts for parts, _ in entries)


def add_entries(hierarchy: Hierarchy, entries: Sequence[Entry], layout: Layout) -> None:
    if layout == "paths":
        add_paths(entries, "/", hierarchy)
        return
    _refuse_empty_names(entries, hierarchy)
    raise_if_any(
        hierarchy.source.at(*place, "a pair has two names; for paths, give --layout paths")
        for parts, place in entries
        if len(parts) > 2
    )
    for parts, place in entries:
        for name in parts:
            hierarchy.add(name, place)
        if len(parts) == 2:
            child, parent = parts if layout == "child-parent" else parts[::-1]
            hierarchy.link(child, parent, place)


def add_paths(entries: Sequence[Entry], separator: str, hierarchy: Hierarchy) -> None:
    """A label is named by its whole path. Ancestors that are not listed are added."""
    _refuse_empty_names(entries, hierarchy)
    # Every prefix is a name, so one long path would otherwise take quadratic memory.
    room = MAX_FILE_BYTES
    names: dict[tuple[str, str], str] = {}
    for parts, place in entries:
        above = ""
        for part in parts:
            if (above, part) not in names:
                name = names[above, part] = f"{above}{separator}{part}" if above else part
                room -= len(name)
                if room < 0:
                    raise hierarchy.source.error(f"the names pass the limit of {MAX_FILE_BYTES >> 20} MiB", *place)
                if name in hierarchy.parents:
                    message = (
                        f"two different labels would both be called {name}; rename a part that holds `{separator}`"
                    )
                    raise hierarchy.source.error(message, *place)
                hierarchy.add(name, place)
                if above:
                    hierarchy.link(name, above, place)
            above = names[above, part]


def _refuse_empty_names(entries: Sequence[Entry], hierarchy: Hierarchy) -> None:
    at = hierarchy.source.at
    raise_if_any(at(*place, "this entry has an empty name") for parts, place in entries if not all(parts))
