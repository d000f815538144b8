"""Reads true labels, as a column for each label, a softmax head's class, or lists of names. It needs no rules."""

import ast
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from ...runtime.stored.format_rules import format_name
from ...runtime.stored.rules import Labels, Softmax
from ..driver.column_names import SAYS_SCORES, HeadingMatcher, headings
from ..driver.score_values import first_truth_fault, number_in, truth_in
from ..frontend.containers import is_series
from ..scores.cells import NumberColumns, distinct_texts
from ..scores.tables import BATCH_VALUES, Batch, Table
from ..scores.wide import label_columns
from .inputs import Rows, array_rows, is_table, opened

_SAYS_TRUTH = re.compile("true|truth|gold|target|actual", re.IGNORECASE)
_TRUE_NAME = re.compile(rf"(?:{_SAYS_TRUTH.pattern})_(.+)", re.IGNORECASE)
_LIST_HEADINGS = ("label", "labels", "tags", "class", "classes", "target", "truth")
_CELLS_PER_FAULT = 4
# torch's `ignore_index`. It is unknown like any negative label, and marks the steps of a sequence that are masked.
IGNORED = -100
_QUOTED = re.compile(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*["]""")


def read_truth(given: Any, labels: Labels | None = None, progress: Callable[[Any], Iterable[Batch]] = iter) -> Rows:
    """From a path, a frame, an array or a list, as 1, 0, or -1 for unknown. Without `labels`, it finds them there."""
    rows = _read_signs(given, labels, progress)
    rows.masked = np.flatnonzero(rows.values.amin(1) == IGNORED)
    rows.values.clamp_(min=-1)
    return rows


def _read_signs(given: Any, labels: Labels | None, progress: Callable[[Any], Iterable[Batch]]) -> Rows:
    given = given.tolist() if is_series(given) else given
    lists = given if isinstance(given, list) else ()
    if any(isinstance(each, str) for row in lists if isinstance(row, str | list | tuple | set) for each in row):
        given = _ListColumn(labels=[row if isinstance(row, str) else repr(list(map(str, row))) for row in given])
    if not is_table(given):
        rows = array_rows(given, "truth", labels)
        size, given = BATCH_VALUES // rows.labels.count + 1, rows.values
        rows.values = torch.empty_like(given, dtype=torch.int8)
        for start in range(0, len(given), size):
            block = given[start : start + size].double()
            rows.check(first_truth_fault(block.numpy()), start)
            rows.values[start : start + size] = torch.from_numpy(_signs(block.numpy()))
        return rows
    is_header = partial(_is_header, HeadingMatcher(labels) if labels else None)
    with opened(given, "truth", is_header) as (table, first, rest):
        batches = progress(rest) if labels else list(progress(rest))
        matcher = HeadingMatcher(labels := labels or _labels_in(table, list(batches)))
        named = _name_columns(table, first, matcher)
        plain = sorted(set(range(labels.count)).difference(*(head.classes for head in named.values())))
        names = headings(labels)
        own = HeadingMatcher(Labels(len(plain), tuple(names[each] for each in plain))) if named else matcher
        positions = label_columns(table, own, partial(holds_truth, first)) if plain else []
        columns, parts = NumberColumns(table, positions, holds_truth=True), []
        rows = Rows(table.name, labels, torch.empty(0), [*positions, *named], empty_rows=table.empty_rows)
        rows.has_label_columns = not named
        for batch in batches:
            parts.append(values := np.zeros((len(batch.data), labels.count), np.int8))
            if plain:
                numbers, _ = columns.read(batch.data)
                columns.check(batch, first_truth_fault(numbers), own.labels)
                values[:, plain] = _signs(numbers)
            for position, head in named.items():
                values[:, list(head.classes)] = _read_names(table, batch, position, head, matcher)
            rows.keep_others(batch)
    rows.values = torch.from_numpy(np.concatenate(parts))
    return rows


def _signs(numbers: Any) -> Any:
    return np.where(numbers == IGNORED, IGNORED, np.sign(np.nan_to_num(numbers, nan=-1)))


def holds_truth(first: Batch, pattern: str, positions: Sequence[int]) -> bool:
    """Whether a set of columns, such as `true_*`, holds true labels rather than scores or predictions."""
    if _SAYS_TRUTH.search(pattern) or SAYS_SCORES.search(pattern):
        return bool(_SAYS_TRUTH.search(pattern))
    return not any(value is not None and value % 1 > 0 for value in _values(first, positions))


def _values(batch: Batch, positions: Sequence[int]) -> Iterator[float | None]:
    return (truth_in(text) for position in positions for text in distinct_texts(batch.data.column(position))[0])


def _is_header(matcher: HeadingMatcher | None, cells: list[str]) -> bool | None:
    names_lists = all(cells[1:]) and bool(_list_columns(cells))
    return names_lists or (matcher.is_header(cells) if matcher else None)


class _ListColumn(dict[str, list[str]]):
    """Lists of names, as a frame of one column."""

    columns = ("labels",)


def _name_columns(table: Table, first: Batch, matcher: HeadingMatcher) -> dict[int, Softmax]:
    """By position, the columns that give labels by name: one for a head, or one of lists for all the labels."""
    labels, names = matcher.labels, table.schema.names
    if any(holds_truth(first, *each) for each in matcher.complete_sets(names).items()):
        return {}
    if heads := {names.index(head.name): head for head in labels.softmax if head.name and head.name in names}:
        return heads
    lists = _list_columns(names)
    for position in () if lists else range(len(names)):
        listed = {name for text in distinct_texts(first.data.column(position))[0] for name in _names_in(text, matcher)}
        if 2 * sum(number_in(name) is None and matcher.label_of(name) is not None for name in listed) > len(listed):
            lists.append(position)
    if len(lists) > 1:
        found = " and ".join(format_name(names[each]) for each in lists)
        raise table.error(f"the columns {found} could each hold the true labels; head only that one `labels`")
    whole = (head for head in labels.softmax if len(head.classes) == labels.count)
    return dict.fromkeys(lists, next(whole, Softmax("", 0, tuple(range(labels.count)))))


def _read_names(table: Table, batch: Batch, position: int, head: Softmax, matcher: HeadingMatcher) -> Any:
    """The values of the head's classes. A softmax head's class may also be a number, or empty if unknown."""
    (texts, codes), is_head = distinct_texts(batch.data.column(position)), head in matcher.labels.softmax
    values, places = np.zeros((len(texts), len(head.classes)), np.int8), {at: n for n, at in enumerate(head.classes)}
    for code, text in enumerate(texts):
        for name in _names_in(text, matcher) or ([""] if is_head else []):
            found = (matcher.label_of(each) for each in (f"{head.name}:{name}", name))
            place, number = next((places[each] for each in found if each in places), None), truth_in(name)
            if place is None and is_head and number in range(len(head.classes)):
                place = int(number or 0)
            if place is not None:
                values[code, place] = 1
            elif number is not None and not number >= 0:
                values[code] = _signs(number)
            else:
                message = f"`{name[:40]}` is no {'class of this head' if is_head else 'label'}; respell or remove it"
                heading = format_name(table.schema.names[position])
                raise table.cell_error(batch, int((codes == code).argmax()), position, heading, message)
    return values[codes]


def _names_in(text: str, matcher: HeadingMatcher | None = None) -> list[str]:
    """Of one name, a list as Python or JSON writes it, or names between bars, semicolons, commas or spaces."""
    if matcher and matcher.label_of(text) is not None:
        return [text]
    if re.fullmatch(r"[\[({].*[\])}]", text, re.DOTALL) and (quoted := _QUOTED.findall(text := text[1:-1])):
        with suppress(SyntaxError, ValueError):
            return list(map(ast.literal_eval, quoted))
    separator = next((each for each in "|;," if each in text), None)
    return [name.strip() for name in text.split(separator) if name.strip()]


def _list_columns(names: Sequence[str]) -> list[int]:
    """By their headings. Beside `true_labels`, a column `labels` holds predictions."""
    true = [(each := _TRUE_NAME.fullmatch(name)) and each[1] for name in names]
    by_heading = (
        [at for at, name in enumerate(each) if (name or "").casefold() in _LIST_HEADINGS] for each in (true, names)
    )
    return next(filter(None, by_heading), [])


def _labels_in(table: Table, batches: list[Batch]) -> Labels:
    """The names that a column of lists holds, or else the columns of true labels."""
    names = table.schema.names
    if not table.has_header:
        return Labels(len(names))
    columns = [at for at, name in enumerate(names) if name and _is_label_column(batches, at)]
    for position in (at for at in _list_columns(names) if at not in columns):
        texts = {text for batch in batches for text in distinct_texts(batch.data.column(position))[0]}
        found = _listed_names(table, names[position], texts)
        break
    else:
        found = [names[at] for at in columns]
        # Beside scores, the true labels are headed true_cat and so on.
        found = [each[1] for name in found if (each := _TRUE_NAME.fullmatch(name))] or found
    if not found:
        raise table.error("found no columns of 0 and 1, and no column of names headed `labels`")
    return Labels(len(found), tuple(found))


def _is_label_column(batches: list[Batch], position: int) -> bool:
    """A few other cells do not count against it, so that they are reported."""
    binary = other = 0
    for texts, codes in (distinct_texts(batch.data.column(position)) for batch in batches):
        for value, count in zip(map(truth_in, texts), np.bincount(codes).tolist(), strict=False):
            binary += count if value in (0, 1) else 0
            other += count if value is None or (value > 0 and value != 1) else 0
    return binary > _CELLS_PER_FAULT * other


def _listed_names(table: Table, heading: str, texts: set[str]) -> list[str]:
    """In alphabetical order, or by size if they are numbers."""
    spaced = sorted(text for text in texts if " " in text and not re.search(r"[|;,\[]", text))
    if spaced and not any(re.search(r"[|;,\[]", text) for text in texts):
        raise table.error(f"in {format_name(heading)}, `{spaced[0][:40]}` may be one name or several; give --labels")
    lists = [*map(_names_in, texts.difference(spaced)), spaced]
    if any(len(each) > 2 and set(each) <= {"0", "1", "0.0", "1.0"} for each in lists):
        raise table.error(f"{format_name(heading)} holds lists of 0 and 1; give each label a column of its own")
    return sorted(set[str]().union(*lists), key=lambda name: (len(name) if name.isdecimal() else math.inf, name))
