"""Short texts, on which a guess at the encoding is most often wrong."""

import pytest

import shieldc
from shieldc.compiler.frontend.source import decode_source
from shieldc.compiler.support.decoding import decoded

TEXTS = ["café", "°C\n", "a\r\nnaïve", "a,piéton,µm\n", "light,œuf,€uro\n", '["vélo", "y_1"]', "a\xa0:-\xa0ÉTÉ"]
UNICODE = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.mark.parametrize("text", TEXTS)
def test_short_texts_are_read_exactly(text):
    saved = [f"\ufeff{text}".encode(encoding) for encoding in UNICODE]
    assert {decoded(data) for data in [*saved, text.encode(), text.encode("cp1252")]} == {text}


def test_an_empty_file_is_an_empty_text():
    assert decoded(b"") == decoded("".encode("utf-8-sig")) == ""


def test_bytes_that_fit_no_encoding_are_refused():
    with pytest.raises(shieldc.ShieldError, match="labels:2:3: error: this is binary data"):
        decode_source("labels", "rot\ngrün\n".encode("cp850"))
