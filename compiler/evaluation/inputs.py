"""Opens what is given as scores or true labels: a path or a frame as a table, and the rest as a tensor."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from scipy.sparse import issparse
from torch import Tensor

from ...runtime.files import file_error
from ...runtime.stored.format_rules import format_label
from ...runtime.stored.rules import Labels
from ..driver.score_values import Fault, Indices
from ..scores.opening import open_table
from ..scores.tables import Batch, Table
from ..scores.text_tables import HeaderTest

_TORCH_TYPES = (np.float16, np.float32, np.bool_, np.uint8, np.int8, np.int16, np.int32, np.int64)


@dataclass
class Rows:
    """`values` has a column for each label, read from `positions`. `others` has the other columns, by heading."""

    name: str
    labels: Labels
    values: Tensor
    positions: Sequence[int] = ()
    others: dict[str, list[pa.Array]] = field(default_factory=dict)
    empty_rows: Sequence[int] = ()
    # False if the labels were given by name, which leaves their order open.
    has_label_columns: bool = True
    # Of the sequences, if the rules link steps.
    lengths: Indices | None = None
    warnings: Sequence[str] = ()
    # The rows of true labels that hold a -100.
    masked: Indices | tuple[()] = ()

    def keep_others(self, batch: Batch) -> None:
        by_heading = {name: position for position, name in enumerate(batch.data.schema.names)}
        for position in set(by_heading.values()).difference(self.positions):
            self.others.setdefault(batch.data.field(position).name, []).append(batch.data.column(position))

    def check(self, fault: Fault | None, first_row: int = 0) -> None:
        if fault:
            place = f"row {first_row + fault[0]} (counted from 0), column {format_label(fault[1], self.labels)}"
            raise file_error(self.name, f"{place}: {fault[2]}")


class _Frame(Table):
    format = "parquet"

    def __init__(self, name: str, frame: Any) -> None:
        columns = [np.asarray(frame[heading]) for heading in frame.columns]
        for position, column in enumerate(columns):
            try:
                columns[position] = pa.array(column, from_pandas=True)
            except (pa.ArrowException, OverflowError):  # Such as ids of mixed types.
                columns[position] = pa.array(map(str, column), pa.string())
        self._data = pa.table(columns, [str(heading).strip() for heading in frame.columns])
        super().__init__(name, self._data.schema, None)

    def _read(self, size: int) -> Iterator[tuple[pa.RecordBatch, tuple[()]]]:
        return ((data, ()) for data in self._data.to_batches(size))


def is_table(given: Any) -> bool:
    return isinstance(given, str | os.PathLike) or hasattr(given, "columns")


@contextmanager
def opened(given: Any, name: str, is_header: HeaderTest) -> Iterator[tuple[Table, Batch, Iterator[Batch]]]:
    """The table, its first batch, which shows what the columns hold, and all its batches."""
    is_frame = hasattr(given, "columns")
    with nullcontext(_Frame(name, given)) if is_frame else open_table(os.fspath(given), is_header) as table:
        first = next(batches := table.batches())
        yield table, first, chain([first], batches)


def array_rows(given: Any, name: str, labels: Labels | None) -> Rows:
    """Floats keep their type, which decides how a score on a threshold is read. The values may be the caller's own."""
    if isinstance(given, Tensor):
        values = given.detach().cpu().to_dense()
    else:
        given = given.toarray() if issparse(given) else given
        keeps_type = isinstance(given, np.ndarray) and given.dtype in _TORCH_TYPES
        try:
            array = np.ascontiguousarray(given, None if keeps_type else np.float64)
            values = torch.from_numpy(np.require(array, requirements="W"))
        except (TypeError, ValueError, RuntimeError) as error:
            raise file_error(name, f"expected a tensor, an array or equal lists of numbers: {error}") from error
    labels = labels or Labels(max((*values.shape[-1:], 1)))
    if values.shape[-1:] != (labels.count,):
        raise file_error(name, f"expected the shape (..., {labels.count}), found {tuple(values.shape)}")
    return Rows(name, labels, values.reshape(-1, labels.count))
