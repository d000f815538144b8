"""Writes corrected scores in the format of their input, or converts between text and .npy."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from ....runtime.stored.rules import Labels
from ...outputs import is_stream
from .arrays import ArrayFile, write_header
from .blocks import Block, Matrix
from .headings import header_line
from .opening import ScoreFile

_DELIMITERS = {".csv": ",", ".tsv": "\t"}


def writes_array(source: ScoreFile, output: str) -> bool:
    suffix = Path(output).suffix.lower()
    return suffix == ".npy" or (isinstance(source, ArrayFile) and suffix not in _DELIMITERS)


def write_scores(
    stream: BinaryIO, output: str, source: ScoreFile, labels: Labels, results: Iterable[tuple[Block, Matrix]]
) -> None:
    if writes_array(source, output) and isinstance(source, ArrayFile):
        write_header(stream, source.shape, source.dtype)
        stream.writelines(corrected.tobytes() for _, corrected in results)
    elif writes_array(source, output) and is_stream(output):
        with tempfile.TemporaryFile() as whole:
            _write_counting_rows(whole, source, labels, results)
            whole.seek(0)
            shutil.copyfileobj(whole, stream)
    elif writes_array(source, output):
        _write_counting_rows(stream, source, labels, results)
    elif isinstance(source, ArrayFile):
        delimiter = _DELIMITERS[Path(output).suffix.lower()]
        stream.write(header_line(labels, delimiter).encode())
        for _, corrected in results:
            stream.write("".join(delimiter.join(map(repr, row)) + "\n" for row in corrected.tolist()).encode())
    else:
        for block, corrected in results:
            stream.write(source.rewritten(block, corrected))


def _write_counting_rows(
    file: BinaryIO, source: ScoreFile, labels: Labels, results: Iterable[tuple[Block, Matrix]]
) -> None:
    """An array's header gives the number of rows, which text shows only at its end."""
    write_header(file, (0, labels.count), source.dtype)
    rows = 0
    for _, corrected in results:
        file.write(corrected.tobytes())
        rows += len(corrected)
    file.seek(0)
    write_header(file, (rows, labels.count), source.dtype)
