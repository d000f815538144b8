"""Finds the sequences in a table of scores, and cuts its batches between them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...runtime.errors import ShieldError
from ...runtime.stored.format_rules import format_name
from ...runtime.stored.manifest import Manifest
from ..driver.sequence_rows import IdColumns, check_sequence, id_columns, recurring_ids, run_lengths
from .binary_tables import ArrayTable
from .cells import distinct_texts
from .tables import Batch, Table

_Ids = NDArray[Any]


def sequence_ids(table: Table, manifest: Manifest, given: IdColumns) -> Callable[[Batch], _Ids] | None:
    """What gives each row's sequence, if the rules link steps."""
    if manifest.sequence and isinstance(table, ArrayTable):
        if given is not None or len(table.shape) < 3:
            raise table.error("the rules link steps, so an array is (sequences, steps, labels), without --sequence")
        steps = max(table.shape[-2], 1)
        return lambda batch: (batch.first_row + np.arange(len(batch.data))[:, None]) // steps
    check_sequence(manifest, given is not None, "--sequence")
    if given is None:
        return None
    names = table.schema.names
    try:
        columns = id_columns(given, names, "--sequence")
    except ShieldError as error:
        raise table.error(str(error)) from None

    def ids(batch: Batch, column: str) -> _Ids:
        texts, codes = distinct_texts(batch.data.column(column))
        if "" in texts:
            row = int(np.flatnonzero(codes == texts.index(""))[0])
            raise table.cell_error(batch, row, names.index(column), format_name(column), "the sequence is missing")
        return np.array(texts, object)[codes]

    return lambda batch: np.stack([ids(batch, column) for column in columns], 1)


def whole_sequences(batches: Iterable[Batch], ids_of: Callable[[Batch], _Ids], warnings: list[str]) -> Iterator[Batch]:
    """With their `lengths`. The last sequence of a batch waits for its end."""
    waiting: list[tuple[Batch, _Ids]] = []
    seen: set[Any] = set()
    recurring: list[str] = []

    def joined() -> Batch:
        parts, ids = [batch for batch, _ in waiting], np.concatenate([ids for _, ids in waiting])
        if ids.dtype == object and not recurring:  # The ids of an array are its own indices.
            recurring.extend(recurring_ids(ids, seen))
        columns = map(pa.concat_arrays, zip(*(batch.data.columns for batch in parts), strict=True))
        data = pa.record_batch(list(columns), schema=parts[0].data.schema)
        return Batch(parts[0].first_row, data, [line for batch in parts for line in batch.lines], run_lengths(ids))

    for batch in batches:
        ids = ids_of(batch)
        start = len(ids) - int(run_lengths(ids)[-1:].sum())
        if start or (waiting and len(ids) and (waiting[-1][1][-1:] != ids[0]).any()):
            waiting.append((replace(batch, data=batch.data[:start], lines=batch.lines[:start]), ids[:start]))
            yield joined()
            waiting.clear()
        waiting.append((Batch(batch.first_row + start, batch.data[start:], batch.lines[start:]), ids[start:]))
    yield joined()
    warnings += recurring
