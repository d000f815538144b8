"""Parquet files with a column for each label. Every column keeps its type."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...runtime.files import file_error
from ...runtime.stored.format_rules import format_name
from ...runtime.stored.manifest import Manifest
from ...runtime.text import printable
from ..driver.column_names import BadHeader, HeadingMatcher
from ..driver.score_values import Matrix, format_place
from .blocks import Block, Results, ScoreFile
from .converting import as_text

# Each column is read through a buffer of its own, in place of a whole row group.
_BUFFER_BYTES = 1 << 14
# Arrow takes some microseconds for each column of a batch, however short that is.
_FEWEST_ROWS = 256


class WideParquet(ScoreFile):
    format = "parquet"

    def __init__(self, stream: BinaryIO, name: str, manifest: Manifest, holds_truth: bool) -> None:
        super().__init__(name, manifest, holds_truth)
        with reporting_damage(name):
            self._file = pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            schema = self._schema = self._file.schema_arrow
        try:
            self._columns = HeadingMatcher(manifest, "file").columns(schema.names)
        except BadHeader as error:
            advice = "; for rows of id, label and score, add --long" if "label" in schema.names else ""
            raise file_error(name, f"{error}{advice}") from None
        labelled = set(self._columns)
        self.others = {position: each for position, each in enumerate(schema.names) if position not in labelled}
        self.dtypes = [dtype_of(schema.field(position), name) for position in self._columns]
        # Scores are corrected in the widest type, and only float32 is allowed for when they are narrowed again.
        groups = [[self.dtypes[label] for label in head.classes] for head in manifest.labels.softmax]
        is_mixed = any(len(set(group)) > 1 for group in groups) or (np.float16 in self.dtypes and self.dtype != "f2")
        if is_mixed and not holds_truth:
            raise file_error(name, "these scores could not be rounded safely; cast the labels' columns to one type")

    def blocks(self, stop: int | None = None) -> Iterator[Block]:
        first_row = 0
        for batch in self._batches():
            batch = batch if stop is None else batch.slice(0, stop - first_row)
            scores = np.empty((len(self._columns), len(batch)), self.dtype)
            for label, column in enumerate(map(batch.column, self._columns)):
                if column.null_count and not self.holds_truth:
                    place = format_place(first_row + column.to_pylist().index(None), label, self.manifest)
                    raise file_error(self.name, f"{place}: the score is missing")
                scores[label] = numbers_in(column)
            yield self._typed_block(first_row, scores.T, batch)
            if (first_row := first_row + len(batch)) == stop:
                return

    def tables(self, results: Results) -> Iterator[pa.Table]:
        for block, corrected in results:
            columns = block.origin.columns
            for position, dtype, scores in zip(self._columns, self.dtypes, corrected.T, strict=True):
                with np.errstate(over="ignore"):
                    columns[position] = pa.array(scores.astype(dtype))
            yield pa.table(columns, schema=self._schema)

    def cells(self, block: Block, position: int) -> list[str]:
        texts: list[str] = as_text(pa.chunked_array([block.origin.column(position)])).to_pylist()
        return texts

    def _batches(self) -> Iterator[pa.RecordBatch]:
        if not self._file.metadata.num_rows:
            yield pa.RecordBatch.from_pylist([], self._schema)
        with reporting_damage(self.name):
            # A reader of several groups keeps hold of those that it has passed.
            for group in range(self._file.num_row_groups):
                yield from self._file.iter_batches(max(self._block_rows, _FEWEST_ROWS), [group], use_threads=False)


def holds_numbers(kind: pa.DataType) -> bool:
    return any(is_kind(kind) for is_kind in (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean))


def dtype_of(field: pa.Field, name: str) -> np.dtype[Any]:
    if not holds_numbers(field.type) and not pa.types.is_null(field.type):
        found = f"the column {format_name(field.name)} holds {printable(str(field.type))}"
        raise file_error(name, f"{found}; cast it to floats, or to integers or bools for annotations")
    return numbers_in(pa.nulls(0, field.type)).dtype  # Not to_pandas_dtype, which may import pandas.


def numbers_in(column: pa.Array) -> Matrix:
    """A null is NaN."""
    numbers: Matrix = (column.cast(pa.float64()) if column.null_count else column).to_numpy(zero_copy_only=False)
    return numbers


@contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise file_error(name, f"cannot read this Parquet file: {printable(str(error).strip())}") from None
