"""Codes such as 1.2.3 or A01B, each of which starts with its parent's."""

import re
from collections.abc import Iterable, Iterator
from functools import partial

from ....runtime.stored.format_rules import format_name
from ....runtime.text import abridged
from ..graph import Hierarchy, Place
from ..reading import NEARLY_ALL, Choice, Reading, Support
from ..table import Table

_MARK = re.compile(r"[\W_]")
_PLAIN_CODE = re.compile(r"(?=.*\d)[\w.:-]+", re.ASCII)
_RANGE = re.compile(r"([^\W\d]*\d\w*)-([^\W\d]*\d\w*)")
_SERIAL = re.compile(r"\d{1,9}$")
# Text that is longer is no code, and each of its prefixes would be looked up.
_LONGEST_UNASKED = 100


def readings(table: Table, choice: Choice) -> Iterator[Reading]:
    given = table.position(choice.child)
    for column in table.searched if given is None else [given]:
        codes = table.values(column)
        is_asked = choice.layout == "codes" and column == (given or 0)
        if not is_asked and not _may_be_codes(table, column, given is not None):
            continue
        marks = _marks(codes, choice.separator)
        if parents := _parents(codes, marks):
            support = _support(codes, parents, marks)
            asked = Choice("codes", table.choice("codes", column).child, None, choice.separator)
            yield Reading(asked, support, partial(_add_codes, table, column, parents), table.first_line)
            if not choice.layout and marks and (doubt := _doubt(codes, parents)):
                build = partial(_add_codes, table, column, _parents(codes, None))
                remark = "{} lies below {}".format(*map(format_name, doubt))
                yield Reading(asked._replace(separator=""), support, build, table.first_line, remark)
            if is_asked and support:
                return


def _may_be_codes(table: Table, column: int, is_given: bool) -> bool:
    codes = table.values(column) - {table.cells(column)[0]}  # That may be a heading.
    if any(len(code) > _LONGEST_UNASKED or " " in code for code in codes):
        return False
    are_words = column > 0 and 2 * sum(map(_is_words, codes)) > len(codes)
    return is_given or (table.is_varied(column) and not are_words)


def _marks(codes: set[str], separator: str | None) -> re.Pattern[str] | None:
    """What a parent's code ends at, or None if it may end anywhere."""
    if separator is not None and any(separator in code for code in codes):
        return re.compile(re.escape(separator)) if separator else None
    has_marks = 2 * sum(bool(_MARK.search(code)) for code in codes) > len(codes) or _parents(codes, _MARK)
    return _MARK if has_marks else None


def _parents(codes: set[str], marks: re.Pattern[str] | None) -> dict[str, str]:
    parents = {}
    lengths = sorted({len(code) for code in codes}, reverse=True)
    for code in codes - _ranges(codes):
        # A code may end in its separator, as in `1.` and `1.1.`.
        ends: Iterable[int] = [end for mark in marks.finditer(code) for end in mark.span()][::-1] if marks else lengths
        if parent := next((code[:end] for end in ends if end < len(code) and code[:end] in codes), ""):
            parents[code] = parent
    return parents


def _ranges(codes: set[str]) -> set[str]:
    """Such as A00-A09, which starts with a code but lies above it."""
    halves = [found for code in codes if (found := _RANGE.fullmatch(code)) and len(found[1]) == len(found[2])]
    if 2 * len(halves) > len(codes):
        return set()
    return {each[0] for each in halves if each[1] < each[2] and (not each[2].isdigit() or each[1] not in codes)}


def _support(codes: set[str], parents: dict[str, str], marks: re.Pattern[str] | None) -> Support:
    if marks:
        marked = [code for code in codes if marks.search(code[:-1])]
        has_digits = 2 * sum(bool(_PLAIN_CODE.fullmatch(code)) for code in codes) > len(codes)
        is_clear = has_digits and len(parents) >= max(NEARLY_ALL * len(marked), len(codes) / 2, 2)
        return Support.CLEAR if is_clear else Support.POSSIBLE
    # 12 starts with 1, but so it does in any column that counts the rows.
    numbers = [int(number[0]) for code in codes if (number := _SERIAL.search(code))]
    is_count = len({_SERIAL.sub("", code) for code in codes}) <= 2 and max(numbers, default=0) <= 2 * len(codes)
    return Support.UNLIKELY if is_count or 2 * len(parents) < len(codes) else Support.POSSIBLE


def _add_codes(table: Table, column: int, parents: dict[str, str], hierarchy: Hierarchy) -> None:
    places: dict[str, Place] = {}
    for row in table.rows:
        places.setdefault(row.cell(column), Place(row.line))
    if "" in places:
        hierarchy.warn(places.pop(""), "this row has no code, and is ignored")
    first = next(iter(places))
    others_have_digits = all(any(map(str.isdigit, code)) for code in parents)
    if not table.header and others_have_digits and first not in parents.values() and _is_words(first):
        hierarchy.warn(places.pop(first), "this row is read as a header, since it holds no code")
    for code, place in places.items():
        hierarchy.add(code, place)
    for code, place in places.items():
        if code in parents:
            hierarchy.link(code, parents[code], place)
    table.describe(hierarchy, column)
    if ranges := sorted(_ranges(set(places))):
        hierarchy.warn(places[ranges[0]], f"a range of codes is linked to none of them: {abridged(ranges, 3)}")
    if doubt := _doubt(set(places), parents):
        code, start = map(format_name, doubt)
        message = f"{code} starts with {start}, but is read as no part of it; if it lies below, give --separator ''"
        hierarchy.warn(places[doubt[0]], message)


def _doubt(codes: set[str], parents: dict[str, str]) -> tuple[str, str] | None:
    """A code, and one that it starts with but is not linked to. 1.10 is no such code if it comes after 1.9."""
    starts = _parents(codes, None).items()
    return min(
        (link for link in starts if link[1] != parents.get(link[0]) and _before(link[0]) not in codes), default=None
    )


def _is_words(text: str) -> bool:
    return len(text) > 3 and not any(map(str.isdigit, text))


def _before(code: str) -> str:
    return _SERIAL.sub(lambda number: str(int(number[0]) - 1) if number[0][0] != "0" else "?", code)
