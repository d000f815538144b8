"""What wide and long text files share: bytes become lines, and lines become the same bytes again."""

import io
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
from bs4.dammit import EncodingDetector

from ...runtime.errors import ShieldError
from ...runtime.files import file_error
from ...runtime.stored.manifest import Manifest
from ..driver.column_names import readable
from ..support.delimited_text import Row, as_cell, read_rows
from ..support.diagnostics import CompileError, Diagnostic
from .blocks import Results, ScoreFile

BOM = "\ufeff"

_SAMPLE_LINES = 100
_LONGEST_LINE = 1 << 26


class Lines:
    def __init__(self, stream: io.BufferedReader, name: str) -> None:
        self._name, self.encoding = name, EncodingDetector.strip_byte_order_mark(stream.peek(4))[1] or "utf-8"
        # Bytes that are not UTF-8 come back out as they went in, whichever code page they belong to.
        self._text = io.TextIOWrapper(stream, self.encoding, errors="surrogateescape", newline="")

    def rewind(self) -> None:
        self._text.seek(0)

    def __iter__(self) -> Iterator[str]:
        return iter(self.read, "")

    def read(self, characters: int = 0) -> str:
        """So many characters, and then the rest of a line."""
        try:
            start, rest = self._text.read(characters), self._text.readline(_LONGEST_LINE)
        except UnicodeDecodeError:
            raise file_error(self._name, f"the file starts as {self.encoding} text, but is damaged") from None
        if "\0" in start or "\0" in rest:
            raise file_error(self._name, "this is binary data, not CSV, TSV, Parquet or .npy")
        if len(rest) == _LONGEST_LINE:
            raise file_error(self._name, f"a line is longer than the limit of {_LONGEST_LINE:,} characters")
        return start + rest


class TextFile(ScoreFile):
    format = "text"
    # Text that has none of these has no line of prose.
    _PROSE_MARKS: tuple[str, ...] = ("#", "sep=")
    delimiter: str
    # The types that annotations should have in `tables`, by position.
    whole_types: dict[int, str]

    def __init__(self, stream: io.BufferedReader, name: str, manifest: Manifest, holds_truth: bool) -> None:
        super().__init__(name, manifest, holds_truth)
        self.dtypes = [np.dtype(np.float64)] * manifest.labels.count
        self._lines = Lines(stream, name)
        line_breaks = len(re.findall("[\r\n]", "".join(manifest.labels.names)))
        first, *rest = list(islice(self._lines, _SAMPLE_LINES + line_breaks)) or [""]
        self._bom, self._sample = BOM * first.startswith(BOM), [first.removeprefix(BOM), *rest]

    @abstractmethod
    def texts(self, results: Results) -> Iterator[str]:
        """The file's own text with the corrected scores, some whole rows at a time."""

    @abstractmethod
    def _is_prose(self, row: Row) -> bool:
        """Whether it is a line such as a comment, which has no cells to speak of."""

    def rewritten(self, results: Results, delimiter: str) -> Iterator[bytes]:
        start = self._bom
        for text in self.texts(results):
            text = text if delimiter == self.delimiter else self._redelimited(text, delimiter)
            yield (start + text).encode(self._lines.encoding, errors="surrogateescape")
            start = ""

    def _rows(self, lines: Iterable[str], first_line: int = 1) -> Iterator[Row]:
        return read_rows(lines, self.delimiter, self.name, first_line, comments_quote=True)

    def _redelimited(self, text: str, delimiter: str) -> str:
        if not any(mark in text for mark in ('"', delimiter, *self._PROSE_MARKS)):
            return text.replace(self.delimiter, delimiter)
        lines = []
        for row in self._rows(io.StringIO(text, newline="")):
            if self._is_prose(row):
                line = self.delimiter.join(row.written).replace(f"sep={self.delimiter}", f"sep={delimiter}")
            else:
                line = delimiter.join([as_cell(cell, delimiter) for cell in row.cells])
            lines.append(line + row.ending)
        return "".join(lines)

    def _error_at(self, row: Row, position: int, message: str) -> ShieldError:
        text = self.delimiter.join(map(readable, row.written))
        column = min(sum(len(cell) + 1 for cell in row.written[:position]), len(text)) + 1
        return CompileError(Diagnostic("error", message, self.name, row.line, column, text))
