"""Writes Arrow tables as Parquet or as text, and finds types for the columns of text."""

import json
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .cells import joined, quoted, spelled

_ROW_GROUP_BYTES = 1 << 25


def write_parquet(stream: BinaryIO, tables: Iterator[pa.Table]) -> None:
    group = [next(tables)]
    schema, size = group[0].schema, 0
    # Scores seldom repeat, so a dictionary of them costs time and saves nothing.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(stream, schema, use_dictionary=repeating) as writer:
        for table in tables:
            if (size := size + group[-1].nbytes) > _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                group, size = [], 0
            group.append(table)
        writer.write_table(pa.concat_tables(group))


def write_text(stream: BinaryIO, tables: Iterator[pa.Table], delimiter: str) -> None:
    first = next(tables)
    names = (name if re.fullmatch(r"\w+", name) else '"' + name.replace('"', '""') + '"' for name in first.column_names)
    stream.write(f"{delimiter.join(names)}\n".encode())
    for table in chain([first], tables):
        columns = []
        for column in table.columns:
            cells = as_text(column)
            if not pa.types.is_floating(column.type):
                cells = quoted(cells, pc.match_substring_regex(cells, rf'["\r\n{delimiter}]|^[\s#]|\s$'))
            columns.append(cells)
        stream.write(joined(pc.binary_join_element_wise(pc.binary_join_element_wise(*columns, delimiter), "\n", "")))


def as_text(chunks: pa.ChunkedArray) -> pa.Array:
    """A null is empty, a list or a struct is JSON, and bytes that are not text are hexadecimal."""
    column = chunks.combine_chunks()
    if pa.types.is_floating(column.type):
        numbers = column.cast(pa.float32()) if column.type == pa.float16() else column
        texts = spelled(numbers.fill_null(0).to_numpy())
        texts = pc.if_else(
            pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-")), pc.binary_join_element_wise(texts, ".0", ""), texts
        )
        return pc.if_else(column.is_null(), "", texts)
    if column.type == pa.bool_():
        return pc.if_else(column, "True", "False").fill_null("")
    # Arrow would write a duration without its unit.
    if not isinstance(column.type, pa.BaseExtensionType | pa.DurationType):
        try:
            return column.cast(pa.string()).fill_null("")
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass
    return pa.array([_format_value(value) for value in column.to_pylist()], pa.string())


def widened(table: pa.Table, names: Sequence[str]) -> pa.Table:
    """With floats as float64, whose text then reads back to the very same values."""
    return pa.table([each.cast(pa.float64()) if pa.types.is_floating(each.type) else each for each in table], names)


def typed(tables: Iterator[pa.Table], whole_types: Mapping[int, str]) -> Iterator[pa.Table]:
    """A column gets a type only if every cell reads back the same, so 007 stays text. The last row may decide that."""
    first = next(tables)
    any_type = ["int64", "float64", "bool"]
    fitting = [
        any_type if field.type == pa.string() else [whole_types[position]] if position in whole_types else []
        for position, field in enumerate(first.schema)
    ]
    filled = [False] * len(fitting)
    with tempfile.TemporaryFile() as spool:
        with pa.ipc.new_stream(spool, first.schema) as writer:
            for table in chain([first], tables):
                writer.write_table(table)
                for position, column in enumerate(table.columns):
                    if fitting[position] and len(cells := _with_nulls(column).drop_null()):
                        filled[position] = True
                        fitting[position] = [kind for kind in fitting[position] if _reads_back(cells, kind)]
        spool.seek(0)
        kinds = [each[0] if each and is_filled else None for each, is_filled in zip(fitting, filled, strict=True)]
        names = _distinct(first.column_names)
        for batch in chain([first[:0]], pa.ipc.open_stream(spool)):
            columns = zip(batch.columns, kinds, strict=True)
            yield pa.table([_with_nulls(column).cast(kind) if kind else column for column, kind in columns], names)


def _with_nulls(column: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(column, ""), None, column) if column.type == pa.string() else column


def _reads_back(cells: pa.ChunkedArray, kind: str) -> bool:
    try:
        values = cells.cast(kind)
    except pa.ArrowInvalid:
        return False
    if cells.type != pa.string():
        return bool(values.cast(cells.type) == cells)
    ours, theirs = (pc.replace_substring_regex(each, r"\.0$", "") for each in (as_text(values), cells.combine_chunks()))
    return bool(pc.ascii_lower(ours) == pc.ascii_lower(theirs)) if kind == "bool" else bool(ours == theirs)


def _distinct(names: Sequence[str]) -> list[str]:
    """Readers of Parquet look a column up by its name."""
    first = {name: position for position, name in reversed(list(enumerate(names)))}
    return [
        name if name and first[name] == place else f"{name or 'column'}_{place}" for place, name in enumerate(names)
    ]


def _format_value(value: object) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=_format_value)
    return "" if value is None else value.hex() if isinstance(value, bytes) else str(value)
