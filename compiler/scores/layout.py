"""Keeps the reading of a table's first lines in which the labels and their numbers are found."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ...runtime.stored.format_rules import format_label
from ...runtime.stored.manifest import Manifest
from ...runtime.text import counted
from ..driver.column_names import BadHeader, Found, HeadingMatcher
from ..driver.score_values import WORDS, number_in
from ..support.delimited_text import Row, readings
from ..support.diagnostics import CompileError, Diagnostic

_CellReader = Callable[[str], float | None]


@dataclass(frozen=True)
class Layout:
    delimiter: str
    columns: list[int]  # The position of each label's cell.
    width: int
    header: Row | None
    first_line: int  # No line before this one holds scores.


def find_layout(sample: Sequence[str], name: str, manifest: Manifest, value_in: _CellReader) -> Layout:
    count, matcher, tables = manifest.labels.count, HeadingMatcher(manifest), readings(sample)
    candidates: list[tuple[str, Row, Found, list[Row]]] = []
    scores_from = len(sample) + 1
    for delimiter, rows in tables.items():
        for below, row in enumerate(rows, 1):
            if row.line >= scores_from:
                break
            if len(found := matcher.match(row.cells)) == count:
                with _at(name, row):
                    _check_numbered(row, rows[below:], manifest)
                    return Layout(delimiter, matcher.columns(row.cells, found), len(row.cells), row, row.line + 1)
            if _is_numbers(row) and len(_filled(row)) >= count:
                scores_from = row.line
            elif not _has_fractions(row):
                candidates.append((delimiter, row, found, rows[below:]))

    candidates = [each for each in candidates if each[1].line < scores_from]
    for delimiter, row, _, rest in candidates:
        # A title may mention the labels too, but has no numbers beneath them.
        beneath = (cell for each in rest if len(each.cells) >= count for cell in each.cells[: len(row.cells)])
        if not rest or any(number_in(cell) is not None or cell.lower() in WORDS for cell in beneath):
            with _at(name, row):
                if len(found := matcher.match_affixed(row.cells)) == count:
                    return Layout(delimiter, matcher.columns(row.cells, found), len(row.cells), row, row.line + 1)
    for row in (row for rows in tables.values() for row in rows if row.line < scores_from and not row.is_comment):
        if number_in(row.cell(1)) is None and number_in(row.cell(2)) is not None and matcher.match(row.cells[1:2]):
            raise _error(name, row, "no header names the labels; for rows of id, label and score, add --long")
    if partial := [each for each in candidates if each[2]]:
        _, row, found, _ = max(partial, key=lambda each: len(each[2]))
        raise _error(name, row, matcher.missing(row.cells, found))
    return _headerless(tables, name, manifest, matcher, value_in)


def _headerless(
    tables: dict[str, list[Row]], name: str, manifest: Manifest, matcher: HeadingMatcher, value_in: _CellReader
) -> Layout:
    count, firsts = manifest.labels.count, []
    for delimiter, rows in tables.items():
        if (first := next((row for row in rows if not _is_title(row, count)), None)) is None:
            continue
        firsts.append(first)
        filled = _filled(first)
        start = 0 if len(first.cells) == count else filled[0]
        if count > 1 and first.cells == [str(label + 1) for label in range(count)]:
            raise _error(name, first, "this looks like a header that counts from 1; labels count from 0")
        fits = len(first.cells) == count or filled[-1] + 1 - start == count
        if fits and any(value_in(first.cells[position]) is not None for position in filled):
            return Layout(delimiter, list(range(start, start + count)), start + count, None, first.line)
    if not any(tables.values()):
        raise CompileError(Diagnostic("error", "the file holds no header and no scores", name))
    first = min(firsts or [rows[0] for rows in tables.values() if rows], key=lambda row: (row.line, -len(row.cells)))
    if not _has_fractions(first) and not _is_numbers(first):
        with _at(name, first):
            matcher.columns(first.cells)
    raise _error(
        name,
        first,
        f"this row has {counted(len(first.cells), 'cell')} for {counted(count, 'label')}, and no header above it "
        f"names the labels; add one, with {format_label(0, manifest.labels)} and so on",
    )


def _filled(row: Row) -> list[int]:
    return [position for position, cell in enumerate(row.cells) if cell]


def _is_numbers(row: Row) -> bool:
    return all(number_in(cell) is not None for cell in row.cells if cell)


def _has_fractions(row: Row) -> bool:
    return any(number_in(cell) is not None and not cell.isdigit() for cell in row.cells)


def _is_title(row: Row, count: int) -> bool:
    """Any wider row above the scores is a header, whose names must not be ignored."""
    return row.is_comment or (count > 1 and len(_filled(row)) == 1 and not _is_numbers(row))


def _check_numbered(header: Row, below: Sequence[Row], manifest: Manifest) -> None:
    count = manifest.labels.count
    could_be_scores = len(header.cells) == count and (manifest.settings.scores == "logits" or count <= 2)
    if could_be_scores and all(cell.isdigit() for row in (header, *below) for cell in row.cells):
        raise BadHeader("this row could be a header or scores; start the file with a header of y_0, y_1...")


@contextmanager
def _at(name: str, row: Row) -> Iterator[None]:
    try:
        yield
    except BadHeader as error:
        raise _error(name, row, str(error)) from None


def _error(name: str, row: Row, message: str) -> CompileError:
    return CompileError(Diagnostic("error", message, name, row.line))
