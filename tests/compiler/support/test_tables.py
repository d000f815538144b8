"""The reader of delimited text."""

import csv
import io
import random

import pytest

from shieldc import ShieldError
from shieldc.compiler.support.delimited_text import DELIMITERS, read_rows, readings


def rows_of(text, delimiter=","):
    return list(read_rows(list(io.StringIO(text, newline="")), delimiter, "t"))


@pytest.mark.parametrize("delimiter", DELIMITERS)
def test_what_the_csv_module_writes_is_read_back_with_its_text(delimiter):
    rng = random.Random(0)
    table = [["x" + "".join(rng.choices('ab,;|\t "\n\r#', k=4)) + "y" for _ in range(3)] for _ in range(200)]
    text = io.StringIO(newline="")
    csv.writer(text, delimiter=delimiter).writerows(table)
    rows = rows_of(text.getvalue(), delimiter)
    assert [row.cells for row in rows] == table
    assert "".join(delimiter.join(row.written) + "\r\n" for row in rows) == text.getvalue()


def test_a_comment_starts_a_row_and_opens_no_quote():
    rows = rows_of('# a,"b\n1, "x\n# y" ,"Big" cat\n2')
    assert [(row.line, row.is_comment) for row in rows] == [(1, True), (2, False), (4, False)]
    assert rows[1].cells == ["1", "x\n# y", '"Big" cat']


@pytest.mark.parametrize("rest", ["", "c,d\n", 'c,"d"\n'])
def test_an_open_quote_swallows_no_rows(rest):
    text = 'a,b\na,"b\n' + rest
    with pytest.raises(ShieldError, match=r"t:2:1: error: .* never closed"):
        rows_of(text)
    assert [row.cells for row in readings(text.splitlines(True))[","]] == [["a", "b"]]
