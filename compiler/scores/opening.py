"""Opens a file of scores, whose format is told from its content."""

import gzip
import io
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO, cast

from numpy.lib.format import MAGIC_PREFIX

from ...runtime.files import file_error
from ...runtime.stored.manifest import Manifest
from .arrays import ArrayFile
from .blocks import ScoreFile

_AS_CSV = "save the sheet as CSV, for example with `soffice --headless --convert-to csv FILE`"
_RESAVE = "save the scores as CSV, TSV, Parquet or .npy"
_OTHER_FORMATS = {
    rb"PK\x03\x04.*opendocument\.spreadsheet": f"an OpenDocument spreadsheet (.ods); {_AS_CSV}",
    rb"PK\x03\x04.*(\[Content_Types\]|xl/|docProps/|_rels/)": f"an Excel workbook (.xlsx); {_AS_CSV}",
    rb"\xd0\xcf\x11\xe0": f"an Excel workbook (.xls); {_AS_CSV}",
    rb"PK\x03\x04": f"a zip archive, such as .npz or .pt; {_RESAVE}",
    rb"\x80[\x02-\x05]": f"a pickle; {_RESAVE}",
    rb"ARROW1\0": f"an Arrow or Feather file; {_RESAVE}",
    rb"\x89HDF": f"an HDF5 file; {_RESAVE}",
    rb"BZh[1-9]1AY&": "compressed with bzip2; pipe it in through bzcat, with - in place of its name",
    rb"\xfd7zXZ": "compressed with xz; pipe it in through xzcat, with - in place of its name",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard; pipe it in through zstdcat, with - in place of its name",
}


class _Rejoined(io.RawIOBase):
    """A stream with the bytes that were read from its start put back."""

    def __init__(self, rest: io.BufferedIOBase, name: str) -> None:
        self._start, self._rest, self._name = io.BytesIO(), rest, name
        start = b""
        while len(start) < len(MAGIC_PREFIX) and (more := self.read(io.DEFAULT_BUFFER_SIZE // 2)):
            start += more
        self._start = io.BytesIO(start)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self._start.readinto(buffer) or self._rest.readinto1(buffer)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise file_error(self._name, "this gzip file is damaged or cut short") from None


@contextmanager
def open_scores(
    stream: BinaryIO, name: str, manifest: Manifest, holds_truth: bool = False, is_long: bool = False
) -> Iterator[ScoreFile]:
    buffered = cast(io.BufferedReader, stream)
    # One peek at a pipe may give a single byte, and a pipe cannot seek.
    if len(buffered.peek()) < len(MAGIC_PREFIX):
        buffered = io.BufferedReader(_Rejoined(buffered, name))
    if buffered.peek().startswith(b"\x1f\x8b"):
        buffered = io.BufferedReader(_Rejoined(gzip.GzipFile(fileobj=buffered, mode="rb"), name))
    start = buffered.peek()
    for magic, refusal in _OTHER_FORMATS.items():
        if re.match(magic, start, re.DOTALL):
            raise file_error(name, f"this is {refusal}")
    is_array, is_parquet = start.startswith(MAGIC_PREFIX), start.startswith(b"PAR1\x15")
    if is_array and is_long:
        raise file_error(name, "an array has a column for each label; leave out --long")
    with ExitStack() as files:
        if (is_parquet or is_long) and not (buffered.seekable() and buffered.tell() == 0):
            copy = files.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(buffered, copy)
            copy.seek(0)
            buffered = cast(io.BufferedReader, copy)
        # Only an array can be read without importing pyarrow.
        kind: Any = ArrayFile
        if is_parquet and is_long:
            from .long_parquet import LongParquet as kind
        elif is_parquet:
            from .parquet import WideParquet as kind
        elif is_long:
            from .long_text import LongText as kind
        elif not is_array:
            from .wide_text import WideText as kind
        yield kind(buffered, name, manifest, holds_truth)
