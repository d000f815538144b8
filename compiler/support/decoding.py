"""Decompresses users' files, and decodes their bytes to text."""

import io
import logging

from bs4 import UnicodeDammit
from xopen import xopen

logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())  # Or it prints a warning for every empty file.


def decompressed(data: bytes, most: int) -> bytes:
    """Up to `most` bytes of gzip, bzip2, xz or Zstandard data; other data as it is. Raises `ValueError` for damage."""
    try:
        with xopen(stream := io.BytesIO(data), "rb", threads=0) as plain:
            return data if plain is stream else plain.read(most)
    except Exception as error:  # Each decompressor has errors of its own.
        raise ValueError(f"this compressed file is cut short or damaged ({error})") from error


def decoded(data: bytes) -> str:
    """UTF-8, Windows-1252, or what a byte-order mark names. Bytes that fit none become NUL, which callers refuse."""
    result = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"])
    text = result.unicode_markup or ""
    return text.replace("\ufffd", "\0") if result.contains_replacement_characters else text
