"""A block of a text file as Arrow arrays of its cells, as written, so that no loop in Python has to visit them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..driver.score_values import WORDS, Indices, Mask, Matrix, in_case_of
from ..support.delimited_text import Row, content

# Stands for a delimiter inside quotes. No text holds one.
_HIDDEN = b"\0"


@dataclass(frozen=True)
class Cells:
    """`flat` has every cell, `offsets` the start of each row in it, and `scored` numbers the rows with scores."""

    delimiter: str
    flat: pa.Array
    offsets: Indices
    endings: pa.Array | pa.Scalar
    scored: Indices
    lines: Sequence[int]
    has_quotes: bool
    has_words: bool = False

    def places(self, columns: Sequence[int]) -> Indices:
        places: Indices = self.offsets[self.scored, None] + np.array(columns, np.int32)
        return places

    def column(self, position: int) -> list[str]:
        """What its cells say, in the rows with scores. A row may end before it."""
        places = self.offsets[self.scored] + position
        cells = self.flat.take(pa.array(places, mask=places >= self.offsets[self.scored + 1])).to_pylist()
        return [content(self._decoded(cell or b"")) for cell in cells]

    def numbers(self, columns: Sequence[int], decimal_mark: str) -> Matrix | None:
        """None unless every one of these cells is a plain number."""
        cells = self.flat.take(_array(self.places(columns).ravel()))
        if decimal_mark == ",":
            cells = pc.replace_substring(cells, _HIDDEN if self.delimiter == "," else ",", ".")
        for padding in ("", ' "'):
            try:
                bare = pc.ascii_trim(cells.view(pa.string()), padding) if padding else cells
                return np.array(np.from_dlpack(bare.cast(pa.float64())), np.float64).reshape(-1, len(columns))
            except pa.ArrowInvalid:
                pass
        return None

    def text_with(self, columns: Sequence[int], changed: Mask, scores: Matrix, decimal_mark: str) -> str:
        """The block's text, in which each of the `changed` cells spells its score in the manner of the old one."""
        chosen = np.flatnonzero(changed)
        # A few scores set all the others in a row, and spelling one is the slowest step.
        places, coded = self.places(columns).take(chosen), _array(scores.take(chosen)).dictionary_encode()
        new = spelled(np.asarray(np.from_dlpack(coded.dictionary), np.float64)).view(pa.binary()).take(coded.indices)
        if decimal_mark == ",":
            new = pc.replace_substring(new, ".", ",")
        if self.has_words:
            old = [content(self._decoded(cell)) for cell in self.flat.take(_array(places)).to_pylist()]
            pairs = zip(old, new.to_pylist(), strict=True)
            new = _binaries(
                [in_case_of(was, now == b"1").encode() if was.lower() in WORDS else now for was, now in pairs]
            )
        if self.has_quotes or decimal_mark == self.delimiter:
            old_cells = self.flat.take(_array(places))
            if decimal_mark == self.delimiter or b'"' in old_cells.buffers()[2].to_pybytes():
                new = quoted(new, pc.or_(pc.match_substring(old_cells, '"'), pc.match_substring(new, self.delimiter)))
        flat = _replaced(self.flat, places, new)
        delimiter, nothing = _binaries([self.delimiter.encode(), b""])
        rows = pc.binary_join(pa.ListArray.from_arrays(_array(self.offsets), flat), delimiter)
        return self._decoded(joined(pc.binary_join_element_wise(rows, self.endings, nothing)))

    def _decoded(self, data: bytes) -> str:
        return data.replace(_HIDDEN, self.delimiter.encode()).decode(errors="surrogateescape")


def cells_of(rows: Sequence[Row], scored: Sequence[int], delimiter: str, has_words: bool) -> Cells:
    data = "\0".join(chain.from_iterable(row.written for row in rows)).encode(errors="surrogateescape")
    flat = pc.split_pattern(_binaries([data]), b"\0").values
    offsets = np.cumsum([0, *(len(row.written) for row in rows)], dtype=np.int32)
    endings, lines = _binaries([row.ending.encode() for row in rows]), [rows[number].line for number in scored]
    return Cells(delimiter, flat, offsets, endings, np.array(scored, np.int32), lines, b'"' in data, has_words)


def plain_cells(text: str, delimiter: str, width: int, first_line: int) -> Cells | None:
    """None unless each line is a row of `width` cells, and its quotes are as the csv module writes them."""
    data = text.encode(errors="surrogateescape")
    ending = b"\r\n" if data.endswith(b"\r\n") else data[-1:]
    if ending not in (b"\n", b"\r\n", b"\r"):
        return None
    if has_quotes := b'"' in data:
        parts = data.split(b'"')
        parts[1::2] = [part.replace(delimiter.encode(), _HIDDEN) for part in parts[1::2]]
        data = b'"'.join(parts)
    lines = data.split(ending)[:-1]
    if b"\r" in (body := b"".join(lines)) or b"\n" in body:
        return None
    texts, between = _binaries(lines), re.escape(delimiter)
    cell = f'(("[^"]*")+|[^"{between}]*)'
    if has_quotes and not pc.all(pc.match_substring_regex(texts, f"^{cell}({between}{cell})*$")).as_py():
        return None
    rows = pc.split_pattern(texts, delimiter)
    offsets, numbers = np.from_dlpack(rows.offsets).astype(np.int32), range(first_line, first_line + len(lines))
    if (np.diff(offsets) != width).any():
        return None
    return Cells(delimiter, rows.values, offsets, _binaries([ending])[0], np.arange(len(lines)), numbers, has_quotes)


def spelled(scores: Matrix) -> pa.Array:
    """As `repr` does, but with no .0, since a file may not have shown its decimal mark yet."""
    size = np.abs(scores)
    # Arrow starts to write exponents at other sizes.
    extreme = np.flatnonzero((size >= 1e10) | ((size < 1e-4) & (size >= 1e-9)))
    texts = _array(scores).cast(pa.string())
    if not len(extreme) or scores.dtype != np.float64:
        return texts
    reprs = _binaries(" ".join([*map(repr, scores[extreme].tolist()), ""]).replace(".0 ", " ").encode().split())
    return _replaced(texts, extreme, reprs.view(pa.string()))


def quoted(cells: pa.Array, where: pa.Array) -> pa.Array:
    quote, nothing = _binaries([b'"', b""]).view(cells.type)
    if not where.true_count:
        return cells
    inside = pc.replace_substring(cells, '"', '""')
    return pc.if_else(where, pc.binary_join_element_wise(quote, inside, quote, nothing), cells)


def joined(texts: pa.Array) -> bytes:
    whole = pa.ListArray.from_arrays(_array(np.array([0, len(texts)], np.int32)), texts.view(pa.binary()))
    data: bytes = pc.binary_join(whole, _binaries([b""])[0])[0].as_py()
    return data


def _replaced(old: pa.Array, places: Indices, new: pa.Array) -> pa.Array:
    order = np.arange(len(old), dtype=np.int32)
    order[places] = np.arange(len(old), len(old) + len(new))
    return pa.concat_arrays([old, new]).take(_array(order))


def _array(values: NDArray[Any]) -> pa.Array:
    """`pyarrow.array` imports pandas if it can, which takes as long as 30,000 rows."""
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def _binaries(texts: Sequence[bytes]) -> pa.Array:
    offsets = np.cumsum([0, *map(len, texts)], dtype=np.int32)
    return pa.Array.from_buffers(pa.binary(), len(texts), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(texts))])
