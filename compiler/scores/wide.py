"""Scores in a table with a column for each label."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ...runtime.stored.format_rules import format_label
from ...runtime.stored.manifest import Manifest
from ...runtime.text import counted
from ..driver.column_names import BadHeader, HeadingMatcher, headings, text_headings
from ..driver.score_values import CERTAIN_LOGIT, Indices, Mask, Matrix, first_fault, first_head_fault, number_in
from ..driver.sequence_rows import IdColumns
from .added_columns import AddedColumns
from .binary_tables import ArrayTable
from .cells import NumberColumns
from .sequences import sequence_ids, whole_sequences
from .tables import Batch, Table
from .text_tables import TextTable

_OPENING_ROWS = 100
_MOST_RULE_CHECKS = 1 << 24


@dataclass(frozen=True)
class Block:
    """Rows for the shield. `annotated` marks the scores that must come back as 0 or 1."""

    first_row: int
    scores: Matrix
    annotated: Mask | None
    # What the file needs to write them back.
    origin: Any = None
    # Of its sequences, if the rules link steps.
    lengths: Indices | None = None


Results = Iterable[tuple[Block, Matrix]]


def as_scores(values: Matrix, block: Block, manifest: Manifest) -> Matrix:
    """With the block's annotations on the shield's scale."""
    if block.annotated is None or manifest.settings.scores != "logits":
        return values
    scores = values.copy()
    scores[block.annotated] = (2 * values[block.annotated] - 1) * CERTAIN_LOGIT
    return scores


class WideScores:
    def __init__(self, table: Table, manifest: Manifest, positions: list[int], sequence: IdColumns = None) -> None:
        self.table, self.manifest, self.columns = table, manifest, NumberColumns(table, positions)
        self.rows, self.warnings = table.rows, list[str]()
        # For the columns of text that hold annotations, the types that they should have in Parquet.
        self.whole_types: dict[int, str] = {}
        self.added: AddedColumns | None = None
        self._ids_of = sequence_ids(table, manifest, sequence)
        dtypes = self.columns.dtypes
        # Scores are corrected in the widest type, and only float32 is allowed for when they are narrowed again.
        is_mixed = any(len({dtypes[label] for label in head.classes}) > 1 for head in manifest.labels.softmax)
        if is_mixed or (np.float16 in dtypes and self.columns.dtype != np.float16):
            raise table.error("these scores could not be rounded safely; cast the labels' columns to one type")

    def blocks(self, batches: Iterable[Batch] | None = None) -> Iterator[Block]:
        takes_logits, is_text = self.manifest.settings.scores == "logits", self.table.format == "text"
        opens_whole = all_whole = False
        batches = batches or self.table.batches(1 + _MOST_RULE_CHECKS // (1 + len(self.manifest.written)))
        for batch in whole_sequences(batches, self._ids_of, self.warnings) if self._ids_of else batches:
            scores, annotated = self.columns.read(batch.data)
            if is_text and not batch.first_row and len(scores):
                opens_whole = all_whole = np.isin(scores[:_OPENING_ROWS], (0, 1)).all().item()
                for label, position in enumerate(self.columns.positions):
                    is_word = annotated is not None and annotated[0, label]
                    if is_word or (opens_whole and not takes_logits):
                        self.whole_types[position] = "bool" if is_word else "int64"
            if opens_whole:
                whole_rows = np.broadcast_to(np.isin(scores, (0, 1)).all(axis=1, keepdims=True), scores.shape)
                all_whole = all_whole and annotated is None and bool(whole_rows.all())
                if not takes_logits:
                    annotated = whole_rows if annotated is None else annotated | whole_rows
            fault = first_fault(scores, self.manifest, annotated) or first_head_fault(scores, self.manifest, annotated)
            self.columns.check(batch, fault, self.manifest.labels)
            yield Block(batch.first_row, scores, annotated, batch, batch.lengths)
        if self.table.empty_rows:  # This is also how pandas writes a row of NaNs.
            self.warnings.append(f"{counted(len(self.table.empty_rows), 'empty row')} held no scores to correct")
        if all_whole and takes_logits:
            advice = "if they are annotations, compile without --scores logits"
            self.warnings.append(f"every score is 0 or 1, and was read as a logit; {advice}")

    def block_of(self, row: int) -> tuple[Block, str]:
        """The block of that row alone, or of its sequence, and where it is in a text file."""

        def batches() -> Iterator[Batch]:
            for batch in self.table.batches():
                yield Batch(batch.first_row, batch.data[: row + 1 - batch.first_row], batch.lines)

        for block in self.blocks(None if self._ids_of else batches()):
            if (rows := block.first_row + len(block.scores)) > row:
                lines, at = block.origin.lines, row - block.first_row
                ends = np.array([at, at + 1]) if block.lengths is None else np.cumsum([0, *block.lengths])
                own = slice(ends[ends <= at].max(), ends[ends > at].min())
                annotated, place = block.annotated, f"line {lines[at][0]} of the file" if lines else ""
                return Block(
                    block.first_row + own.start, block.scores[own], None if annotated is None else annotated[own]
                ), place
        raise self.table.error(f"there is no row {row}: the file has {counted(rows, 'row')}, counted from 0")

    def place_of(self, row: int) -> str:
        return f"row {row} (counted from 0)"

    @property
    def added_names(self) -> list[str]:
        return self.added.names if self.added else []

    def written(self, results: Results, for_text: bool) -> Iterator[pa.RecordBatch]:
        table, labels = self.table, self.manifest.labels
        named = dict(zip(self.columns.positions, (text_headings if for_text else headings)(labels), strict=True))
        for block, corrected in results:
            columns = self.columns.written(block.origin.data, block.scores, corrected, for_text)
            added = (
                self.added.of(as_scores(corrected, block, self.manifest), self.columns.decimal_mark)
                if self.added
                else []
            )
            fields = [pa.field(name, each.type) for name, each in zip(self.added_names, added, strict=True)]
            if table.format == "parquet":
                yield pa.record_batch(
                    columns + added, schema=pa.schema([*table.schema, *fields], table.schema.metadata)
                )
                continue
            if table.format == "npy" and for_text and self.columns.dtypes[0].kind == "f":
                columns = [each.cast(pa.float64()) for each in columns]  # Its text reads back to the very same values.
            names = table.schema.names if table.has_header else [named.get(each, "") for each in range(len(columns))]
            yield pa.record_batch(columns + added, names + self.added_names)


def label_columns(
    table: Table, matcher: HeadingMatcher, prefers: Callable[[str, list[int]], bool] | None = None
) -> list[int]:
    """The position of each label's column. `prefers` chooses among several sets, as for `HeadingMatcher.columns`."""
    count, names = matcher.labels.count, table.schema.names
    sample = table.sample if isinstance(table, TextTable) else []
    if isinstance(table, ArrayTable) and len(names) != count:
        raise table.error(f"expected the shape (..., {count}), found {table.shape}")
    digits = all(cell.isdigit() for cells in (names, *sample) for cell in cells)
    if table.format == "text" and digits and set(names) <= {"0", "1"}:
        raise table.error("the first row could be a header or scores; start the file with a header of y_0, y_1...")
    if not table.has_header and count > 1 and sample[:1] == [[str(label + 1) for label in range(count)]]:
        raise table.error("the first row looks like a header that counts from 1; labels count from 0")
    filled = [
        position for position in range(len(names)) if any("".join(cells[position : position + 1]) for cells in sample)
    ]
    is_long = "label" in names or any(
        len(cells) > 2 and number_in(cells[1]) is None and matcher.label_of(cells[1]) is not None for cells in sample
    )
    try:
        if table.has_header:
            return matcher.columns(names, prefers)
        if count in (len(names), len(filled)) and not is_long:
            return list(range(count)) if len(names) == count else filled
        found = f"the first row has {counted(len(names), 'cell')} for {counted(count, 'label')}"
        raise BadHeader(f"{found}, and no header names them; add one, with {format_label(0, matcher.labels)} and so on")
    except BadHeader as error:
        raise table.error(f"{error}; for rows of id, label and score, add --long" if is_long else str(error)) from None
