"""A table of any format, read a batch of rows at a time. It knows nothing of labels or rules."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from ...runtime.errors import ShieldError
from ...runtime.files import file_error
from ...runtime.text import printable
from ..driver.score_values import Indices

Format = Literal["text", "npy", "parquet"]

BATCH_VALUES = 1 << 18
# Arrow takes some microseconds for each column of a batch, however short that is.
FEWEST_ROWS = 256


@dataclass(frozen=True)
class Batch:
    """In a text file, `lines` has each row's line number and text. `lengths` are those of its sequences."""

    first_row: int
    data: pa.RecordBatch
    lines: Sequence[tuple[int, str]] = ()
    lengths: Indices | None = None


class Table:
    format: Format
    has_header = True

    def __init__(self, name: str, schema: pa.Schema, rows: int | None) -> None:
        """`rows` serves the progress bar, and may be an estimate."""
        self.name, self.schema, self.rows = name, schema, rows
        # For each row of empty cells that was skipped, the number of rows before it.
        self.empty_rows: list[int] = []

    def batches(self, most_rows: int = BATCH_VALUES) -> Iterator[Batch]:
        """At least one, even if there are no rows."""
        first_row = 0
        for data, lines in self._read(min(most_rows, max(FEWEST_ROWS, BATCH_VALUES // max(len(self.schema), 1)))):
            yield Batch(first_row, data, lines)
            first_row += len(data)
        if not first_row:
            yield Batch(0, pa.RecordBatch.from_pylist([], self.schema))

    def error(self, message: str, line: tuple[int, str] | None = None, position: int = 0) -> ShieldError:
        """In a text file, it points to the cell at `position` in the `line`."""
        return file_error(self.name, message)

    def cell_error(self, batch: Batch, row: int, position: int, label: str, message: str) -> ShieldError:
        place = f"row {batch.first_row + row} (counted from 0), column {label}"
        return self.error(f"{place}: {message}", batch.lines[row] if batch.lines else None, position)

    def _read(self, size: int) -> Iterator[tuple[pa.RecordBatch, Sequence[tuple[int, str]]]]:
        raise NotImplementedError


@contextmanager
def reporting_damage(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except ShieldError:
        raise
    except Exception as error:  # Each decompressor and reader has errors of its own.
        message = f"cannot read this {kind}, which may be damaged or cut short: {printable(str(error).strip())}"
        raise file_error(name, message) from None
