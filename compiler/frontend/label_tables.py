"""Finds the names in a label file: in a list, in a header above scores, or in a table's column of names."""

import re
from collections.abc import Sequence
from statistics import median_low

from ..support.delimited_text import Row, content, read_rows, readings
from .source import Source

# A name with its line and column.
Placed = tuple[str, int, int]

_DELIMITERS = ",;\t"
_MOST_TITLES = 20
_TIGHT_DELIMITER = re.compile(r"[,;][^\s]")
_NUMBER = re.compile(r"[+-]?[0-9.]*[0-9](?:[eE][+-]?[0-9]+)?%?|(?i:nan?|null)")
# The headings of a column of names, the surest first.
_NAME_HEADINGS = (
    "name",
    "(?:display|class|label|tag|category)name",
    "(?:class)?labels?|class(?:es)?|tags?|names",
    "category|title|.*name",
)
_INDEX_HEADING = "(?:class|label|category)?(?:id|idx|index)|label|class|"
_NUMBERED_LINES = (r"(?P<name>.*?\S)[\s,;]+(?P<index>[0-9]{1,9})", r"(?P<index>[0-9]{1,9})[\s,;]+(?P<name>\S.*)")


def names_in_lines(source: Source, lines: Sequence[str]) -> list[Placed]:
    """`lines` are those of the source, emptied where they name nothing."""
    filled = [number for number, line in enumerate(lines, 1) if line.strip()]
    tables = readings(lines, _DELIMITERS)
    # Decimal commas would mislead, so rows of numbers have no say in the delimiter.
    mark = max(
        tables, key=lambda mark: sum(len(row.cells) for row in tables[mark][:_MOST_TITLES] if not _is_numbers(row))
    )
    rows = tables[mark]
    if len(filled) == 1 and rows:
        return _header_names(source, rows[0])
    if names := _numbered([(lines[number - 1].strip(), number) for number in filled]):
        return names
    scores = next((at for at, row in enumerate(rows[:_MOST_TITLES]) if _is_numbers(row)), 0)
    if scores and all(_is_numbers(row) or len(row.cells) == 1 for row in rows[scores:]) and _is_numbers(rows[-1]):
        header = rows[scores - 1]
        if len(set(header.cells)) < len(header.cells) and any(len(row.cells) > 1 for row in rows[: scores - 1]):
            raise source.error("this row or one above it could be the header; keep only the row of names", header.line)
        # A column of ids shows that the header holds more than labels.
        ids = {row.cells[0] for row in rows[scores:] if row.cells[0].isdecimal()}
        has_ids = 0 in _headed(header, ".*id|idx|index") and len(ids) == len(rows) - scores and ids - {"0", "1"}
        if len(header.cells) > 1 and not has_ids:
            return _header_names(source, header)
    for at, row in enumerate(rows[:-1][:_MOST_TITLES]):
        # In a list, `name` may well be the first label.
        is_table = len(row.cells) > 1 or (at == 0 and re.search(r"\.[ct]sv(\.\w+)?$", source.name.lower()))
        if is_table and len(row.cells) >= median_low(len(each.cells) for each in rows[at:]) >= min(2, len(row.cells)):
            for heading in _NAME_HEADINGS:
                if columns := [each for each in _headed(row, heading) if not _is_numbers_below(rows[at + 1 :], each)]:
                    body = [each for each in read_rows(lines, mark, source.name) if each.line > row.line]
                    return _column(source, row, columns, [each for each in body if any(each.cells)])
    return _one_a_line(source, lines, {row.line for rows in tables.values() for row in rows if len(row.cells) > 1})


def _is_numbers(row: Row) -> bool:
    cells = re.findall(r'[^\s,;"]+', "\t".join(row.cells))
    return len(cells) > 1 and all(map(_NUMBER.fullmatch, cells))


def _is_numbers_below(rows: Sequence[Row], column: int) -> bool:
    return all(_NUMBER.fullmatch(row.cell(column) or "0") for row in rows)


def _headed(header: Row, heading: str) -> list[int]:
    return [at for at, cell in enumerate(header.cells) if re.fullmatch(heading, re.sub(r"[\s_.-]", "", cell.lower()))]


def _header_names(source: Source, header: Row) -> list[Placed]:
    text = source.lines[header.line - 1]
    return [(name, header.line, max(text.find(name), 0) + 1) for name in map(str.strip, header.cells)]


def _in_order(names: list[Placed], indices: Sequence[str]) -> list[Placed]:
    """The names by their indices. There are none unless those count the names, from 0 or from 1."""
    named = dict(zip(indices, names, strict=True))
    for first in (0, 1):
        if set(named) == set(order := list(map(str, range(first, first + len(names))))):
            return [named[index] for index in order]
    return []


def _numbered(lines: list[tuple[str, int]]) -> list[Placed]:
    """Lines such as `saw 1` or `1,saw`. In `grade 1` and `grade 2`, the numbers are part of the names."""
    for pattern in _NUMBERED_LINES:
        if not re.fullmatch(pattern, lines[0][0]):
            continue
        found = [(each, number) for text, number in lines if (each := re.fullmatch(pattern, text))]
        names = [(content(each["name"]), number, 1) for each, number in found]
        is_plain = not any(
            _TIGHT_DELIMITER.search(each["name"]) or "\t" in each["name"] for each, _ in found if each["name"][0] != '"'
        )
        is_named = 2 * len({name for name, _, _ in names if not _NUMBER.fullmatch(name)}) > len(lines)
        ordered = _in_order(names, [each["index"] for each, _ in found])
        if len(ordered) == len(lines) and is_plain and is_named:
            return ordered
    return []


def _column(source: Source, header: Row, columns: list[int], rows: list[Row]) -> list[Placed]:
    if len(columns) > 1:
        both = " and ".join(header.cells[column] for column in columns[:2])
        raise source.error(f"both {both} could hold the labels; change the right one's heading to `name`", header.line)
    rows = [row for row in rows if row.cells != header.cells]  # Files that were joined end to end repeat it.
    for row in rows:
        if len(row.cells) > len(header.cells):
            problem = f"this row has {len(row.cells)} cells, not {len(header.cells)}"
            raise source.error(f"{problem}; put a name that holds the delimiter in double quotes", row.line)
    names = [(row.cell(columns[0]).strip(), row.line, 1) for row in rows]
    by_index = (_in_order(names, [row.cell(at) for row in rows]) for at in reversed(_headed(header, _INDEX_HEADING)))
    return next(filter(None, by_index), names)


def _one_a_line(source: Source, lines: Sequence[str], wide: set[int]) -> list[Placed]:
    """`wide` are the lines that a delimiter splits."""
    rows = [row for row in read_rows(lines, "\t", source.name) if lines[row.line - 1].strip()]
    # A comma and a space may be part of a name, as in "tench, Tinca tinca".
    if columned := [line for line in wide if len(wide) == len(rows) or _TIGHT_DELIMITER.search(lines[line - 1])]:
        raise source.error(
            "this line has several columns, so the names could be a row or a column; give the column of names "
            "the heading `name`, keep one name a line (in double quotes if it holds a comma), or keep only the header",
            min(columned),
        )
    names = (" ".join(lines[row.line - 1].split()) if row.line in wide else row.cells[0].strip() for row in rows)
    return [(name, row.line, 1) for name, row in zip(names, rows, strict=True)]
