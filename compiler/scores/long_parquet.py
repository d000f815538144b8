"""Rows of (id, label, score) in a Parquet file."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...runtime.files import file_error
from ...runtime.stored.manifest import Manifest
from ..driver.column_names import HeadingMatcher
from ..driver.score_values import Indices
from .blocks import Results
from .long_scores import LongFile, find_roles
from .parquet import dtype_of, holds_numbers, numbers_in, reporting_damage

_ROWS_AT_A_TIME = 1 << 16


class LongParquet(LongFile):
    format = "parquet"

    def __init__(self, stream: BinaryIO, name: str, manifest: Manifest, holds_truth: bool) -> None:
        super().__init__(name, manifest, holds_truth)
        with reporting_damage(name):
            table = pq.ParquetFile(stream).read(use_threads=False)
        # Arrow cannot take rows from a column of views.
        for position in (place for place, kind in enumerate(table.schema.types) if kind == pa.string_view()):
            field = table.field(position).with_type(pa.large_string())
            table = table.set_column(position, field, table.column(position).cast(field.type))
        table = self._table = table.combine_chunks()
        matcher, columns = HeadingMatcher(manifest), table.columns
        names = [_numbered(each)[0] if _holds_names(each.type) else [] for each in columns[:3]]
        labelled = [bool(matcher.match(each, by_index=False)) for each in names]
        labelled = (labelled if any(labelled) else list(map(bool, names))) + [False] * len(columns[3:])
        ways = find_roles(table.column_names, labelled, [holds_numbers(each.type) for each in columns], holds_truth)
        if len(ways) != 1:
            raise self._no_roles(ways)
        roles = self._roles = ways[0]
        for role, column in (("id", columns[roles.id]), ("label", columns[roles.label])):
            if not _holds_names(column.type):
                raise file_error(name, f"the {role}s are of type {column.type}; cast them to strings or integers")
            if column.null_count:
                raise self._error(column.to_pylist().index(None), f"the {role} is missing")
        stored = np.dtype(bool) if roles.score is None else dtype_of(table.field(roles.score), name)
        self.dtypes = [stored]
        if roles.score is not None and columns[roles.score].null_count and not holds_truth:
            raise self._error(columns[roles.score].to_pylist().index(None), "the score is missing")
        scores = np.ones(len(table)) if roles.score is None else numbers_in(columns[roles.score].combine_chunks())
        self.ids, id_of = _numbered(columns[roles.id])
        self._load(id_of, *_numbered(columns[roles.label]), scores.astype(self.dtype), stored.kind != "f")

    def tables(self, results: Results) -> Iterator[pa.Table]:
        edits, roles, table = self.edits(results), self._roles, self._table
        assert roles.score is not None
        # The labels that are added may not fit the narrow codes of a categorical column.
        field = table.field(roles.label)
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        coded = pa.dictionary(pa.int32(), kind) if pa.types.is_dictionary(field.type) else kind
        fields = [
            each.with_nullable(True) if place not in vars(roles).values() else each
            for place, each in enumerate(table.schema)
        ]
        fields[roles.label] = field.with_type(coded)
        schema = pa.schema(fields, table.schema.metadata)
        try:
            added_labels = pa.array(self._spellings).take(edits.labels).cast(kind)
        except pa.ArrowInvalid:
            raise file_error(self.name, f"a label to add is no {kind}; cast the labels to strings") from None
        for first in range(0, max(len(table), 1), _ROWS_AT_A_TIME):
            rows = np.arange(first, min(first + _ROWS_AT_A_TIME, len(table)))
            added = slice(*np.searchsorted(edits.after, [first, first + _ROWS_AT_A_TIME]))
            order = np.argsort(sources := np.concatenate([rows, edits.after[added]]), kind="stable")
            columns = table.take(pa.array(sources[order], mask=order >= len(rows))).columns
            columns[roles.id] = table.column(roles.id).take(sources[order])
            labels = [table.column(roles.label).take(rows).cast(kind).combine_chunks(), added_labels[added]]
            labels = pa.concat_arrays(labels).take(order)
            columns[roles.label] = labels if coded == kind else labels.dictionary_encode()
            scores = np.concatenate([edits.scores[rows], edits.added_scores[added]])[order]
            columns[roles.score] = pa.array(scores.astype(self.dtypes[0]))
            yield pa.table(columns, schema=schema)

    def _where(self, row: int) -> str:
        return f"row {row} (counted from 0)"


def _holds_names(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _holds_names(kind.value_type)
    return pa.types.is_integer(kind) or kind in (pa.string(), pa.large_string())


def _numbered(column: pa.ChunkedArray) -> tuple[list[str], Indices]:
    """The distinct values as text, and the number of each row's value."""
    coded = column.cast(pa.large_string()).fill_null("").combine_chunks().dictionary_encode()
    return coded.dictionary.to_pylist(), coded.indices.to_numpy()
