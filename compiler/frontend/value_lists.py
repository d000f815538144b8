"""Option values that are lists, of labels or of thresholds: typed out, in an @FILE, or from Python."""

import numbers
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import groupby
from typing import Any, NamedTuple

from ...runtime.stored.rules import Labels
from ..diagnostics import raise_if_any
from ..spelling import INDEX, counted, spell_label
from .containers import Entries, elements, entries, is_series, is_unordered
from .json_files import read_json
from .names import BadLabel, Columns
from .source import Source, read_source, text_source

LabelList = str | Sequence[int | str]
LabelSet = LabelList | Set[int | str]
Thresholds = float | str | Sequence[float] | Mapping[Any, float]

# A value with its line and column.
_Item = tuple[object, int, int]

# Brackets count as separators, so that a JSON list reads too.
_FIELD = re.compile(r'"(?:[^"\\]|\\.)*"|#.*|[^\s,;\[\]](?:[^,;\t\]#]*[^\s,;\]#])?')
_WORD = re.compile(r"\S+")
_NUMBER_START = re.compile(r"[-+.\d]")


class _Field(NamedTuple):
    text: str
    line: int
    column: int

    def words(self) -> Iterator["_Field"]:
        return (_Field(word[0], self.line, self.column + word.start()) for word in _WORD.finditer(self.text))


def _open(value: str, option: str) -> tuple[Source, list[_Field]]:
    source = read_source(value[1:]) if value.startswith("@") else text_source(option, value)
    fields = [
        _Field(found[0], number, found.start() + 1)
        for number, text in enumerate(source.lines, 1)
        for found in _FIELD.finditer(text)
        if not found[0].startswith("#")
    ]
    return source, fields


def read_label_list(value: LabelList, option: str, labels: Labels, advice: str = "") -> tuple[int, ...]:
    """Labels by name or index. `advice` is added if the value is a single word that is no label."""
    columns = Columns(labels.names, labels.count)
    items: list[_Item] = []
    if isinstance(value, str):
        source, fields = _open(value, option)
        if not fields:
            raise source.error("the list is empty")
        for field in fields:
            is_whole = field.text.startswith('"') or columns.find(field.text) is not None
            items += [field] if is_whole else field.words()
    else:
        source = Source(option, "")
        items += [(item, 0, 1) for item in elements(value, source)]
    return _distinct_labels(items, source, labels, isinstance(value, str), advice)


def read_fixed(value: Any, labels: Labels) -> tuple[int, ...]:
    """A set is sorted, since Python's order for it changes from run to run."""
    if is_unordered(value):
        return tuple(sorted(read_label_list(list(value), "--fixed", labels)))
    return read_label_list(value, "--fixed", labels)


def _distinct_labels(
    items: Sequence[_Item], source: Source, labels: Labels, is_typed: bool, advice: str = ""
) -> tuple[int, ...]:
    columns = Columns(labels.names, labels.count)
    found: dict[int, None] = {}
    errors = []
    for item, line, column in items:
        try:
            label = _label(item, columns, is_typed)
            if label in found:
                raise BadLabel(f"{spell_label(label, labels)} is listed twice")
            found[label] = None
        except BadLabel as error:
            is_word = advice and len(items) == 1 and isinstance(item, str) and not INDEX.fullmatch(item)
            errors.append(
                source.at(line, column, f"`{item}` is no order and no label; {advice}" if is_word else str(error))
            )
    raise_if_any(errors)
    return tuple(found)


def _label(item: object, columns: Columns, is_typed: bool) -> int:
    if isinstance(item, numbers.Integral) and not isinstance(item, bool):
        return columns.checked(int(item))
    if not isinstance(item, str):
        raise BadLabel(f"expected a label's name or index, found {item!r}")
    # Typed text follows the rule language, where digits are an index. A Python string is first a name.
    is_spelled = INDEX.fullmatch(item) or item.startswith('"')
    named = None if is_typed and is_spelled else columns.find(item)
    if named is not None:
        return named
    return columns.label(item) if is_typed or is_spelled else columns.named(item)


def read_thresholds(value: Thresholds, labels: Labels, shift: int) -> tuple[float, ...]:
    """One for each column. `shift` is 1 if a detection score comes before the labels."""
    source = Source("--threshold", "")
    if isinstance(value, str):
        is_list = value.startswith("@")
        source, fields = _open(value, source.name)
        if source.text.lstrip().startswith("{") and (pairs := entries(read_json(source))) is not None:
            return _keyed_thresholds(pairs, source, labels, shift)
        if is_list and fields and not _NUMBER_START.match(fields[0].text):
            return (0.5,) * shift + _tabled_thresholds(fields, source, labels)
        values = [check_probability(text, source, *place) for field in fields for text, *place in field.words()]
    elif (pairs := entries(value)) is not None and not _is_plain_series(value, labels.count + shift):
        return _keyed_thresholds(pairs, source, labels, shift)
    else:
        is_list = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
        values = [check_probability(item, source) for item in (elements(value, source) if is_list else [value])]
    if len(values) == 1 and not (is_list and labels.count == 1):
        return tuple(values) * (labels.count + shift)
    if len(values) not in (labels.count, labels.count + shift):
        raise source.error(
            f"expected one threshold, or one for each of {counted(labels.count, 'label')}; found {len(values)}"
        )
    return (0.5,) * (labels.count + shift - len(values)) + tuple(values)


def _is_plain_series(value: Any, width: int) -> bool:
    """Whether it is a Series whose index only counts its rows: pandas' default, or one for each column."""
    if not is_series(value):
        return False
    return list(value.index) == list(range(len(value))) and (hasattr(value.index, "step") or len(value) == width)


def _keyed_thresholds(pairs: Entries, source: Source, labels: Labels, shift: int) -> tuple[float, ...]:
    detection = (0.5,) * shift
    if shift and len(pairs) == labels.count + 1:
        # The detection column has no name, so it is told by coming first, with every label after it.
        key, value = pairs[0]
        if isinstance(key, str) and not INDEX.fullmatch(key) and Columns(labels.names, labels.count).find(key) is None:
            detection, pairs = (check_probability(value, source),), pairs[1:]
    listed = _distinct_labels([(key, 0, 1) for key, _ in pairs], source, labels, is_typed=False)
    return detection + _spread(listed, [check_probability(value, source) for _, value in pairs], labels)


def _tabled_thresholds(fields: Sequence[_Field], source: Source, labels: Labels) -> tuple[float, ...]:
    for _, (first, *others) in groupby(fields, lambda field: field.line):
        if len(others) != 1:
            raise source.error("expected only numbers, or a label and a number on each line, as in cat,0.3", first.line)
    listed = _distinct_labels(fields[::2], source, labels, is_typed=True)
    return _spread(listed, [check_probability(text, source, *place) for text, *place in fields[1::2]], labels)


def _spread(listed: Sequence[int], values: Sequence[float], labels: Labels) -> tuple[float, ...]:
    given = dict(zip(listed, values, strict=True))
    return tuple(given.get(label, 0.5) for label in range(labels.count))


def check_probability(value: object, source: Source, line: int = 0, column: int = 1) -> float:
    try:
        number = float(value)  # type: ignore[arg-type]  # Whatever float() takes is welcome.
    except (TypeError, ValueError):
        raise source.error(f"expected a number such as 0.3, found `{value}`", line, column) from None
    if not 1e-6 <= number <= 1 - 1e-6:
        message = f"a threshold is a probability from 0.000001 to 0.999999, also for logits; found {value}"
        raise source.error(message, line, column)
    return number
