"""Writes corrected scores in the format that the output's suffix names, or else in that of their input."""

import csv
import io
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from itertools import chain
from pathlib import PurePath
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from numpy.lib.format import write_array_header_1_0
from xopen import xopen

from ...runtime.files import file_error
from ..support.writing import replacing
from .binary_tables import ArrayTable
from .cells import as_text, readable
from .long import LongScores
from .tables import Format, Table
from .text_tables import TextTable
from .wide import Results, WideScores

_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), "text"),
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    ".npy": "npy",
}
_COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst")
_OTHER_FORMATS = (
    ".xlsx .xlsm .xlsb .xls .ods .numbers .json .jsonl .ndjson .xml .html .yaml .yml .md .pdf .arff .npz .pt .pth "
    ".safetensors .pkl .pickle .h5 .hdf5 .nc .zarr .mat .feather .arrow .orc .avro .db .sqlite .duckdb .rds .dta "
    ".sav .zip .7z .tar .tgz .lz4 .zstd .snappy .gzip"
)
_ROW_GROUP_BYTES = 1 << 25


def check_output(path: str, is_long: bool) -> None:
    suffix, compression = _suffixes_of(path)
    if suffix in _OTHER_FORMATS.split():
        raise file_error(path, f"cannot write {suffix}; end the name in .csv, .tsv, .csv.gz, .parquet or .npy")
    if _FORMATS.get(suffix) == "parquet" and compression:
        raise file_error(path, f"Parquet is compressed inside; leave out {compression}")
    if suffix == ".npy" and is_long:
        raise file_error(path, "an array cannot hold rows of id, label and score; end the name in .tsv or .parquet")


def output_format(path: str, table: Table) -> Format:
    return _FORMATS.get(_suffixes_of(path)[0], table.format)


def write_scores(path: str, source: WideScores | LongScores, results: Results) -> None:
    table, (suffix, compression) = source.table, _suffixes_of(path)
    with (
        replacing(path) as file,
        xopen(file, "wb", threads=0, format=compression[1:]) if compression else nullcontext(file) as stream,
    ):
        if (form := output_format(path, table)) == "npy":
            _write_array(stream, source, results)
        elif form == "text":
            added = source.added_names if isinstance(source, WideScores) else []
            _write_text(stream, source.written(results, for_text=True), table, _delimiter(suffix, table), added)
        else:
            batches = source.written(results, for_text=False)
            _write_parquet(stream, _typed(batches, source.whole_types) if table.format == "text" else batches)


def _suffixes_of(path: str) -> tuple[str, str]:
    """Those of the format and of the compression."""
    name = PurePath(PurePath(path).name.lower())
    return (PurePath(name.stem).suffix, name.suffix) if name.suffix in _COMPRESSIONS else (name.suffix, "")


def _delimiter(suffix: str, table: Table) -> str:
    """A CSV file may have semicolons; and whatever the input has, a file with the same suffix may have too."""
    named = {".csv": ",", ".tsv": "\t", ".tab": "\t"}.get(suffix)
    if not isinstance(table, TextTable):
        return named or "\t"
    is_kept = suffix == _suffixes_of(table.name)[0] or (named, table.delimiter) == (",", ";")
    return table.delimiter if is_kept or not named else named


def _write_text(
    stream: IO[bytes], batches: Iterator[pa.RecordBatch], table: Table, delimiter: str, added: list[str]
) -> None:
    first, start, end, encoding = next(batches), io.StringIO(), "", "utf-8"
    write_header = csv.writer(start, delimiter=delimiter, lineterminator="\n").writerow
    if isinstance(table, TextTable):
        keywords, encoding = [f"{text}\n" for _, text in table.cafa_lines], table.encoding
        end = "".join(text for text in keywords if text.startswith("END"))
        start.writelines([table.bom, *(text for text in keywords if not text.startswith("END"))])
        if table.has_header and delimiter == table.delimiter:
            start.write(table.header.removesuffix(delimiter) if added else table.header)
            write_header(["", *added] if added else [])
        elif table.has_header:  # Not the schema's names, which were decoded, unlike the cells.
            write_header(next(csv.reader([table.header], delimiter=table.delimiter))[-len(table.schema) :] + added)
    else:
        write_header(first.schema.names)
    for text in chain([start.getvalue()], (_as_csv(each, delimiter) for each in chain([first], batches)), [end]):
        stream.write(text.encode(encoding, errors="surrogateescape"))


def _as_csv(batch: pa.RecordBatch, delimiter: str) -> str:
    """Arrow quotes every string or none, so a batch has quotes only if some cell needs them."""
    texts = pa.record_batch(list(map(as_text, batch.columns)), [""] * batch.num_columns)
    options = partial(pyarrow.csv.WriteOptions, include_header=False, delimiter=delimiter)
    try:
        pyarrow.csv.write_csv(texts, sink := pa.BufferOutputStream(), options(quoting_style="none"))
    except pa.ArrowInvalid:
        pyarrow.csv.write_csv(texts, sink := pa.BufferOutputStream(), options())
    return str(sink.getvalue(), errors="surrogateescape")


def _write_parquet(stream: IO[bytes], batches: Iterator[pa.RecordBatch]) -> None:
    group, size = [next(batches)], 0
    # Scores seldom repeat, so a dictionary of them costs time and saves nothing.
    repeating = [field.name for field in group[0].schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(stream, group[0].schema, use_dictionary=repeating) as writer:
        for batch in batches:
            if (size := size + group[-1].nbytes) > _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
            group.append(batch)
        writer.write_table(pa.Table.from_batches(group))


def _write_array(stream: IO[bytes], source: WideScores | LongScores, results: Results) -> None:
    dtypes = source.columns.dtypes
    dtype = source.columns.dtype if any(each.kind == "f" for each in dtypes) else np.result_type(*set(dtypes))
    # The header gives the number of rows, which text shows only at its end.
    with tempfile.TemporaryFile() as rows:
        rows.writelines(corrected.astype(dtype, copy=False).tobytes() for _, corrected in results)
        shape = (rows.tell() // dtype.itemsize // len(dtypes), len(dtypes))
        shape = source.table.shape if isinstance(source.table, ArrayTable) else shape
        write_array_header_1_0(stream, {"descr": dtype.str, "fortran_order": False, "shape": shape})
        rows.seek(0)
        shutil.copyfileobj(rows, stream)


def _typed(batches: Iterator[pa.RecordBatch], whole_types: Mapping[int, str]) -> Iterator[pa.RecordBatch]:
    """A column of text gets a type only if every cell reads back the same, so 007 stays text."""
    first, fitting = next(batches), dict[int, list[str]]()
    with tempfile.TemporaryFile() as spool:  # The last row may decide a type.
        with pa.ipc.new_stream(spool, first.schema) as writer:
            for batch in chain([first], batches):
                writer.write_batch(batch)
                for position, column in enumerate(batch.columns):
                    kinds = ["int64", "float64", "bool"] if column.type == pa.string() else []
                    kinds = fitting.get(position, [whole_types[position]] if position in whole_types else kinds)
                    if kinds and len(cells := _with_nulls(column).drop_null()):
                        fitting[position] = [kind for kind in kinds if _reads_back(cells, kind)]
        spool.seek(0)
        # Readers of Parquet look a column up by its name.
        names = first.schema.names
        names = [
            each if each and each not in names[:at] else f"{each or 'column'}_{at}" for at, each in enumerate(names)
        ]
        for batch in pa.ipc.open_stream(spool):
            columns = [
                _with_nulls(column).cast(fitting[position][0]) if fitting.get(position) else _as_utf8(column)
                for position, column in enumerate(batch.columns)
            ]
            yield pa.record_batch(columns, names)


def _with_nulls(column: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(column, ""), None, column) if column.type == pa.string() else column


def _reads_back(cells: pa.Array, kind: str) -> bool:
    try:
        values = cells.cast(kind)
    except (pa.ArrowInvalid, UnicodeDecodeError):
        return False
    if cells.type != pa.string():
        return bool(values.cast(cells.type) == cells)
    ours, theirs = (pc.replace_substring_regex(each, r"\.0$", "") for each in (as_text(values), cells))
    return bool(pc.ascii_lower(ours) == pc.ascii_lower(theirs)) if kind == "bool" else bool(ours == theirs)


def _as_utf8(column: pa.Array) -> pa.Array:
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        cells = column.fill_null("").view(pa.binary()).to_pylist()
        return pa.array([readable(cell.decode(errors="surrogateescape")) for cell in cells])
    return column
