"""Small helpers for the wording of messages."""

import json
from collections.abc import Sequence


def printable(text: str) -> str:
    """Escape line breaks, terminal controls and characters that hide or reorder their neighbours."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}..."


def abridged(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def counted(number: int, singular: str, plural: str = "") -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"
