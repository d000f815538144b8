"""NumPy's .npy files. Only the header's text and plain numbers are read, so nothing is ever unpickled."""

import io
import math
import tokenize
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from ...runtime.files import file_error
from ...runtime.stored.manifest import Manifest
from ...runtime.text import printable
from ..driver.column_names import headings
from ..driver.score_values import Matrix
from .blocks import Block, Results, ScoreFile

if TYPE_CHECKING:
    import pyarrow as pa


class ArrayFile(ScoreFile):
    """An array of shape (..., labels), whose rows are those of `reshape(-1, labels)`."""

    format = "npy"

    def __init__(self, stream: BinaryIO, name: str, manifest: Manifest, holds_truth: bool) -> None:
        super().__init__(name, manifest, holds_truth)
        self._stream = stream
        try:
            read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
            with warnings.catch_warnings(action="ignore"):
                self.shape, self._by_column, self._stored = read_header(stream)
        except (ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError):
            raise file_error(name, "the header of this .npy file is damaged") from None
        if self._stored.kind not in "biuf" or self._stored.itemsize > 8:
            raise file_error(name, f"expected floats, integers or bools, found {printable(str(self._stored))}")
        width = manifest.labels.count
        if self.shape[-1:] != (width,) or min(self.shape) < 0:
            expected = "true labels" if holds_truth else "scores"
            raise file_error(name, f"expected {expected} of shape (..., {width}), found {self.shape}")
        if self._by_column and len(self.shape) > 2:
            raise file_error(name, "cannot stream this array in Fortran order; save numpy.ascontiguousarray(scores)")
        if self._by_column and not stream.seekable():
            self._stream = io.BytesIO(stream.read())  # No row is whole until the last column has come.
        self.dtypes = [self._stored.newbyteorder("=")] * width

    def blocks(self, stop: int | None = None) -> Iterator[Block]:
        total, width, step = math.prod(self.shape[:-1]), self.shape[-1], self._block_rows
        start = self._stream.tell() if self._by_column else 0
        end = total if stop is None else min(total, stop)
        for first in range(0, max(end, 1), step):
            scores = np.empty((min(step, end - first), width), self.dtype)
            if self._by_column:
                for label in range(width):
                    self._stream.seek(start + (label * total + first) * self._stored.itemsize)
                    scores[:, label] = self._read(len(scores))
            else:
                scores[:] = self._read(scores.size).reshape(scores.shape)
            yield self._typed_block(first, scores)
        if stop is None and self._stream.read(1):
            raise file_error(self.name, f"more data follows the array of shape {self.shape}; save one array a file")

    def tables(self, results: Results) -> Iterator["pa.Table"]:
        import pyarrow as pa

        names = headings(self.manifest.labels)
        for _, corrected in results:
            yield pa.table(list(corrected.T.astype(self.dtypes[0], order="C")), names)

    def _read(self, count: int) -> Matrix:
        data = self._stream.read(count * self._stored.itemsize)
        if len(data) < count * self._stored.itemsize:
            raise file_error(self.name, f"the file is cut short: its header promises the shape {self.shape}")
        return np.frombuffer(data, self._stored)


def write_header(stream: BinaryIO, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    npy.write_array_header_1_0(stream, {"descr": dtype.str, "fortran_order": False, "shape": shape})
