"""Option values that are lists, of labels or of thresholds: typed out, in an @FILE, or from Python."""

import numbers
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import chain
from typing import Any, NamedTuple

from ...runtime.stored.format_rules import INDEX, format_label, in_quotes
from ...runtime.stored.rules import Labels
from ...runtime.text import counted
from ..support.delimited_text import read_rows, readings
from ..support.diagnostics import Warn, raise_if_any
from .containers import Entries, elements, entries, is_series, is_unordered
from .json_files import read_json
from .names import BadLabel, Columns, read_name, span
from .source import Source, read_source, text_source

LabelList = str | Sequence[int | str]
LabelSet = LabelList | Set[int | str]
Thresholds = float | str | Sequence[float] | Mapping[Any, float]

# A value with its line and column.
_Item = tuple[object, int, int]
# A label and its threshold, with the threshold's line and column.
_Row = tuple[object, object, int, int]

# Brackets count as separators, so that a JSON list reads too.
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_BARE = r"[^\s,;\[\]](?:[^,;\t\]#]*[^\s,;\]#])?"
_FIELD = re.compile(rf"(?:(?:{_QUOTED}|[\w:]++) ?\.\. ?)?{_QUOTED}(?: ?\.\. ?{_BARE})?|#.*|{_BARE}")
_WORD = re.compile(r"(?: ?\.\. ?|\S)+")
_RANGE = re.compile(rf'({_QUOTED}|[^"]+?) ?\.\. ?(.+)')
_COMMENT = re.compile(r"^\s*#.*|^sep=.$|(?<=[0-9])\s+#\s.*")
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
    """Labels, ranges and softmax heads. `advice` is added if the value is a single word that is no label."""
    columns = _columns(labels)
    items: list[_Item] = []
    if isinstance(value, str):
        source, fields = _open(value, option)
        if not fields:
            raise source.error("the list is empty")
        for field in fields:
            items += [field] if _is_one_item(field.text, columns) else field.words()
    else:
        source = Source(option, "")
        items += [(item, 0, 1) for item in elements(value, source)]
    return tuple(chain.from_iterable(_distinct_labels(items, source, labels, isinstance(value, str), advice)))


def _columns(labels: Labels) -> Columns:
    return Columns(labels.names, labels.count, labels.softmax)


def _is_one_item(text: str, columns: Columns) -> bool:
    """Whether any spaces in it are part of a name."""
    ends = _RANGE.fullmatch(text)
    is_range = ends is not None and all(end.startswith('"') or columns.knows(end) for end in ends.groups())
    return is_range or text.startswith('"') or columns.knows(text) or columns.head(text) is not None


def read_fixed(value: Any, labels: Labels) -> tuple[int, ...]:
    """A set is sorted, since Python's order for it changes from run to run."""
    if is_unordered(value):
        return tuple(sorted(read_fixed(list(value), labels)))
    fixed = read_label_list(value, "--fixed", labels)
    chosen = set(fixed)
    for head in labels.softmax:
        missing = [column for column in head.classes if column not in chosen]
        if 0 < len(missing) < len(head.classes):
            message = f"the softmax head at line {head.line} is fixed whole or not at all"
            raise Source("--fixed", "").error(f"{message}; the list lacks {_columns(labels).spelled(missing)}")
    return fixed


def _distinct_labels(
    items: Sequence[_Item], source: Source, labels: Labels, is_typed: bool, advice: str = ""
) -> list[Sequence[int]]:
    """The labels of each item."""
    columns = _columns(labels)
    found = []
    seen: set[int] = set()
    errors = []
    for item, line, column in items:
        try:
            found.append(_labels(item, columns, is_typed))
            for label in found[-1]:
                if label in seen:
                    raise BadLabel(f"{format_label(label, labels)} is listed twice")
                seen.add(label)
        except BadLabel as error:
            is_word = isinstance(item, str) and not (INDEX.fullmatch(item) or ".." in item or columns.knows(item))
            is_lost = advice and len(items) == 1 and is_word
            errors.append(
                source.at(line, column, f"`{item}` is no order and no label; {advice}" if is_lost else str(error))
            )
    raise_if_any(errors)
    return found


def _labels(item: object, columns: Columns, is_typed: bool) -> Sequence[int]:
    if isinstance(item, str) and not columns.knows(item) and not INDEX.fullmatch(item):
        if ends := _RANGE.fullmatch(item):
            return span(*(_label(end, columns, is_typed) for end in ends.groups()))
        if head := columns.head(read_name(item) if item.startswith('"') else item):
            return head.classes
    return [_label(item, columns, is_typed)]


def _label(item: object, columns: Columns, is_typed: bool) -> int:
    if isinstance(item, numbers.Integral) and not isinstance(item, bool):
        return columns.checked(int(item))
    if not isinstance(item, str):
        raise BadLabel(f"expected a label's name or index, found {item!r}")
    # Typed text follows the rule language, where digits are an index. A Python string is first a name.
    is_spelled = INDEX.fullmatch(item) or item.startswith('"')
    if columns.knows(item) and not (is_typed and is_spelled):
        return columns.named(item)
    return columns.label(item) if is_typed or is_spelled else columns.named(item)


def read_thresholds(value: Thresholds, labels: Labels, shift: int, warn: Warn) -> tuple[float, ...]:
    """One for each column; 0.5 for a class. `shift` is 1 if a detection score comes before the labels."""
    source = Source("--threshold", "")
    if isinstance(value, str):
        is_list = value.startswith("@")
        source, fields = _open(value, source.name)
        if source.text.lstrip().startswith("{") and (pairs := entries(read_json(source))) is not None:
            return _keyed_thresholds(pairs, source, labels, shift, warn)
        if is_list and fields and (".." in fields[0].text or not _NUMBER_START.match(fields[0].text)):
            return _thresholds(_by_label(_table_rows(source), source, labels, True, warn), labels, shift)
        values = [check_probability(text, source, *place) for field in fields for text, *place in field.words()]
    elif (pairs := entries(value)) is not None and not _is_plain_series(value, labels.count + shift):
        return _keyed_thresholds(pairs, source, labels, shift, warn)
    else:
        is_list = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
        values = [check_probability(item, source) for item in (elements(value, source) if is_list else [value])]
    if len(values) == 1 and not (is_list and labels.count == 1):
        values *= labels.count + shift
    if len(values) not in (labels.count, labels.count + shift):
        expected = f"one threshold, or one for each of {counted(labels.count, 'label')}"
        raise source.error(f"expected {expected}; found {len(values)}")
    return _thresholds(dict(enumerate(values, labels.count - len(values))), labels, shift)


def _thresholds(given: Mapping[int, float], labels: Labels, shift: int) -> tuple[float, ...]:
    """`given` is by label, with -1 for the detection score."""
    classes = set(labels.classes)
    return tuple(0.5 if label in classes else given.get(label, 0.5) for label in range(-shift, labels.count))


def _is_plain_series(value: Any, width: int) -> bool:
    """Whether it is a Series whose index only counts its rows: pandas' default, or one for each column."""
    if not is_series(value):
        return False
    return list(value.index) == list(range(len(value))) and (hasattr(value.index, "step") or len(value) == width)


def _keyed_thresholds(pairs: Entries, source: Source, labels: Labels, shift: int, warn: Warn) -> tuple[float, ...]:
    detection = {}
    if shift and len(pairs) == labels.count + 1:
        # The detection column has no name, so it is told by coming first, with every label after it.
        key, value = pairs[0]
        if isinstance(key, str) and not INDEX.fullmatch(key) and not _columns(labels).knows(key):
            detection, pairs = {-1: check_probability(value, source)}, pairs[1:]
    rows = [(key, value, 0, 1) for key, value in pairs]
    return _thresholds(detection | _by_label(rows, source, labels, False, warn), labels, shift)


def _table_rows(source: Source) -> Iterator[_Row]:
    lines = [_COMMENT.sub("", text).rstrip(",;\t ") + "\n" for text in source.lines]
    tables = readings(lines)
    delimiter = max(tables, key=lambda each: sum(len(row.cells) == 2 for row in tables[each]))
    for row in read_rows(lines, delimiter, source.name):
        if not any(row.cells) or row.is_comment:
            continue
        if len(row.cells) != 2:
            raise source.error("expected only numbers, or a label and a number on each line, as in cat,0.3", row.line)
        # Quotes tell a name from an index here too.
        label = row.cells[0] if row.cells[0] == row.written[0].strip() else in_quotes(row.cells[0])
        yield label, row.cells[1].replace(",", "."), row.line, len(row.written[0]) + 2


def _by_label(rows: Iterable[_Row], source: Source, labels: Labels, is_typed: bool, warn: Warn) -> dict[int, float]:
    rows = list(rows)
    listed = _distinct_labels([(key, line, 1) for key, _, line, _ in rows], source, labels, is_typed)
    values = [check_probability(value, source, line, column) for _, value, line, column in rows]
    given = {label: value for item, value in zip(listed, values, strict=True) for label in item}
    if classes := [column for column in labels.classes if column in given]:
        named = _columns(labels).spelled(classes)
        message = f"a softmax head is read by its largest score, so no threshold applies to {named}"
        warn(Source("--threshold", "").at(0, 1, message, "warning"))
    return given


def check_probability(value: object, source: Source, line: int = 0, column: int = 1) -> float:
    try:
        number = float(value)  # type: ignore[arg-type]  # Whatever float() takes is welcome.
    except (TypeError, ValueError):
        raise source.error(f"expected a number such as 0.3, found `{value}`", line, column) from None
    if not 1e-6 <= number <= 1 - 1e-6:
        message = f"a threshold is a probability from 0.000001 to 0.999999, also for logits; found {value}"
        raise source.error(message, line, column)
    return number
