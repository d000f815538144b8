"""Scores in rows of id, label and score. To the shield, each id is a row in which a missing score is 0.

The rows are held as they come, and only a block of ids at a time is spread over all the labels.
"""

from collections.abc import Iterator
from itertools import permutations

import numpy as np
import pyarrow as pa

from ...runtime.stored.format_rules import in_quotes
from ...runtime.stored.manifest import Manifest
from ...runtime.stored.rules import Labels
from ...runtime.text import counted, shortened
from ..driver.column_names import HeadingMatcher, headings
from ..driver.score_values import Indices, first_fault, first_head_fault, first_truth_fault, score_in
from . import tables
from .cells import NumberColumns, as_text, distinct_texts, holds_numbers
from .tables import Table
from .text_tables import TextTable
from .wide import Block, Results

_ROLES = ("id", "label", "score")


def is_long_header(matcher: HeadingMatcher, cells: list[str]) -> bool | None:
    if set(_ROLES) <= {cell.casefold() for cell in cells}:
        return True
    return False if any(score_in(cell) is not None or matcher.label_of(cell) is not None for cell in cells) else None


class LongScores:
    """True labels need no column of scores, since those that are listed are true."""

    def __init__(self, table: Table, manifest: Manifest, holds_truth: bool = False) -> None:
        self.table, self.manifest, self.warnings, self.added_rows = table, manifest, list[str](), 0
        if manifest.sequence:
            raise table.error(
                "the rules link steps, so the scores need a row for each step and a column for each label"
            )
        if table.format == "npy":
            raise table.error("an array has a column for each label; leave out --long")
        if manifest.settings.scores == "logits":
            raise table.error("--long takes probabilities, since a missing score is 0; compile without --scores logits")
        matcher, batches, scores, is_words = HeadingMatcher(manifest.labels), [], [], []
        for batch in table.batches():
            if not batch.first_row:
                self._id, self._label, *score = _find_roles(table, batch.data, matcher, holds_truth)
                self.columns = NumberColumns(table, score, holds_truth)
            values, is_word = self.columns.read(batch.data) if score else (np.ones((len(batch.data), 1)), None)
            if fault := first_truth_fault(values) if holds_truth else first_fault(values, manifest, is_word):
                self.columns.check(batch, (*fault[:2], fault[2].partition(", or for logits")[0]), Labels(1, ("score",)))
            # Arrow cannot take rows from a column of views, and a dictionary may have no room for more labels.
            columns = [
                each.cast(pa.large_string()) if each.type == pa.string_view() else each for each in batch.data.columns
            ]
            if pa.types.is_dictionary(columns[self._label].type):
                columns[self._label] = columns[self._label].dictionary_decode()
            for role, position in (("id", self._id), ("label", self._label)):
                if (row := as_text(columns[position]).index("").as_py()) >= 0:
                    raise table.cell_error(batch, row, position, role, f"the {role} is missing")
            batches.append(pa.record_batch(columns, table.schema.names))
            scores.append(values[:, 0])
            is_words.append(is_word is not None and is_word.all())
        models = [line for line in table.cafa_lines if line[1][:5] == "MODEL"] if isinstance(table, TextTable) else []
        if models[1:]:
            raise table.error("a second model starts here; put each one in a file of its own", models[1])

        self._data, self._scores = pa.Table.from_batches(batches).combine_chunks(), np.concatenate(scores)
        is_whole = table.format == "text" and not self.columns.decimal_mark and np.isin(self._scores, (0, 1)).all()
        self._is_annotated = bool(is_whole or all(is_words)) and not holds_truth
        self.whole_types = dict.fromkeys(score, "bool" if all(is_words) else "int64") if self._is_annotated else {}
        # The fewest decimal places, from six on, that hold every score of a text file.
        fitting = (each for each in range(6, 10) if (self._scores.round(each) == self._scores).all())
        self.decimals = next(fitting, None) if table.format == "text" else None
        texts, codes = distinct_texts(self._data.column(self._id).combine_chunks())
        numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}  # Padding makes no other id.
        self.ids, self._id_of = list(numbers), np.array([numbers[text] for text in texts], np.int64)[codes]
        self._label_of, self.rows = self._read_labels(matcher), len(self.ids)

        known = np.flatnonzero(self._label_of >= 0)
        pairs = self._id_of[known] * manifest.labels.count + self._label_of[known]
        order = np.lexsort((self._scores[known], pairs))
        self._sorted_rows, self._is_highest = known[order], np.diff(pairs[order], append=-1) != 0
        self._starts = np.searchsorted(self._id_of[self._sorted_rows], np.arange(len(self.ids) + 1))
        if (repeats := int((~self._is_highest).sum())) and score:
            self.warnings.append(f"{counted(repeats, 'repeat')} of an id and a label; the highest score counts")

    def blocks(self) -> Iterator[Block]:
        size = max(16, tables.BATCH_VALUES // (self.manifest.labels.count + len(self.manifest.statements) // 64))
        for first in range(0, len(self.ids), size):
            yield self._block(first, min(first + size, len(self.ids)))

    def block_of(self, row: int) -> tuple[Block, str]:
        """The block of that row's id alone."""
        if row >= (rows := len(self._scores)):
            raise self.table.error(f"there is no row {row}: the file has {counted(rows, 'row')}, counted from 0")
        number = int(self._id_of[row])
        return self._block(number, number + 1), f"all of {self.place_of(number)}"

    def place_of(self, row: int) -> str:
        return f"the id {in_quotes(shortened(self.ids[row], 60))}"

    def written(self, results: Results, for_text: bool) -> Iterator[pa.RecordBatch]:
        """A label that rises above 0 gets a row after the last one of its id."""
        scores, last_rows = self._scores.copy(), np.zeros(len(self.ids), np.int64)
        np.maximum.at(last_rows, self._id_of, np.arange(len(scores)))
        parts = [(np.arange(len(scores)), np.full(len(scores), -1), scores)]
        for block, corrected in results:
            places = self._id_of[block.origin] - block.first_row, self._label_of[block.origin]
            scores[block.origin], is_added = corrected[places], corrected != 0
            is_added[places] = False
            ids, labels = is_added.nonzero()
            parts.append((last_rows[block.first_row + ids], labels, corrected[ids, labels]))
        sources, labels, new = map(np.concatenate, zip(*parts, strict=True))
        order, self.added_rows = np.argsort(sources, kind="stable"), len(sources) - len(scores)
        fields, (score,) = list(self.table.schema), self.columns.positions
        for chosen in np.array_split(order, 1 + len(order) // tables.BATCH_VALUES):
            rows, is_new = sources[chosen], labels[chosen] >= 0
            columns = [
                column.take(pa.array(rows, mask=None if position in (self._id, score) else is_new)).combine_chunks()
                for position, column in enumerate(self._data.columns)
            ]
            try:
                added = self._spellings.take(pa.array(labels[chosen], mask=~is_new))
                columns[self._label] = columns[self._label].fill_null(added.cast(columns[self._label].type))
            except pa.ArrowInvalid:
                raise self.table.error("a label to add is no integer; cast the labels to strings") from None
            data = pa.record_batch(columns, self._data.column_names)
            columns = self.columns.written(data, self._scores[rows, None], new[chosen, None], for_text)
            if pa.types.is_dictionary(fields[self._label].type):
                columns[self._label] = columns[self._label].dictionary_encode()
            roles = dict(zip((self._id, self._label, score), _ROLES, strict=True))
            names = [field.name or roles.get(position, "") for position, field in enumerate(fields)]
            yield pa.record_batch(columns, names, metadata=self.table.schema.metadata)

    def _block(self, first: int, end: int) -> Block:
        span = slice(self._starts[first], self._starts[end])
        rows = self._sorted_rows[span][self._is_highest[span]]
        scores = np.zeros((end - first, self.manifest.labels.count), self._scores.dtype)
        scores[self._id_of[rows] - first, self._label_of[rows]] = self._scores[rows]
        annotated = np.broadcast_to(True, scores.shape) if self._is_annotated else None
        if fault := first_head_fault(scores, self.manifest, annotated):
            raise self.table.error(f"{self.place_of(first + fault[0])}: {fault[2]}")
        return Block(first, scores, annotated, self._sorted_rows[span])

    def _read_labels(self, matcher: HeadingMatcher) -> Indices:
        """Each row's label, or -1. It also learns how the file spells labels, for the rows that are added."""
        column = as_text(self._data.column(self._label).combine_chunks())
        (texts, codes), labels = distinct_texts(column), self.manifest.labels
        by_name = any(matcher.label_of(text) is not None for text in texts)
        found = [matcher.label_of(text, by_index=not by_name) for text in texts]
        first_rows = np.unique(codes, return_index=True)[1]
        used = {label: code for code, label in reversed(list(enumerate(found))) if label is not None}
        index = "{}" if all(texts[code].isdigit() for code in used.values()) else "y_{}"
        spellings: list[str | bytes] = [
            name if by_name and (labels.name(label) or index != "{}") else index.format(label)
            for label, name in enumerate(headings(labels))
        ]
        for label, code in used.items():  # As bytes, in the file's own encoding.
            spellings[label] = column[first_rows[code]].as_buffer().to_pybytes()
        self._spellings = pa.array(spellings, pa.binary()).view(pa.string())
        label_of = np.array([-1 if label is None else label for label in found], np.int64)[codes]
        if len(unknown := np.flatnonzero(label_of < 0)):
            first = f"{in_quotes(shortened(texts[codes[unknown[0]]], 60))}, in row {unknown[0]} (counted from 0)"
            if not used:
                raise self.table.error(f"the shield has none of these labels, of which the first is {first}")
            rows = f"{counted(len(unknown), 'row')} with a label that the shield lacks"
            self.warnings.append(f"no rule applies to {rows}; the first is {first}")
        return label_of


def _find_roles(table: Table, data: pa.RecordBatch, matcher: HeadingMatcher, holds_truth: bool) -> tuple[int, ...]:
    """The positions of the id, the label and the score: by their headings, else by their contents, else in order."""
    names = [name.casefold() for name in table.schema.names]
    texts = [distinct_texts(column)[0] for column in data.columns[:3]]
    labelled = [any(matcher.label_of(text) is not None for text in each) for each in texts]
    numeric = [
        any(score_in(text) is not None for text in each) if table.format == "text" else holds_numbers(kind)
        for each, kind in zip(texts, table.schema.types, strict=False)
    ]
    orders = permutations(range(3)) if len(names) == 3 else [(0, 1, 2)] if len(names) > 3 else []
    ways = [each for each in orders if (labelled[each[1]] or not any(labelled)) and numeric[each[2]]]
    ways = [each for each in ways if each[2] == 2][:1] or ways
    if all(names.count(role) == 1 for role in _ROLES):
        ways = [tuple(map(names.index, _ROLES))]
    elif holds_truth and not ways and any(labelled[1:2]):
        ways = [(0, 1)]
    if len(ways) != 1:
        fault = "the columns could be read in two ways" if ways else "found no rows of an id, a label and a score"
        advice = "head the columns id, label and score, and spell labels as the shield does"
        raise table.error(f"{fault}; {advice}, such as {in_quotes(headings(matcher.labels)[-1])}")
    if pa.types.is_floating(kind := data.field(ways[0][1]).type):
        raise table.error(f"the labels are of type {kind}; cast them to strings or integers")
    return ways[0]
