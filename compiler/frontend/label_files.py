"""The list of labels: read from a --labels file, checked, and counted."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from ...runtime.stored.rules import Labels, Softmax, Statement
from ..diagnostics import CompileError, raise_if_any
from ..limits import MAX_LABELS
from ..spelling import counted, spell_name
from .json_files import read_json
from .label_maps import names_in_config
from .names import composed
from .source import Source

# A name with its line and column.
Placed = tuple[str, int, int]

_DELIMITERS = ",;\t"
_TIGHT_DELIMITER = re.compile(r"[,;][^\s]")
_NUMBER = re.compile(r"[+-]?[0-9.]*[0-9](?:[eE][+-]?[0-9]+)?")
_SURROGATE = re.compile("[\ud800-\udfff]")
# An empty row, a comment, or a Markdown fence.
_NO_NAME = re.compile(r"[\s,;]*|\s*#\s.*|```\w*\s*")
# Not any bracket: a list of tokens may well start with [PAD].
_JSON_OPENING = re.compile(r"""\s*(?:\[\s*(?:["'\]\[{]|[0-9]+\s*,)|\{\s*(?:["'}]|[0-9]+\s*:))""")


class TooFewLabels(CompileError):
    """The fault of --num-labels, wherever that was given."""


def read_label_file(source: Source) -> tuple[str, ...]:
    """One name a line, a CSV header row, a JSON list, or a Hugging Face config.json."""
    lines = [(number, text) for number, text in enumerate(source.lines, 1) if not _NO_NAME.fullmatch(text)]
    if not lines:
        raise source.error("the file names no labels")
    if _JSON_OPENING.match(" ".join(text for _, text in lines[:2])):
        return check_names(source, _json_names(source))
    # The header stands right above the first row of scores, whatever titles come before it.
    above_numbers = (line for line, (_, below) in pairwise(lines) if _is_number_row(below))
    if header := lines[0] if len(lines) == 1 else next(above_numbers, None):
        number, text = header
        return check_names(source, [(name, number, max(text.find(name), 0) + 1) for name in _cells(text)])
    # A comma and a space may be part of a name, as in "tench, Tinca tinca".
    rows = [(number, text) for number, text in lines if len(_cells(text)) > 1]
    if len(rows) == len(lines) or (rows := [row for row in rows if _TIGHT_DELIMITER.search(row[1])]):
        raise source.error(
            "this line has several columns, so the names could be a row or a column; "
            "keep one name a line (in double quotes if it holds a comma), or only the header row",
            rows[0][0],
        )
    return check_names(source, [(_whole_line(text), number, 1) for number, text in lines])


def _json_names(source: Source) -> Iterator[Placed]:
    value = read_json(source)
    names = names_in_config(value, source) or value
    if not isinstance(names, list) or not names or not all(isinstance(name, str) for name in names):
        raise source.error(
            'expected a JSON list of names, such as ["cat", "dog"], '
            'or an object that holds an id2label or a label2id, such as {"id2label": {"0": "cat", "1": "dog"}}'
        )
    return ((name, 0, 1) for name in names)


def _cells(text: str) -> list[str]:
    """Split at whichever delimiter gives most cells, less the empty ones that spreadsheets add at the end."""
    text = text.replace("\xa0", " ").strip().rstrip(_DELIMITERS)
    try:
        rows = [next(csv.reader([text], delimiter=mark, skipinitialspace=True), []) for mark in _DELIMITERS]
    except csv.Error:
        return [text]
    return [cell.strip() for cell in max(rows, key=lambda row: sum(bool(cell.strip()) for cell in row))]


def _is_number_row(text: str) -> bool:
    cells = re.findall(r'[^\s,;"]+', text)
    return len(_cells(text)) > 1 and 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > len(cells)


def _whole_line(text: str) -> str:
    cells = _cells(text)
    return cells[0] if len(cells) == 1 else " ".join(text.split())


def check_names(source: Source, placed: Iterable[Placed]) -> tuple[str, ...]:
    columns: dict[str, int] = {}
    errors = []
    for position, (written, line, column) in enumerate(placed):
        name = composed(written)
        if position == MAX_LABELS:
            raise source.error(f"there are more labels than the limit of {MAX_LABELS:,}", line, column)
        if not name.strip():
            errors.append(source.at(line, column, f"column {position} has no name"))
        elif _SURROGATE.search(name):
            errors.append(source.at(line, column, f"the name of column {position} is not valid Unicode"))
        elif columns.setdefault(name, position) != position:
            errors.append(source.at(line, column, f"{spell_name(name)} already names column {columns[name]}"))
    raise_if_any(errors)
    return tuple(columns)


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
    count = count or max(listed.union(*(statement.labels for statement in statements)), default=-1) + 1
    if not count:
        raise source.error("the file has no rules and no labels; give --num-labels for a shield that changes nothing")
    return Labels(count, names, heads)
