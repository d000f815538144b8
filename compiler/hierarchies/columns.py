"""Restricts a hierarchy to the labels that a model has."""

from collections.abc import Mapping, Sequence

from ..support.limits import DEFAULT_MAX_RULES
from .graph import Hierarchy

# A missing label hands this many ancestors down to its children. Copying more, level after level, is quadratic.
_MOST_HANDED_DOWN = 32


def nearest_parents(hierarchy: Hierarchy, top_down: Sequence[str], columns: Mapping[str, int]) -> dict[int, list[int]]:
    """For each label with a column, the columns that it reaches upward through missing labels only."""
    above: dict[str, set[str]] = {}
    parents = {}
    links = 0
    for name in top_down:
        above[name] = set()
        for parent in hierarchy.parents[name]:
            skipped = parent not in columns and len(above[parent]) <= _MOST_HANDED_DOWN
            above[name].update(above[parent] if skipped else (parent,))
        if name in columns:
            parents[columns[name]] = _reached(name, above, columns)
            links += len(parents[columns[name]])
            if links > DEFAULT_MAX_RULES:
                raise hierarchy.source.error(f"the hierarchy gives more than the limit of {DEFAULT_MAX_RULES:,} rules")
    return parents


def _reached(name: str, above: Mapping[str, set[str]], columns: Mapping[str, int]) -> list[int]:
    seen = set(above[name])
    waiting = list(seen)
    while waiting:
        if (ancestor := waiting.pop()) not in columns:
            unseen = above[ancestor] - seen
            seen |= unseen
            waiting += unseen
    return sorted(columns[ancestor] for ancestor in seen if ancestor in columns)
