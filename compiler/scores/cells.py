"""Converts between a table's cells and numbers or text. A cell that is not corrected keeps its text and type."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...runtime.stored.format_rules import format_label, format_name
from ...runtime.stored.rules import Labels
from ...runtime.text import printable
from ..driver.score_values import WORDS, Fault, Indices, Mask, Matrix, score_in, truth_in
from ..support.decoding import decoded
from .tables import Batch, Table

_UNDECODED = re.compile("[\udc80-\udcff]")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


class NumberColumns:
    """Some columns of a table, as a matrix of scores or true labels."""

    def __init__(self, table: Table, positions: Sequence[int], holds_truth: bool = False) -> None:
        self._table, self.positions, self._is_text, self.decimal_mark = table, positions, table.format == "text", ""
        # A cell that holds no number gets a value that the caller's checks refuse.
        self._value_in, self._invalid = (truth_in, math.inf) if holds_truth else (score_in, math.nan)
        self.dtypes = [np.dtype(np.float64) if self._is_text else _dtype_of(table, each) for each in positions]
        # The type in which the scores are corrected.
        self.dtype = np.result_type(*{each for each in self.dtypes if each.kind == "f"} or {np.dtype(np.float64)})

    def read(self, data: pa.RecordBatch) -> tuple[Matrix, Mask | None]:
        """The numbers, with NaN for a null, and which of them are integers, bools or words, if any are."""
        columns, shape = [data.column(each) for each in self.positions], (len(self.positions), len(data))
        if not self._is_text:
            arrays = [each.cast(pa.float64()) if each.null_count else each for each in columns]
            numbers = np.array([each.to_numpy(zero_copy_only=False) for each in arrays], self.dtype).T
            is_whole = np.array([each.kind != "f" for each in self.dtypes])
            return numbers, np.broadcast_to(is_whole, numbers.shape) if is_whole.any() else None
        cells = pa.concat_arrays(columns)
        if not self.decimal_mark:
            self.decimal_mark = next((mark for mark in ".," if pc.match_substring(cells, mark).true_count), "")
        try:
            with_points = pc.replace_substring(cells, ",", ".") if self.decimal_mark == "," else cells
            return np.array(with_points.cast(pa.float64())).reshape(shape).T, None
        except pa.ArrowInvalid:
            texts, codes = distinct_texts(cells)
            values = [None if self._is_ambiguous(text) else self._value_in(text) for text in texts]
            numbers = np.array([self._invalid if value is None else value for value in values])[codes]
            is_word = np.array([text.lower() in WORDS for text in texts])[codes]
            return numbers.reshape(shape).T, is_word.reshape(shape).T if is_word.any() else None

    def check(self, batch: Batch, fault: Fault | None, labels: Labels) -> None:
        """Raises the fault, or a closer description if its cell holds no number."""
        if fault is None:
            return
        row, position, message = fault[0], self.positions[fault[1]], fault[2]
        (text,), _ = distinct_texts(batch.data.column(position).slice(row, 1))
        if self._is_ambiguous(text):
            message = f"the comma in {text} is ambiguous: other scores have a point"
        elif text.endswith("%"):
            message = f"{text[:40]} is a percentage; save the scores as plain numbers"
        elif self._value_in(text) is None:
            message = f"expected a number, found `{text[:40]}`" if text else "the score is missing"
        raise self._table.cell_error(batch, row, position, format_label(fault[1], labels), message)

    def written(self, data: pa.RecordBatch, old: Matrix, new: Matrix, for_text: bool) -> list[pa.Array]:
        """All the columns of `data`, with the `new` numbers in place of the `old`."""
        columns: list[pa.Array] = data.columns
        if not (self._is_text and for_text):
            with np.errstate(over="ignore"):
                for position, dtype, numbers in zip(self.positions, self.dtypes, new.T, strict=True):
                    columns[position] = pa.array(numbers.astype(dtype))
            return columns
        cells, values = pa.concat_arrays([columns[each] for each in self.positions]), new.ravel("F")
        changed = np.flatnonzero(old.ravel("F") != values)
        # A few scores set all the others in a row, and formatting one is the slowest step.
        coded = pa.array(values[changed]).dictionary_encode()
        texts, codes = coded.dictionary.cast(pa.string()), coded.indices.to_numpy()
        texts = pc.replace_substring(texts, ".", ",") if self.decimal_mark == "," else texts
        order = np.arange(len(cells), dtype=np.int32)
        order[changed] = len(cells) + codes
        # A cell that said true or false gets a word again.
        if len(whole := changed[np.isin(coded.dictionary, (0, 1))[codes]]):
            words, word_codes = distinct_texts(cells.take(whole))
            is_word = np.array([word.lower() in WORDS for word in words])[word_codes]
            order[whole[is_word]] = len(cells) + len(texts) + (word_codes + len(words) * values[whole])[is_word]
            texts = pa.concat_arrays(
                [texts, pa.array([_in_case_of(word, each) for each in (False, True) for word in words])]
            )
        cells = pa.concat_arrays([cells, texts]).take(order)
        for number, position in enumerate(self.positions):
            columns[position] = cells.slice(number * len(data), len(data))
        return columns

    def _is_ambiguous(self, text: str) -> bool:
        return self.decimal_mark == "." and bool(_THOUSANDS.fullmatch(text))


def readable(text: str) -> str:
    """With the bytes that were not UTF-8 decoded."""
    return text if text.isascii() or not _UNDECODED.search(text) else decoded(text.encode(errors="surrogateescape"))


def distinct_texts(column: pa.Array) -> tuple[list[str], Indices]:
    """The column's distinct values as text, without padding, and the number of each row's value."""
    coded = as_text(column).cast(pa.large_binary()).dictionary_encode()
    texts = [readable(each.decode(errors="surrogateescape")).strip() for each in coded.dictionary.to_pylist()]
    return texts, coded.indices.to_numpy()


def as_text(column: pa.Array) -> pa.Array:
    """A null is empty, a list or a struct is JSON, and bytes that are not text are hexadecimal."""
    if column.type == pa.string() and not column.null_count:
        return column
    if pa.types.is_floating(column.type):
        texts = (column.cast(pa.float32()) if column.type == pa.float16() else column).cast(pa.string())
        is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-"))
        return pc.if_else(is_whole, pc.binary_join_element_wise(texts, ".0", ""), texts).fill_null("")
    if column.type == pa.bool_():
        return pc.if_else(column, "True", "False").fill_null("")
    # Arrow would write a duration without its unit.
    if not isinstance(column.type, pa.BaseExtensionType | pa.DurationType):
        try:
            return column.cast(pa.string()).fill_null("")
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass
    return pa.array(map(_format_value, column.to_pylist()), pa.string())


def holds_numbers(kind: pa.DataType) -> bool:
    return any(
        test(kind) for test in (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_null)
    )


def _dtype_of(table: Table, position: int) -> np.dtype[Any]:
    if not holds_numbers((field := table.schema.field(position)).type):
        found = f"the column {format_name(field.name)} holds {printable(str(field.type))}"
        raise table.error(f"{found}; cast it to floats, or to integers or bools for annotations")
    dtype: np.dtype[Any] = pa.nulls(0, field.type).to_numpy(zero_copy_only=False).dtype
    return np.dtype(np.float64) if pa.types.is_null(field.type) else dtype


def _in_case_of(word: str, value: bool) -> str:
    return str(value).upper() if word.isupper() else str(value).lower() if word.islower() else str(value)


def _format_value(value: object) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=_format_value)
    return "" if value is None else value.hex() if isinstance(value, bytes) else str(value)
