"""Opens a file, a pipe or a folder as a table. The content tells the format."""

import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from numpy.lib.format import MAGIC_PREFIX
from xopen import xopen

from ...runtime.files import file_error, is_dash, reading
from .binary_tables import ArrayTable, ParquetTable
from .tables import Table, reporting_damage
from .text_tables import HeaderTest, TextTable

# Python 3.14's default is 128 KiB, for all of which a slow pipe would be kept waiting.
_PEEKED_BYTES = 8192
_OTHER_FORMATS = {
    rb"PK\x03\x04.*opendocument\.spreadsheet": "an OpenDocument spreadsheet; save the sheet as CSV",
    rb"PK\x03\x04.*(\[Content_Types\]|xl/|_rels/)|\xd0\xcf\x11\xe0": "an Excel workbook; save the sheet as CSV",
    rb"PK\x03\x04": "a zip archive, such as .npz or .pt; save the scores as CSV, TSV, Parquet or .npy",
}


@contextmanager
def open_table(name: str, is_header: HeaderTest = lambda cells: None) -> Iterator[Table]:
    if os.path.isdir(name) and not is_dash(name):
        yield ParquetTable(name, name)
        return
    with ExitStack() as files:
        file: Any = files.enter_context(reading(name))
        with reporting_damage(name, "file"):
            # One peek at a pipe may give a single byte. Through a second buffer, it waits for more.
            plain: Any = xopen(buffered := io.BufferedReader(file, _PEEKED_BYTES), "rb", threads=0)
            stream = files.enter_context(io.BufferedReader(plain, _PEEKED_BYTES))
            is_on_disk = plain is buffered and not is_dash(name) and os.path.isfile(name)
            for signature, kind in _OTHER_FORMATS.items():
                if re.match(signature, stream.peek(), re.DOTALL):
                    raise file_error(name, f"this is {kind}")
            is_array, path = stream.peek().startswith(MAGIC_PREFIX), name
            if not is_array and not stream.peek().startswith(b"PAR1\x15"):
                table: Table = TextTable(name, stream, os.path.getsize(name) if is_on_disk else 0, is_header)
            else:
                if not is_on_disk:
                    path = os.path.join(files.enter_context(tempfile.TemporaryDirectory()), "table")
                    with open(path, "wb") as copy:
                        shutil.copyfileobj(stream, copy)
                table = ArrayTable(name, path) if is_array else ParquetTable(name, path)
        yield table
