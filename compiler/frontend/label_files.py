"""The list of labels: read from a --labels file, checked, and counted."""

import re
from collections.abc import Iterable, Iterator, Sequence

from ...runtime.stored.rules import Labels, Softmax, Statement
from ...runtime.text import counted
from ..support.diagnostics import CompileError, raise_if_any
from ..support.limits import MAX_LABELS
from .ir import columns_in
from .json_files import read_json
from .label_maps import names_in_config
from .label_tables import Placed as Placed
from .label_tables import names_in_lines
from .names import composed
from .other_formats import refuse_other_formats
from .source import Source

_SURROGATE = re.compile("[\ud800-\udfff]")
# An empty row, a comment, a Markdown fence or Excel's hint. A bare # or ## may be a token's name.
_NO_NAME = re.compile(r"[\s,;]*|\s*#\s.*|```\w*\s*|sep=.\s*")
# Not any bracket: a list of tokens may well start with [PAD].
_JSON_OPENING = re.compile(r"""\s*(?:\[\s*(?:["'\]\[{]|[0-9]+\s*,)|\{\s*(?:["'}]|[0-9]+\s*:))""")


class TooFewLabels(CompileError):
    """The fault of --num-labels, wherever that was given."""


def read_label_file(source: Source) -> tuple[str, ...]:
    """Reads one name a line, a table, a JSON list, or a Hugging Face config.json."""
    refuse_other_formats(source, "labels")
    lines = ["" if _NO_NAME.fullmatch(text) else text for text in source.lines]
    filled = list(filter(None, lines))
    if not filled:
        raise source.error("the file names no labels")
    if _JSON_OPENING.match(" ".join(filled[:2])):
        return check_names(source, _json_names(source))
    # Without the empty cells that spreadsheets add at the end.
    lines = [text.replace("\xa0", " ").rstrip().rstrip(",;\t") for text in lines]
    # A tab at the start is an empty cell in a table, and only indents a lone name.
    lines = [(text if "\t" in text.lstrip() else text.lstrip()) + "\n" for text in lines]
    return check_names(source, names_in_lines(source, lines))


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
    count = count or max(listed | columns_in(statements), default=-1) + 1
    if not count:
        raise source.error("the file has no rules and no labels; give --num-labels for a shield that changes nothing")
    return Labels(count, names, heads)
