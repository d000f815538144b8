"""The Python containers that an option may be given: which have keys, and which have an order."""

import operator
from collections.abc import Iterable, Mapping, MappingView, Sequence, Set
from typing import Any

from .source import Source

Entries = list[tuple[Any, Any]]


def is_series(value: object) -> bool:
    """Whether it is like a pandas Series. A DataFrame is not: it stands for its column names."""
    return all(hasattr(value, name) for name in ("index", "items", "tolist"))


def is_unordered(value: object) -> bool:
    return isinstance(value, Set) and not isinstance(value, MappingView | Sequence)


def entries(value: Any) -> Entries | None:
    """The keys and values of a mapping or a Series. None for anything else, and for `dict.fromkeys(names)`."""
    if isinstance(value, Mapping):
        return None if value and all(item is None for item in value.values()) else list(value.items())
    return list(value.items()) if is_series(value) else None


def elements(value: object, source: Source) -> list[Any]:
    """The items of a list. A container that could stand for several lists is refused."""
    if is_unordered(value):
        raise source.error("a set has no order; give a list")
    pairs = entries(value) or []
    if pairs and not is_series(value):
        raise source.error("expected a list, found a mapping; give a list of its keys or of its values")
    if any(whole_number(key) is None and not isinstance(item, str) for key, item in pairs):
        raise source.error("this Series could stand for its index or its values; give .index or .tolist()")
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, Iterable):
        raise source.error(f"expected a list, found {value!r}")
    return list(value)


def whole_number(value: Any) -> int | None:
    try:
        return None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        return None
