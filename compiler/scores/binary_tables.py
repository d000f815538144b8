"""Parquet files, folders of partitioned Parquet, and NumPy's .npy files, as tables."""

import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...runtime.text import printable
from .tables import Table, reporting_damage


class ParquetTable(Table):
    format = "parquet"

    def __init__(self, name: str, path: str) -> None:
        self.name, self._parts = name, _parts_of(Path(path)) if os.path.isdir(path) else {Path(path): {}}
        if not self._parts or Path(path, "_delta_log").exists():
            raise self.error("expected a file, or a folder that holds only Parquet files, as Spark and Dask write it")
        with reporting_damage(name, "Parquet file"):
            self._int96_unit = "ns" if _needs_nanoseconds(list(self._parts)) else "us"
            found = ((each.schema_arrow, each.metadata.num_rows, _range_index(each)) for each in self._files())
            schemas, counts, indices = zip(*found, strict=True)
            schema = pa.unify_schemas(schemas, promote_options="permissive") if len(schemas) > 1 else schemas[0]
        self._stored = schema
        # Folders such as year=2024 stand for columns. They hold integers only if those read back the same.
        for key in dict.fromkeys(key for keys in self._parts.values() for key in keys if key not in schema.names):
            is_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", keys.get(key) or "0") for keys in self._parts.values())
            schema = schema.append(pa.field(key, pa.int64() if is_whole else pa.string()))
        # pandas stores a RangeIndex in the metadata alone, which would not survive as text or with added rows.
        for index in indices[0]:
            pandas = schema.pandas_metadata | {"index_columns": [index]}
            types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
            pandas["columns"].append({"name": index, "field_name": index, **types})
            schema = schema.append(pa.field(index, pa.int64()))
            schema = schema.with_metadata(schema.metadata | {b"pandas": json.dumps(pandas)})
        super().__init__(name, schema, sum(counts))

    def _files(self) -> Iterator[pq.ParquetFile]:
        for path in self._parts:
            # Each column is read through a small buffer, in place of a whole row group.
            yield pq.ParquetFile(
                path, buffer_size=1 << 14, pre_buffer=False, coerce_int96_timestamp_unit=self._int96_unit
            )

    def _read(self, size: int) -> Iterator[tuple[pa.RecordBatch, tuple[()]]]:
        with reporting_damage(self.name, "Parquet file"):
            for file, keys in zip(self._files(), self._parts.values(), strict=True):
                row, index = 0, _range_index(file)
                # A reader of several row groups keeps hold of those that it has passed.
                for group in range(file.num_row_groups):
                    for data in file.iter_batches(size, [group], use_threads=False):
                        columns = data.columns if data.schema == self._stored else []
                        rows = slice(row, row := row + len(data))
                        given = {name: pa.array(values[rows], pa.int64()) for name, values in index.items()}
                        given.update(zip(data.schema.names, data.columns, strict=True))
                        for field in list(self.schema)[len(columns) :]:
                            column = given.get(field.name, pa.repeat(keys.get(field.name), len(data)))
                            columns.append(column.cast(field.type))
                        yield pa.record_batch(columns, schema=self.schema), ()


class ArrayTable(Table):
    """An array of shape (..., labels), whose rows are those of `reshape(-1, labels)`. Nothing is unpickled."""

    format, has_header = "npy", False

    def __init__(self, name: str, path: str) -> None:
        self.name, self._path = name, path
        with reporting_damage(name, ".npy file of numbers"):
            array = np.load(path, mmap_mode="r")
        self.shape, self._dtype = array.shape, array.dtype.newbyteorder("=")
        if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
            raise self.error(f"expected floats, integers or bools, found {printable(str(array.dtype))}")
        if array.offset + array.nbytes < os.path.getsize(path):
            raise self.error(f"more data follows the array of shape {self.shape}; save one array a file")
        fields = [("", pa.from_numpy_dtype(self._dtype))] * np.atleast_1d(array).shape[-1]
        super().__init__(name, pa.schema(fields), math.prod(self.shape[:-1]))

    def _read(self, size: int) -> Iterator[tuple[pa.RecordBatch, tuple[()]]]:
        for first in range(0, total := self.rows or 0, size):
            array = np.atleast_2d(np.load(self._path, mmap_mode="r"))  # Mapped anew, to let go of the pages read.
            rows = array[np.unravel_index(np.arange(first, min(first + size, total)), array.shape[:-1])]
            yield pa.record_batch(list(rows.T.astype(self._dtype, order="C")), schema=self.schema), ()


def _parts_of(folder: Path) -> dict[Path, dict[str, str | None]]:
    """The data files, with part.2 before part.10, and the values that their folders' names give."""
    paths = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    paths = [path for path in paths if not any(part[0] in "._" and "=" not in part for part in path.parts)]
    paths.sort(key=lambda path: re.sub("[0-9]+", lambda digits: digits[0].zfill(20), str(path)))
    return {
        folder / path: {
            unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for key, value in (part.split("=", 1) for part in path.parent.parts if "=" in part)
        }
        for path in paths
    }


def _range_index(file: pq.ParquetFile) -> dict[str, range]:
    """The name and values of pandas' RangeIndex, if it has a name that no column has, and fits the file's rows."""
    schema = file.schema_arrow
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"] not in (None, *schema.names):
            values = range(index["start"], index["stop"], index["step"])
            return {str(index["name"]): values} if len(values) == file.metadata.num_rows else {}
    return {}


def _needs_nanoseconds(paths: list[Path]) -> bool:
    """Whether the INT96 timestamps have digits below a microsecond, and all fall in the years that nanoseconds span."""
    has_digits = False
    for path in paths:
        files = [pq.ParquetFile(path, coerce_int96_timestamp_unit=unit) for unit in ("us", "ns")]
        names = [each.path for each in files[0].schema if each.physical_type == "INT96" and each.path == each.name]
        for batches in zip(*(file.iter_batches(columns=names) for file in files if names), strict=True):
            coarse, fine = (pa.concat_arrays(each.columns).drop_null().cast(pa.int64()).to_numpy() for each in batches)
            if (coarse != fine // 1000).any():
                return False
            has_digits |= bool((fine % 1000).any())
    return has_digits
