"""JSON given to an option, read with located errors."""

import json
from collections import Counter

from ...runtime.stored.format_rules import format_name
from .containers import Entries
from .source import Source


def read_json(source: Source) -> object:
    """The value, or None if it is too large for Python to read."""
    repeated: list[str] = []

    def as_dict(pairs: Entries) -> dict[str, object]:
        repeated.extend(key for key, count in Counter(key for key, _ in pairs).items() if count > 1)
        return dict(pairs)

    try:
        value = json.loads(source.text.replace("\xa0", " "), strict=False, object_pairs_hook=as_dict)
    except json.JSONDecodeError as error:
        raise source.error(f"this is not valid JSON: {error.msg}", error.lineno, error.colno) from None
    except (RecursionError, ValueError):
        return None
    if repeated:
        raise source.error(f"the key {format_name(repeated[0])} is listed twice")
    return value
