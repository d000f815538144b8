"""Where users' bytes become text.

Only the first bytes and validity decide. Statistical detectors, such as chardet and charset-normalizer, misread or
refuse short files, and a list of labels is short.
"""

import bz2
import gzip
import io
import json
import lzma
import re
import zlib
from collections.abc import Callable
from typing import Any

_COMPRESSIONS: dict[str, tuple[bytes, Callable[[io.BytesIO], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)", bz2.open),
    "xz": (rb"\xfd7zXZ\x00", lzma.open),
}


def decompressed(data: bytes, most: int) -> bytes:
    """Up to `most` bytes of what compressed data holds; any other data as it is. Raises `ValueError` for damage."""
    for kind, (opening, opened) in _COMPRESSIONS.items():
        if re.match(opening, data):
            try:
                with opened(io.BytesIO(data)) as stream:
                    return bytes(stream.read(most))
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise ValueError(f"this {kind} file is cut short or damaged ({error})") from error
    return data


def decoded(data: bytes, errors: str = "surrogateescape") -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a BOM; else Windows-1252, to whose five gaps `errors` applies."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        return data.decode("cp1252", errors)


def stream_encoding(start: bytes) -> str:
    """With the byte order spelled out, so that a byte-order mark is read as a character and can be kept."""
    encoding = json.detect_encoding(start).removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):
        return encoding + ("-le" if start.startswith(b"\xff") else "-be")
    return encoding
