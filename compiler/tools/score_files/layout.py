"""Finds a table's delimiter and header, and the column of each label, from its first lines."""

import difflib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ....runtime.stored.manifest import Manifest
from ...diagnostics import CompileError, Diagnostic
from ...spelling import counted, spell_label, spell_name
from .blocks import Record
from .headings import HeadingMatcher, heading_in
from .records import content, is_comment, is_empty, number_in, read_records

# The comma comes late, since it may be a decimal mark.
_DELIMITERS = "\t;|, "
_MOST_NAMED = 5

_CellReader = Callable[[str], float | None]


@dataclass(frozen=True)
class Layout:
    delimiter: str
    columns: list[int]  # The position of each label's cell.
    width: int
    header: Record | None
    first_line: int  # No line before this one holds scores.


def find_layout(sample: Sequence[str], name: str, manifest: Manifest, value_in: _CellReader = number_in) -> Layout:
    count, matcher = manifest.labels.count, HeadingMatcher(manifest.labels)
    tables = {delimiter: _filled_records(sample, delimiter) for delimiter in _DELIMITERS}
    nearest: tuple[dict[int, list[int]], Record] | None = None
    scores_from = len(sample) + 1
    for delimiter, records in tables.items():
        for position, record in enumerate(records):
            if record.line >= scores_from:
                break
            found = matcher.match(record.cells)
            if len(found) == count:
                _check_header(found, record, records[position + 1 :], name, manifest)
                columns = [found[label][0] for label in range(count)]
                return Layout(delimiter, columns, len(record.cells), record, record.line + 1)
            if _is_numbers(record) and len(_filled(record)) >= count:
                scores_from = record.line
            elif not _has_numbers(record) and len(found) > (len(nearest[0]) if nearest else 0):
                nearest = found, record
    if nearest and nearest[1].line < scores_from:
        raise _error(name, nearest[1], _missing(*nearest, manifest))
    return _headerless(tables, name, manifest, value_in)


def _filled_records(sample: Sequence[str], delimiter: str) -> list[Record]:
    records = []
    # The sample may end inside quotes. A quote that is really unclosed is reported when the rows are read.
    with suppress(CompileError):
        for record in read_records(sample, delimiter, ""):
            if not is_empty(record):
                records.append(record)
    return records


def _filled(record: Record) -> list[int]:
    return [position for position, cell in enumerate(record.cells) if content(cell)]


def _is_numbers(record: Record) -> bool:
    return all(number_in(record.cells[position]) is not None for position in _filled(record))


def _has_numbers(record: Record) -> bool:
    return any(number_in(cell) is not None and not content(cell).isdigit() for cell in record.cells)


def _is_digits(record: Record) -> bool:
    return all(content(cell).isdigit() for cell in record.cells)


def _is_title(record: Record, count: int) -> bool:
    """Any wider row above the scores is a header, whose names must not be ignored."""
    return is_comment(record) or (count > 1 and len(_filled(record)) == 1 and not _is_numbers(record))


def _check_header(
    found: dict[int, list[int]], header: Record, below: Sequence[Record], name: str, manifest: Manifest
) -> None:
    for label, positions in found.items():
        if len(positions) > 1:
            raise _error(name, header, f"the header names {spell_label(label, manifest.labels)} twice; rename one")
    could_be_scores = manifest.settings.scores == "logits" or len(found) <= 2
    if could_be_scores and len(header.cells) == len(found) and _is_digits(header) and all(map(_is_digits, below)):
        raise _error(name, header, "this row could be a header or scores; start the file with a header of y_0, y_1...")


def _headerless(tables: dict[str, list[Record]], name: str, manifest: Manifest, value_in: _CellReader) -> Layout:
    count = manifest.labels.count
    firsts = {}
    for delimiter, records in tables.items():
        if first := next((record for record in records if not _is_title(record, count)), None):
            firsts[delimiter] = first
    for delimiter, first in firsts.items():
        filled = _filled(first)
        start = 0 if len(first.cells) == count else filled[0]
        if count > 1 and [content(cell) for cell in first.cells] == [str(label + 1) for label in range(count)]:
            raise _error(name, first, "this looks like a header that counts from 1; labels count from 0")
        fits = len(first.cells) == count or filled[-1] + 1 - start == count
        if fits and any(value_in(first.cells[position]) is not None for position in filled):
            return Layout(delimiter, list(range(start, start + count)), start + count, None, first.line)
    if not any(tables.values()):
        raise CompileError(Diagnostic("error", "the file holds no header and no scores", name))
    candidates = firsts.values() or [records[0] for records in tables.values() if records]
    first = min(candidates, key=lambda record: (record.line, -len(record.cells)))
    if not _has_numbers(first) and not _is_numbers(first):
        raise _error(name, first, _missing({}, first, manifest))
    raise _error(
        name,
        first,
        f"this row has {counted(len(first.cells), 'cell')} for {counted(count, 'label')}, and no header above it "
        f"names the labels; add one, with {spell_label(0, manifest.labels)} and so on",
    )


def _missing(found: dict[int, list[int]], header: Record, manifest: Manifest) -> str:
    labels = manifest.labels
    missing = [label for label in range(labels.count) if label not in found]
    message = "the header has no column for " + ", ".join(spell_label(label, labels) for label in missing[:_MOST_NAMED])
    if len(missing) > _MOST_NAMED:
        message += f" and {len(missing) - _MOST_NAMED:,} more"
    if manifest.settings.has_detection_column and missing[0] == 0:
        return f"{message}; y_0 is the detection score"
    if not found:
        return f"{message}; name the columns so, or remove the header if they are exactly the labels in order"
    taken = {position for positions in found.values() for position in positions}
    others = [heading_in(cell) for position, cell in enumerate(header.cells) if position not in taken]
    close = difflib.get_close_matches(labels.name(missing[0])[:200], filter(None, others), n=1)
    return f"{message}; is {spell_name(close[0])} a misspelling?" if close else message


def _error(name: str, record: Record, message: str) -> CompileError:
    return CompileError(Diagnostic("error", message, name, record.line))
