"""Writes corrected scores in the format that the output's suffix names, or else in that of their input."""

import gzip
import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import PurePath
from typing import BinaryIO, cast

import numpy as np

from ...runtime.files import file_error
from ..driver.column_names import text_headings
from .arrays import ArrayFile, write_header
from .blocks import Format, Results, ScoreFile
from .text import TextFile

_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), "text"),
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    ".npy": "npy",
}
_SPREADSHEETS = ".xlsx .xlsm .xlsb .xls .ods .fods .numbers"
_OTHER_FORMATS = (
    ".json .jsonl .ndjson .xml .html .htm .yaml .yml .toml .md .tex .pdf .arff .npz .pt .pth .pt2 .onnx .safetensors "
    ".pkl .pickle .joblib .h5 .hdf .hdf5 .nc .zarr .mat .mtx .feather .arrow .ipc .orc .avro .db .sqlite .sqlite3 "
    ".duckdb .sql .rds .rda .rdata .dta .sav .sas7bdat .zip .7z .rar .tar .tgz .bz2 .xz .lzma .zst .zstd .lz4 .br .z "
    ".snappy .gzip .gz"
)
# That of the gzip command. Python's is several times slower, for a file that is hardly smaller.
_GZIP_LEVEL = 6


@dataclass(frozen=True)
class Output:
    """With no `format`, it has that of the input."""

    suffix: str = ""
    format: Format | None = None
    is_gzip: bool = False


def output_named(path: str, is_long: bool) -> Output:
    suffix, is_gzip = _suffix_of(path)
    form = _FORMATS.get(suffix)
    if suffix in _SPREADSHEETS.split():
        raise file_error(path, f"cannot write a spreadsheet ({suffix}); end the name in .csv, which spreadsheets open")
    if suffix in _OTHER_FORMATS.split():
        raise file_error(path, f"cannot write {suffix}; end the name in .csv, .tsv, .csv.gz, .parquet or .npy")
    if form == "parquet" and is_gzip:
        raise file_error(path, "Parquet is compressed inside, and its readers take no gzip; leave out .gz")
    if form == "npy" and is_long:
        raise file_error(path, "an array cannot hold rows of id, label and score; end the name in .tsv or .parquet")
    return Output(suffix, form, is_gzip)


def write_scores(stream: BinaryIO, output: Output, source: ScoreFile, results: Results) -> None:
    form = output.format or source.format
    with ExitStack() as files:
        if output.is_gzip:
            # With no name or time inside, the same scores give the same bytes.
            stream = cast(BinaryIO, files.enter_context(gzip.GzipFile("", "wb", _GZIP_LEVEL, stream, mtime=0)))
        if form == "npy":
            _write_array(stream, source, results)
        elif form == "text" and isinstance(source, TextFile):
            stream.writelines(source.rewritten(results, _delimiter(output, source)))
        else:
            from . import converting

            tables = source.tables(results)
            if isinstance(source, TextFile):
                tables = converting.typed(tables, source.whole_types)
            if form == "parquet":
                converting.write_parquet(stream, tables)
                return
            if isinstance(source, ArrayFile):
                names = text_headings(source.manifest.labels)
                tables = (converting.widened(table, names) for table in tables)
            converting.write_text(stream, tables, "," if output.suffix == ".csv" else "\t")


def _suffix_of(path: str) -> tuple[str, bool]:
    name = PurePath(path).name.lower()
    return PurePath(name.removesuffix(".gz")).suffix, name.endswith(".gz")


def _delimiter(output: Output, source: TextFile) -> str:
    """A CSV file may have semicolons; and whatever the input has, a file with the same suffix may have too."""
    if output.suffix == _suffix_of(source.name)[0]:
        return source.delimiter
    if output.suffix == ".csv" and source.delimiter != ";":
        return ","
    return "\t" if output.suffix in (".tsv", ".tab") else source.delimiter


def _write_array(stream: BinaryIO, source: ScoreFile, results: Results) -> None:
    dtype = source.dtype if any(each.kind == "f" for each in source.dtypes) else np.result_type(*set(source.dtypes))
    rows = (corrected.astype(dtype, copy=False).tobytes() for _, corrected in results)
    if isinstance(source, ArrayFile):
        write_header(stream, source.shape, dtype)
        stream.writelines(rows)
        return
    # The header gives the number of rows, which text shows only at its end.
    with tempfile.TemporaryFile() as whole:
        whole.writelines(rows)
        write_header(stream, (whole.tell() // dtype.itemsize // len(source.dtypes), len(source.dtypes)), dtype)
        whole.seek(0)
        shutil.copyfileobj(whole, stream)
