"""Codes such as 1.2.3 or A01B, each of which starts with its parent's."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

from ....runtime.stored.format_rules import format_name
from ..graph import Hierarchy
from ..table import ITEM_BREAK, NEARLY_ALL, Choice, Reading, Table

_MARK = re.compile(r"[\W_]")
_PLAIN_CODE = re.compile(r"(?=.*\d)[\w.:-]+", re.ASCII)
_RANGE = re.compile(r"([^\W\d]*\d\w*) ?[-–] ?([^\W\d]*\d\w*)")  # noqa: RUF001
# Digits, and perhaps CPV's check digit.
_PADDED = re.compile(r"(\d{4,})(-\d)?")
_SERIAL = re.compile(r"(\d{1,9})$")


def readings(table: Table, choice: Choice) -> Iterator[Reading]:
    given = table.position(choice.child)
    columns = sorted(table.searched, key=lambda column: column not in table.headed(re.compile(".*code")))
    for column in columns if given is None else [given]:
        codes = table.values(column)
        is_plain = 2 * sum(bool(_PLAIN_CODE.fullmatch(code)) for code in codes) > len(codes)
        # 12 starts with 1, but so it does in any column that counts the rows.
        serials = [_SERIAL.split(code)[:2] for code in codes if _SERIAL.search(code)]
        is_count = len({stem for stem, _ in serials}) == 1 and max(int(at) for _, at in serials) <= 2 * len(codes)
        is_count &= len(serials) >= len(codes) - 1 and not any(map(_MARK.search, codes))
        is_list = any(ITEM_BREAK in cell for cell in table.cells(column))
        is_cut = table.delimiter == " " and not table.is_key(column)  # As in `A01B 1/00`.
        is_code = is_plain and 2 * len(codes) >= len(table.rows)
        if given is None and (is_count or is_list or is_cut or not (is_code or (choice.layout and column == 0))):
            continue
        ranges = _ranges(codes)
        stems = _unpadded(codes) or {code: code for code in codes - ranges.keys()}
        marks = _marks(set(stems.values()), choice.separator)
        parents, by_start = _parents(stems, ranges, marks), _parents(stems, ranges, None)
        # 01.11 may lie below 01.1, but 1.10 does not if it comes after 1.9, or has 1.10.1 below it.
        doubts = sorted(
            link for link in by_start.items() if link[1] != parents.get(link[0]) and _before(link[0]) not in codes
        )
        doubts = doubts if set(parents.values()).isdisjoint(dict(doubts)) else []
        marked = sum(bool(marks and marks.search(code[:-1])) for code in stems)
        is_certain = bool(marks) and is_plain and len(parents) >= max(NEARLY_ALL * marked, len(codes) / 2, 2)
        if parents and (choice.layout or 2 * len(parents) >= len(codes)):
            asked = Choice("codes", table.option(column), None, choice.separator)
            if doubts and choice.separator is None and (mark := _MARK.search(doubts[0][0])):
                doubt = "{} starts with {}".format(*map(format_name, doubts[0]))
                yield Reading(
                    asked._replace(separator=""), partial(_add_codes, table, column, by_start), is_certain, doubt
                )
                asked = asked._replace(separator=mark[0])
            yield Reading(asked, partial(_add_codes, table, column, parents), is_certain)
            if choice.layout or is_certain:
                return


def _ranges(codes: set[str]) -> dict[str, tuple[str, str]]:
    """Such as A00-A09 or 31-33. Beside a code such as 01-01, a dash between digits is a separator instead."""
    halves = {code: (found[1], found[2]) for code in codes if (found := _RANGE.fullmatch(code))}
    ranges = {code: (low, high) for code, (low, high) in halves.items() if len(low) == len(high) and low <= high}
    plain = codes - halves.keys()
    is_separator = sum(low < high for low, high in ranges.values()) < NEARLY_ALL * len(halves)
    is_separator |= all(low in plain and high not in plain and high.isdigit() for low, high in ranges.values())
    return {code: ends for code, ends in ranges.items() if not (is_separator and ends[1].isdigit())}


def _unpadded(codes: set[str]) -> dict[str, str]:
    """Codes of one length without their final zeros. A level has one digit in CPV, and two in UNSPSC."""
    found = list(filter(None, map(_PADDED.fullmatch, codes)))
    if len(found) < len(codes) or len(set(map(len, codes))) != 1 or len({each[1] for each in found}) < len(codes):
        return {}
    single = {each[0]: each[1][:2] + each[1][2:].rstrip("0") for each in found}
    paired = {code: stem + ("0" if len(stem) % 2 else "") for code, stem in single.items()}
    # With one digit to a level, 0 only pads. With two, most codes end on an even digit.
    has_inner_zeros = sum("0" in stem[2:] for stem in single.values()) > len(codes) / 50
    is_often_odd = 4 * sum(len(stem) % 2 for stem in single.values()) > len(codes)
    if found[0][2] or (is_often_odd and not has_inner_zeros):
        return single
    stems = set(paired.values())
    is_complete = sum(len(stem) == 2 or stem[:-2] in stems for stem in stems) >= NEARLY_ALL * len(stems)
    is_clear = (has_inner_zeros and is_complete) or _parents(single, {}, None) == _parents(paired, {}, None)
    return paired if is_clear else {}


def _marks(codes: set[str], separator: str | None) -> re.Pattern[str] | None:
    """What a parent's code ends at, or None if it may end anywhere."""
    if separator is not None and any(separator in code for code in codes):
        return re.compile(re.escape(separator)) if separator else None
    is_common = 2 * sum(bool(_MARK.search(code)) for code in codes) > len(codes)
    return _MARK if is_common or _parents({code: code for code in codes}, {}, _MARK) else None


def _parents(
    stems: dict[str, str], ranges: dict[str, tuple[str, str]], marks: re.Pattern[str] | None
) -> dict[str, str]:
    """The longest code that each starts with, or the narrowest range that holds it."""
    codes = {stem: code for code, stem in stems.items()}
    lengths = sorted(set(map(len, codes)), reverse=True)
    narrowest = sorted(sorted(ranges.items(), key=lambda each: each[1][1]), key=lambda each: each[1][0], reverse=True)
    holders: dict[str, list[tuple[str, tuple[str, str]]]] = defaultdict(list)
    for code, (low, high) in narrowest:
        for initial in range(ord(low[0]), ord(high[0]) + 1):
            holders[chr(initial)].append((code, (low, high)))
    parents = {}
    for code, (first, last) in ({code: (stem, stem) for code, stem in stems.items()} | ranges).items():
        # A code may end in its separator, as in `1.` and `1.1.`.
        ends: Iterable[int] = [end for mark in marks.finditer(first) for end in mark.span()][::-1] if marks else lengths
        start = next(
            (first[:end] for end in ends if end < len(first) and first[:end] in codes and last.startswith(first[:end])),
            "",
        )
        around = (
            other
            for other, (low, high) in holders[first[0]]
            if other != code and len(start) < len(low) <= len(first) and low <= first and last[: len(high)] <= high
        )
        if parent := next(around, codes.get(start)):
            parents[code] = parent
    return parents


def _add_codes(table: Table, column: int, parents: dict[str, str], hierarchy: Hierarchy) -> None:
    names, rows = table.names_for(column), table.rows
    first = rows[0].cell(column)
    if not table.header.cells and re.fullmatch(r"\D{4,}", first) and first not in parents.values():
        hierarchy.warn(rows[0].place, "this row is read as a header, since it holds no code")
        hierarchy.read[rows[0].place], rows = [], rows[1:]
    for row in rows:
        hierarchy.add(row.cell(column), row.place, description=row.cell(names))
    for row in rows:
        hierarchy.add(row.cell(column), row.place, [parents.get(row.cell(column), "")])


def _before(code: str) -> str:
    return _SERIAL.sub(lambda number: str(int(number[0]) - 1) if number[0][0] != "0" else "?", code)
