"""Option values that are lists, of labels or of thresholds: typed out, in an @FILE, or from Python."""

import numbers
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...runtime.rules import Labels
from ...runtime.spelling import INDEX, counted, spell_label
from ..diagnostics import raise_if_any
from .names import BadLabel, Columns
from .source import Source, read_source, text_source

LabelList = str | Sequence[int | str]
Thresholds = float | str | Sequence[float]

# Brackets count as separators, so that a JSON list reads too.
_FIELD = re.compile(r'"(?:[^"\\]|\\.)*"|#.*|[^\s,;\[\]](?:[^,;\t\]#]*[^\s,;\]#])?')
_WORD = re.compile(r"\S+")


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
    items: list[tuple[object, int, int]] = []
    if isinstance(value, str):
        source, fields = _open(value, option)
        if not fields:
            raise source.error("the list is empty")
        for field in fields:
            is_whole = field.text.startswith('"') or columns.find(field.text) is not None
            items += [field] if is_whole else field.words()
    else:
        source = Source(option, "")
        items += [(item, 0, 1) for item in _elements(value, source)]

    found: dict[int, None] = {}
    errors = []
    for item, line, column in items:
        try:
            label = _label(item, columns, is_typed=isinstance(value, str))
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


def _elements(value: object, source: Source) -> list[object]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, Iterable):
        raise source.error(f"expected a list, found {value!r}")
    return list(value)


def _label(item: object, columns: Columns, is_typed: bool) -> int:
    if isinstance(item, numbers.Integral) and not isinstance(item, bool):
        return columns.checked(int(item))
    if not isinstance(item, str):
        raise BadLabel(f"expected a label's name or index, found {item!r}")
    # Typed text follows the rule language, where digits are an index. A Python string is first a name.
    named = None if is_typed and (INDEX.fullmatch(item) or item.startswith('"')) else columns.find(item)
    return columns.label(item) if named is None else named


def read_thresholds(value: Thresholds, labels: Labels, shift: int) -> tuple[float, ...]:
    """One for each column. `shift` is 1 if a detection score comes before the labels."""
    source = Source("--threshold", "")
    if isinstance(value, str):
        is_list = value.startswith("@")
        source, fields = _open(value, source.name)
        values = [check_probability(text, source, *place) for field in fields for text, *place in field.words()]
    else:
        is_list = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
        values = [check_probability(item, source) for item in (_elements(value, source) if is_list else [value])]
    if len(values) == 1 and not (is_list and labels.count == 1):
        return tuple(values) * (labels.count + shift)
    if len(values) not in (labels.count, labels.count + shift):
        raise source.error(
            f"expected one threshold, or one for each of {counted(labels.count, 'label')}; found {len(values)}"
        )
    return (0.5,) * (labels.count + shift - len(values)) + tuple(values)


def check_probability(value: object, source: Source, line: int = 0, column: int = 1) -> float:
    try:
        number = float(value)  # type: ignore[arg-type]  # Whatever float() takes is welcome.
    except (TypeError, ValueError):
        raise source.error(f"expected a number such as 0.3, found `{value}`", line, column) from None
    if not 1e-6 <= number <= 1 - 1e-6:
        message = f"a threshold is a probability from 0.000001 to 0.999999, also for logits; found {value}"
        raise source.error(message, line, column)
    return number
