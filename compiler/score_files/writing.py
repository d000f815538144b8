"""Writes corrected scores in the format of their input, or converts between text and .npy."""

from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from ...runtime.rules import Labels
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
    if writes_array(source, output):
        shape = source.shape if isinstance(source, ArrayFile) else None
        write_header(stream, shape or (0, labels.count), source.dtype)
        rows = 0
        for _, corrected in results:
            stream.write(corrected.tobytes())
            rows += len(corrected)
        write_header(stream, shape or (rows, labels.count), source.dtype)
    elif isinstance(source, ArrayFile):
        delimiter = _DELIMITERS[Path(output).suffix.lower()]
        stream.write(header_line(labels, delimiter).encode())
        for _, corrected in results:
            stream.write("".join(delimiter.join(map(repr, row)) + "\n" for row in corrected.tolist()).encode())
    else:
        for block, corrected in results:
            stream.write(source.rewritten(block, corrected))
