"""Opens a file of scores, whose format is told from its content."""

import io
from typing import BinaryIO, cast

from numpy.lib.format import MAGIC_PREFIX

from ...runtime.files import file_error
from ...runtime.manifest import Manifest
from .arrays import ArrayFile
from .tables import TableFile

ScoreFile = ArrayFile | TableFile

_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, such as .xlsx, .npz or .pt",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "compressed with gzip",
    b"PAR1\x15": "a Parquet file",
    **{bytes([0x80, protocol]): "a pickle" for protocol in range(2, 6)},
}


def open_scores(stream: BinaryIO, name: str, manifest: Manifest) -> ScoreFile:
    buffered = cast(io.BufferedReader, stream)
    start = buffered.peek(len(MAGIC_PREFIX))  # Not read and seek, which a pipe cannot do.
    if start.startswith(MAGIC_PREFIX):
        return ArrayFile(stream, name, manifest)
    for magic, kind in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise file_error(name, f"this is {kind}; save the scores as CSV, TSV or .npy")
    return TableFile(buffered, name, manifest)
