"""Where users' bytes become text.

Only the first bytes and validity decide. Statistical detectors, such as chardet and charset-normalizer, misread or
refuse short files, and a list of labels is short.
"""

import json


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
