"""Splits text into tables: finds the delimiter, and the header if there is one."""

import re
from collections import Counter
from dataclasses import replace
from itertools import islice, takewhile
from statistics import median_high

from ..frontend.source import Source
from ..support.delimited_text import content, is_comment, read_rows, readings
from .graph import Place, tidy
from .headings import ANY, CHILD, ID, LABEL, LIKE_PARENT, PARENT, PATH, is_heading, plain
from .table import NUMBER, Choice, Row, Table

_SAMPLE_LINES = 1000
_HEADER_REACH = 20
_MARKDOWN_RULE = re.compile(r":?-{3,}:?")


def delimiters(source: Source, choice: Choice) -> list[str]:
    """Those that split the most rows, equally well. There are none unless the text is a table."""
    lines = [f"{line}\n" for line in islice(filter(str.strip, source.lines), _SAMPLE_LINES) if not is_comment(line)]
    tables = {mark: [row.cells for row in rows] for mark, rows in readings(lines, "\t;,|").items()}
    tables[" "] = [line.split() for line in lines]
    fits = {}
    for mark, rows in tables.items():
        widths = [len(cells) for cells in rows if len(cells) > 1]
        filled = sum(sum(map(bool, cells)) > 1 for cells in rows)
        is_even = len(set(widths)) == 1
        # In prose, a comma or a semicolon has a space after it.
        is_tight = 4 * sum(bool(re.search(rf"{re.escape(mark)}\S", line)) for line in lines) > len(widths)
        # The names that start one row and stand later in another.
        chained = len({cells[0] for cells in rows}.intersection(cell for cells in rows for cell in cells[1:] if cell))
        is_common = chained > 0 or 2 * len(widths) >= len(rows)
        if mark == "\t" and 4 * filled > len(rows) and is_common:
            return [mark]
        if mark == " ":
            is_table = chained > 0 and widths == [2] * len(rows)
        else:
            is_table = (
                filled > 0 and is_common and (is_tight or (is_even and (chained > 0 or len(widths) == len(rows))))
            )
        if is_table:
            # Rows that list children differ in length, so a rarer delimiter may be the true one.
            links = chained if choice.layout == "children" else 0
            fits[mark] = links, len(widths), mark != " ", is_tight, mark != "|", is_even
    return [mark for mark in fits if fits[mark] == max(fits.values())]


def whole_lines(source: Source, choice: Choice, has_cells: bool) -> list[Table]:
    """Each line as one cell, less the empty cells and the quotes that a spreadsheet puts around it."""
    texts = ((number, tidy(content(line.strip(",;\t ")))) for number, line in enumerate(source.lines, 1))
    rows = [Row(Place(number), [text]) for number, text in texts if text and not is_comment(source.lines[number - 1])]
    # A header over several cells names no label either.
    is_headed = has_cells and rows and all(is_heading(cell, ANY) for cell in re.split("[,; ]", rows[0].cells[0]))
    return [replace(table, has_cells=has_cells) for table in _with_header(rows[bool(is_headed) :], [], "", choice)]


def split_lines(source: Source, delimiter: str, choice: Choice, is_table: bool) -> list[Table]:
    """Leaves out empty rows, empty cells at the end of a row, and empty columns on the left."""
    mark = delimiter if len(delimiter) == 1 else "\x1f"  # The csv module takes one character.
    lines = [line.replace("\xa0", " ").replace(delimiter, mark) + "\n" for line in source.lines]
    rows: list[Row] = []
    comments: list[Row] = []
    if not is_table:  # Then a double quote is part of a name.
        lines = [line.replace('"', "\0") for line in lines]
    for row in read_rows(lines, mark, source.name):
        cells = [tidy(cell.replace("\0", '"')) for cell in row.cells if cell or mark != " "]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not (mark == "|" and _MARKDOWN_RULE.fullmatch(cells[-1])):
            (comments if row.is_comment else rows).append(Row(Place(row.line), cells))
    if margin := min((next(at for at, cell in enumerate(row.cells) if cell) for row in rows), default=0):
        rows = [Row(place, cells[margin:]) for place, cells in rows]
    return _with_header(rows, comments, delimiter, choice)


def _with_header(rows: list[Row], comments: list[Row], delimiter: str, choice: Choice) -> list[Table]:
    """One table, or two if the first row may as well be data as a header. Titles above a header are left out."""

    def below(header: Row, remark: str = "") -> Table:
        # Files that were joined end to end repeat their header.
        body = [row for row in rows if row.place > header.place and row.cells != header.cells]
        return Table(body, header, delimiter, remark)

    def is_unlinked(row: Row) -> bool:
        return all(uses[cell] == 1 for cell in row.cells if cell and not NUMBER.fullmatch(cell))

    uses = Counter(cell for cells in {tuple(row.cells) for row in rows} for cell in set(cells))
    named = {plain(column) for column in (choice.child, choice.parent) if column and not column.isdecimal()}
    top = sorted(comments[:_HEADER_REACH] + rows[:_HEADER_REACH])[:_HEADER_REACH]
    for row in top:
        heads = Table([], row).headed
        is_link = heads(PARENT) and (heads(CHILD) or heads(LABEL))
        is_path = heads(PATH) and row in rows[: _HEADER_REACH if delimiter.strip() else 1]
        # A label may well be called "path", and would start the paths below it.
        is_label = not is_link and any(each.cells[0].startswith(f"{row.cells[0]}/") for each in top)
        if named <= set(map(plain, row.cells)) if named else (is_link or is_path) and not is_label:
            return [below(row)]
        if row not in comments and sum(map(bool, row.cells)) > 1 and not is_unlinked(row) and not named:
            break

    # Any other header is the first full row. Its words occur nowhere else.
    full = median_high([sum(map(bool, row.cells)) for row in rows[:_SAMPLE_LINES]] or [0])
    for row in takewhile(is_unlinked, rows[:_HEADER_REACH] if full > 1 else []):
        if sum(map(bool, row.cells)) < full:
            continue
        if any(map(NUMBER.fullmatch, row.cells)):
            break
        table = below(row)
        is_above_numbers = any(table.is_numeric(at) and re.fullmatch(r"\D+", row.cell(at)) for at in table.searched)
        is_above_codes = any(all(re.search(r"\d", cell) for cell in table.cells(at)) for at in table.headed(ID))
        is_above_paths = any(
            all(" > " in cell and row.cell(at) not in cell for cell in table.cells(at)) for at in table.headed(ANY)
        )
        is_known = 2 * len(table.headed(ANY)) > full or (delimiter != " " and table.headed(LIKE_PARENT))
        if is_known or ((is_above_numbers or is_above_codes or is_above_paths) and len(table.rows) > 1):
            return [table]
        if table.rows and not choice.has_columns and not any(map(is_unlinked, table.rows[:_SAMPLE_LINES])):
            line = f"line {row.place.line} is"
            return [below(row, f"{line} a header"), Table(rows, delimiter=delimiter, remark=f"{line} data")]
        break
    return [Table(rows, delimiter=delimiter)] if rows else []
