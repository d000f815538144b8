"""Opens a file of scores, whose format is told from its content."""

import io
from typing import Any, BinaryIO, cast

from numpy.lib.format import MAGIC_PREFIX

from ....runtime.files import file_error
from ....runtime.stored.manifest import Manifest
from .arrays import ArrayFile
from .text import TableFile

ScoreFile = ArrayFile | TableFile

_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, such as .xlsx, .npz or .pt",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "compressed with gzip",
    b"PAR1\x15": "a Parquet file",
    **{bytes([0x80, protocol]): "a pickle" for protocol in range(2, 6)},
}


class _Rejoined(io.RawIOBase):
    """A stream with the bytes that were read from its start put back."""

    def __init__(self, start: bytes, rest: io.BufferedReader) -> None:
        self._start, self._rest = io.BytesIO(start), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._start.readinto(buffer) or self._rest.readinto1(buffer)


def open_scores(stream: BinaryIO, name: str, manifest: Manifest, holds_truth: bool = False) -> ScoreFile:
    buffered = cast(io.BufferedReader, stream)
    # One peek at a pipe may give a single byte, and a pipe cannot seek.
    if len(buffered.peek()) < len(MAGIC_PREFIX):
        buffered = io.BufferedReader(_Rejoined(buffered.read(len(MAGIC_PREFIX)), buffered))
    start = buffered.peek()
    if start.startswith(MAGIC_PREFIX):
        return ArrayFile(buffered, name, manifest, holds_truth)
    for magic, kind in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise file_error(name, f"this is {kind}; save the scores as CSV, TSV or .npy")
    return TableFile(buffered, name, manifest, holds_truth)
