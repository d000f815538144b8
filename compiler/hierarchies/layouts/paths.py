"""Entries such as `a/b/c` or `a > b > c`, each of which spells the way down to a label."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from ...support.limits import MAX_FILE_BYTES
from ..graph import Hierarchy, Place
from ..headings import PATH
from ..table import ENOUGH_LINKS, ITEM_BREAK, NEARLY_ALL, WHOLE_LINE, Choice, Reading, Table

PATHS_OR_PAIRS = "these entries could be paths or pairs"

_USUAL = ("/", " > ")
# The others are taken unasked only if the ancestors are listed. A dot never is, since numbers have them too.
_SEPARATORS = (*_USUAL, " / ", " >> ", " -> ", ">", " → ", " » ", " | ", "|", "::", "---", "\\", ".")
_LEADING_ID = re.compile(r"(?P<id>\S+?)(?:\s+[-–:|=]\s+|[.:)]?\s+|(?<=\d)[,;])(?P<path>\S.*)")  # noqa: RUF001
_TRAILING_ID = re.compile(r"(?P<path>.*)[ ,;](?P<id>\d+|\(\d+\))")


class Path(NamedTuple):
    parts: list[str]
    place: Place


def split(text: str, separator: str) -> list[str]:
    inner = text.removeprefix(separator).removesuffix(separator.rstrip() or separator)
    return [part.strip() for part in inner.split(separator)]


def readings(table: Table, choice: Choice) -> Iterator[Reading]:
    given = table.position(choice.child)
    stated = table.headed(PATH) if given is None else [given]
    is_alone = table.width == 1 and not table.has_cells
    for column in stated or table.searched:
        # A JSON list may hold the parts of a path, or anything else.
        is_list = any(ITEM_BREAK in cell for cell in table.cells(column))
        texts = [cell.replace(ITEM_BREAK, " > ") for cell in table.cells(column)]
        found = []
        for mark in [" > "] if is_list else _separators("\n".join(texts), choice):
            parts = _without_ids(texts, mark)
            paths = [Path(each, row.place) for each, row in zip(parts, table.rows, strict=True) if any(each)]
            listed = {tuple(path.parts) for path in paths}
            deep = [path for path in listed if len(path) > 1]
            tops, closed = {path[0] for path in deep}, sum(path[:-1] in listed for path in deep)
            is_common = 2 * sum(path[0] in tops for path in listed) >= len(listed)
            is_plain = is_alone and mark in _USUAL and not chain_like_pairs(paths)
            # One ancestor may be listed by chance, unless the file holds nothing else and the separator is a usual one.
            is_closed = closed >= max(NEARLY_ALL * len(deep), 1 if is_plain else max(2, len(texts) / 3)) and mark != "."
            # Ids and addresses have slashes too, so a column among others needs more to show.
            is_angled = mark == " > " and table.width > 1 and len(deep) >= max(ENOUGH_LINKS, NEARLY_ALL * len(listed))
            is_usual = bool(deep) and mark in _USUAL and (is_common or bool(stated))
            is_certain = is_closed or (is_usual and (is_plain or is_angled or bool(stated)))
            if is_certain or (deep and (is_common or any(choice))):
                asked = Choice("paths", table.option(column) if table.width > 1 else WHOLE_LINE, None, mark)
                reading = Reading(asked, partial(add_paths, paths, mark), is_certain and (bool(stated) or not is_list))
                found.append(((closed if is_closed else 0, is_usual), reading))
        best = [reading for rank, reading in found if rank == max(rank for rank, _ in found)]
        yield from best if all(reading.choice.separator in _USUAL for reading in best) else best[:1]


def _separators(text: str, choice: Choice) -> list[str]:
    if given := choice.separator:
        return [f" {given} " if given != "/" and 0 < text.count(given) == text.count(f" {given} ") else given]
    return [mark for mark in _SEPARATORS if mark in text]


def _without_ids(texts: list[str], separator: str) -> list[list[str]]:
    """Splits the texts. Ids are dropped if each text has one of its own, and the paths fit together better without."""
    paths = [split(text, separator) for text in texts]
    for pattern in (_LEADING_ID, _TRAILING_ID) if len(texts) >= ENOUGH_LINKS else (_LEADING_ID,):
        found = list(filter(None, map(pattern.fullmatch, texts)))
        ids = [each["id"] for each in found]
        if len(set(ids)) == len(texts) and 2 * sum(each.rstrip(")")[-1:].isdigit() for each in ids) > len(ids):
            bare = [split(each["path"], separator) for each in found]
            is_numbered = separator == " > " and all(re.match(r"\d+ - ", text) for text in texts)
            counts_rows = ids == list(map(str, range(len(ids))))
            if (is_numbered or counts_rows or _size(bare) < _size(paths)) and len(set(map(tuple, bare))) > len(ids) / 2:
                return bare
    return paths


def _size(paths: list[list[str]]) -> tuple[int, int]:
    """The number of top labels, and of paths whose parent is not listed."""
    listed = set(map(tuple, paths))
    return len({path[0] for path in listed}), sum(len(path) > 1 and path[:-1] not in listed for path in listed)


def chain_like_pairs(paths: Sequence[Path]) -> bool:
    """Whether there are entries like `a/b` and `b/c`, and none that only a path would explain."""
    firsts = {parts[0] for parts, _ in paths} - {parts[0] for parts, _ in paths if len(parts) == 1}
    return all(len(parts) <= 2 for parts, _ in paths) and not firsts.isdisjoint(parts[-1] for parts, _ in paths)


def add_paths(paths: Sequence[Path], separator: str, hierarchy: Hierarchy) -> None:
    """A label is named by its whole path. Ancestors that are not listed are added."""
    if any(separator in part for parts, _ in paths for part in parts):
        distinct = {tuple(parts[:depth]) for parts, _ in paths for depth in range(1, len(parts) + 1)}
        separator = separator if len(set(map(separator.join, distinct))) == len(distinct) else " > "
    room = MAX_FILE_BYTES  # Every prefix is a name, so one long path would otherwise take quadratic memory.
    for parts, place in paths:
        if not all(parts):
            raise hierarchy.error(place, "this entry has an empty name")
        above = ""
        for part in parts:
            name = f"{above}{separator}{part}" if above else part
            if name not in hierarchy.parents and (room := room - len(name)) < 0:
                raise hierarchy.error(place, f"the names pass the limit of {MAX_FILE_BYTES >> 20} MiB")
            if name in hierarchy.parents and "".join(hierarchy.parents[name]) != above:
                raise hierarchy.error(
                    place, f"two labels would be called {name}; rename a part that holds `{separator}`"
                )
            hierarchy.add(name, place, [above])
            above = name
        hierarchy.aliases[separator + above] = above
