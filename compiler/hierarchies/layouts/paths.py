"""Entries such as `a/b/c` or `a > b > c`, each of which spells the way down to a label."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from ...support.diagnostics import raise_if_any
from ...support.limits import MAX_FILE_BYTES
from ..graph import Hierarchy, Layout, Place
from ..headings import ANY, PATH, hints_at
from ..reading import ENOUGH_LINKS, NEARLY_ALL, PAIRS, WHOLE_LINE, Choice, Reading, Support
from ..table import ITEM_BREAK, Table

PATHS_OR_PAIRS = "these entries could be paths or pairs"

_USUAL = ("/", " > ")
# The others are taken unasked only if every ancestor is listed. A dot never is, since numbers have them too.
_SEPARATORS = (*_USUAL, " / ", ">", " >> ", " -> ", " → ", " » ", " | ", "|", "::", "---", "\\", ".")
_LEADING_ID = re.compile(r"(\S+?)(\s+[-–:|=]\s+|[.:)]?\s+|(?<=\d)[,;])(?=\S)")  # noqa: RUF001
_TRAILING_ID = re.compile(r"[ ,;](\d+|\(\d+\))$")


class Entry(NamedTuple):
    parts: list[str]
    place: Place

    @classmethod
    def of(cls, text: str, place: Place, separator: str = "/") -> "Entry":
        inner = text.removeprefix(separator).removesuffix(separator.rstrip() or separator)
        return cls([part.strip() for part in inner.split(separator)], place)


class _Fit(NamedTuple):
    # Counts of distinct paths: all, those with a separator, those whose parent is listed, those that get a link.
    listed: int
    deep: int
    closed: int
    linked: int
    rows: int

    @property
    def is_common(self) -> bool:
        return 2 * self.linked >= self.rows


def readings(table: Table, choice: Choice, is_split: bool = False) -> Iterator[Reading]:
    """`is_split`: the lines that this table takes whole look like rows of several cells."""
    given = 0 if choice.child == WHOLE_LINE else table.position(choice.child)
    stated = table.headed(PATH) if given is None else [given]
    for column in stated or [at for at in table.searched if table.width == 1 or len(table.values(at)) > 1]:
        texts = [(row.cell(column), Place(row.line)) for row in table.rows if row.cell(column)]
        # A JSON list may hold the parts of a path, or anything else.
        is_list = any(ITEM_BREAK in text for text, _ in texts)
        if is_list:
            texts = [(text.replace(ITEM_BREAK, " > "), place) for text, place in texts]
        is_alone = table.width == 1 and not is_split
        for mark, entries, fit in _best_splits(texts, choice, is_alone):
            support = _support(fit, mark, is_alone)
            if stated and fit.deep:
                support = Support.STATED if is_alone else Support.CLEAR
            elif is_split and 2 * fit.closed < fit.deep and not choice.layout:
                support = min(support, Support(mark == " > "))
            elif is_list:
                support = min(support, Support.POSSIBLE)
            elif table.width == 1 and fit.deep:
                is_chained = chain_like_pairs(entries)
                support = min(support, Support.POSSIBLE) if is_chained else support
                is_asked = choice.layout in PAIRS and mark in ("/", choice.separator)
                are_pairs = Support(all(len(parts) <= 2 for parts, _ in entries))
                for layout in PAIRS if is_alone and (is_chained or is_asked) else ():
                    build = partial(add_entries, entries=entries, layout=layout)
                    yield Reading(Choice(layout, separator=mark), are_pairs, build, table.first_line)
            asked = Choice("paths", table.choice("paths", column).child if table.width > 1 else WHOLE_LINE, None, mark)
            yield Reading(asked, support, partial(add_paths, entries, mark), table.first_line)


def _best_splits(texts: list[tuple[str, Place]], choice: Choice, is_alone: bool) -> list[tuple[str, list[Entry], _Fit]]:
    """The separator that fits best, and any that fits as well."""
    ranked = defaultdict(list)
    for mark in _separators("\n".join(text for text, _ in texts), choice):
        entries = _entries(texts, mark)
        fit = _fit(entries)
        support = _support(fit, mark, is_alone)
        is_shown = support >= Support.SHOWN
        rank = is_shown, fit.closed * is_shown, mark in _USUAL and fit.is_common, fit.closed, fit.linked, mark != " / "
        ranked[rank].append((mark, entries, fit))
    return ranked[max(ranked)] if ranked else []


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
    return own or (["/"] if choice.layout == "paths" else [])


def _entries(texts: list[tuple[str, Place]], separator: str) -> list[Entry]:
    """Without ids, if each text has one of its own and the paths fit together better without."""
    entries = [Entry.of(text, place, separator) for text, place in texts]
    # A header such as `id,category` hides among whole lines.
    body = texts[1:] if texts and hints_at(ANY, texts[0][0]) and not _LEADING_ID.match(texts[0][0]) else texts
    ids = _own_ids(_LEADING_ID.match, body)
    if 2 * sum(found[1][-1].isdigit() for found in ids) > len(ids):
        bare = [
            Entry.of(found.string[found.end() :], place, separator) for found, (_, place) in zip(ids, body, strict=True)
        ]
        is_numbered = separator == " > " and all(found[1].isdigit() and found[2] == " - " for found in ids)
        if is_numbered or _tops(bare) < _tops(entries):
            return bare
    if len(texts) >= ENOUGH_LINKS and (ids := _own_ids(_TRAILING_ID.search, texts)):
        bare = [
            Entry.of(found.string[: found.start()], place, separator)
            for found, (_, place) in zip(ids, texts, strict=True)
        ]
        with_ids, without = _fit(entries), _fit(bare)
        counts_rows = all(found[1] == str(row) for row, found in enumerate(ids))
        if without.listed == with_ids.listed and without.closed + counts_rows > with_ids.closed:
            return bare
    return entries


def _own_ids(find: Callable[[str], re.Match[str] | None], texts: list[tuple[str, Place]]) -> list[re.Match[str]]:
    ids = list(filter(None, takewhile(bool, (find(text) for text, _ in texts))))
    return ids if len({found[1] for found in ids}) == len(texts) else []


def _tops(entries: list[Entry]) -> int:
    return len({parts[0] for parts, _ in entries})


def _fit(entries: list[Entry]) -> _Fit:
    listed = {tuple(parts) for parts, _ in entries}
    deep = [path for path in listed if len(path) > 1]
    tops = {path[0] for path in deep}
    closed, linked = sum(path[:-1] in listed for path in deep), sum(path[0] in tops for path in listed)
    return _Fit(len(listed), len(deep), closed, linked, len(entries))


def _support(fit: _Fit, separator: str, is_alone: bool) -> Support:
    if not fit.deep:
        return Support.UNLIKELY
    is_plain = is_alone and separator in _USUAL
    # One ancestor may be listed by chance, unless the file holds nothing else and the separator is a usual one.
    if fit.closed >= max(NEARLY_ALL * fit.deep, 1 if is_plain else max(2, fit.rows / 3)) and separator != ".":
        return Support.SHOWN if not fit.is_common else Support.STATED if is_plain else Support.CLEAR
    # Ids and addresses have slashes too, so a column among others needs more to show.
    is_mostly_closed = fit.closed >= max(2, 2 / 3 * fit.deep)
    is_all_angles = separator == " > " and fit.deep >= max(ENOUGH_LINKS, NEARLY_ALL * fit.listed)
    if fit.is_common and separator in _USUAL and (is_alone or is_mostly_closed or is_all_angles):
        return Support.SHOWN
    return Support(fit.is_common or is_plain)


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
