"""The list of labels: read from a --labels file, checked, and counted."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from ...runtime.stored.rules import Labels, Softmax, Statement
from ...runtime.text import counted
from ..support.delimited_text import Row, read_rows, readings
from ..support.diagnostics import CompileError, raise_if_any
from ..support.limits import MAX_LABELS
from .ir import labels_in
from .json_files import read_json
from .label_maps import names_in_config
from .names import composed
from .other_formats import refuse_other_formats
from .source import Source

# A name with its line and column.
Placed = tuple[str, int, int]

_DELIMITERS = ",;\t"
_MOST_ABOVE_SCORES = 1_000
_TIGHT_DELIMITER = re.compile(r"[,;][^\s]")
_NUMBER = re.compile(r"[+-]?[0-9.]*[0-9](?:[eE][+-]?[0-9]+)?")
_SURROGATE = re.compile("[\ud800-\udfff]")
# An empty row, a comment, a Markdown fence or Excel's hint. A bare # or ## may be a token's name.
_NO_NAME = re.compile(r"[\s,;]*|\s*#\s.*|```\w*\s*|sep=.\s*")
# Not any bracket: a list of tokens may well start with [PAD].
_JSON_OPENING = re.compile(r"""\s*(?:\[\s*(?:["'\]\[{]|[0-9]+\s*,)|\{\s*(?:["'}]|[0-9]+\s*:))""")


class TooFewLabels(CompileError):
    """The fault of --num-labels, wherever that was given."""


def read_label_file(source: Source) -> tuple[str, ...]:
    """One name a line, a CSV header row, a JSON list, or a Hugging Face config.json."""
    refuse_other_formats(source, "labels")
    lines = ["" if _NO_NAME.fullmatch(text) else text for text in source.lines]
    filled = list(filter(None, lines))
    if not filled:
        raise source.error("the file names no labels")
    if _JSON_OPENING.match(" ".join(filled[:2])):
        return check_names(source, _json_names(source))
    # Without the empty cells that spreadsheets add at the end.
    lines = [text.replace("\xa0", " ").strip().rstrip(_DELIMITERS) + "\n" for text in lines]
    if header := _header(lines, is_alone=len(filled) == 1):
        text, names = source.lines[header.line - 1], [cell.strip() for cell in header.cells]
        if len(set(names)) < len(names) and _with_several_cells(lines[: header.line - 1]):
            raise source.error("this row or one above it could be the header; keep only the row of names", header.line)
        return check_names(source, [(name, header.line, max(text.find(name), 0) + 1) for name in names])
    return check_names(source, _one_a_line(source, lines))


def _header(lines: Sequence[str], is_alone: bool) -> Row | None:
    """It stands alone or right above the first row of scores, whatever titles come before it."""
    found = []
    for rows in readings(lines[:_MOST_ABOVE_SCORES], _DELIMITERS).values():
        found += rows if is_alone else [row for row, below in pairwise(rows) if _is_scores(lines[below.line - 1])][:1]
    return min(found, key=lambda row: (row.line, -sum(map(bool, row.cells))), default=None)


def _is_scores(text: str) -> bool:
    cells = re.findall(r'[^\s,;"]+', text)
    is_numbers = 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > len(cells)
    return is_numbers and bool(_with_several_cells([text]))


def _with_several_cells(lines: Sequence[str]) -> set[int]:
    return {row.line for rows in readings(lines, _DELIMITERS).values() for row in rows if len(row.cells) > 1}


def _one_a_line(source: Source, lines: Sequence[str]) -> list[Placed]:
    rows = [row for row in read_rows(lines, "\t", source.name) if lines[row.line - 1].strip()]
    wide = _with_several_cells(lines)
    # A comma and a space may be part of a name, as in "tench, Tinca tinca".
    if columned := [line for line in wide if len(wide) == len(rows) or _TIGHT_DELIMITER.search(lines[line - 1])]:
        raise source.error(
            "this line has several columns, so the names could be a row or a column; "
            "keep one name a line (in double quotes if it holds a comma), or only the header row",
            min(columned),
        )
    names = (" ".join(lines[row.line - 1].split()) if row.line in wide else row.cells[0].strip() for row in rows)
    return [(name, row.line, 1) for name, row in zip(names, rows, strict=True)]


def _json_names(source: Source) -> Iterator[Placed]:
    value = read_json(source)
    names = names_in_config(value, source) or value
    if not isinstance(names, list) or not names or not all(isinstance(name, str) for name in names):
        raise source.error(
            'expected a JSON list of names, such as ["cat", "dog"], '
            'or an object that holds an id2label or a label2id, such as {"id2label": {"0": "cat", "1": "dog"}}'
        )
    return ((name, 0, 1) for name in names)


def check_names(source: Source, placed: Iterable[Placed]) -> tuple[str, ...]:
    """A name may repeat: `Columns` refuses it where it is used."""
    names = []
    errors = []
    for position, (written, line, column) in enumerate(placed):
        name = composed(written)
        if position == MAX_LABELS:
            raise source.error(f"there are more labels than the limit of {MAX_LABELS:,}", line, column)
        if not name.strip():
            errors.append(source.at(line, column, f"column {position} has no name"))
        elif _SURROGATE.search(name):
            errors.append(source.at(line, column, f"the name of column {position} is not valid Unicode"))
        names.append(name)
    raise_if_any(errors)
    return tuple(names)


def count_labels(source: Source, names: Sequence[str], num_labels: int | None) -> int | None:
    """The number of labels, or None if only the rules can tell."""
    if num_labels is not None and num_labels < len(names):
        message = f"--num-labels is {num_labels}, but there are {counted(len(names), 'declared name')}"
        raise TooFewLabels(source.at(0, 1, message))
    return num_labels or len(names) or None


def settle_labels(
    source: Source,
    names: tuple[str, ...],
    count: int | None,
    statements: Iterable[Statement],
    ordering: Iterable[int] = (),
    heads: tuple[Softmax, ...] = (),
) -> Labels:
    listed = set(ordering).union(*(head.classes for head in heads))
    count = count or max(listed | labels_in(statements), default=-1) + 1
    if not count:
        raise source.error("the file has no rules and no labels; give --num-labels for a shield that changes nothing")
    return Labels(count, names, heads)
