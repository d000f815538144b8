"""A few lines by which a user can see that a hierarchy was read right."""

from ...runtime.stored.format_rules import format_name
from ...runtime.text import abridged, counted, printable, shortened
from .graph import Hierarchy

_MOST_ROOTS = 5
_LONGEST_NAME = 100


def summary(hierarchy: Hierarchy) -> list[str]:
    depths: dict[str, int] = {}
    for name in hierarchy.top_down():
        depths[name] = 1 + max(map(depths.__getitem__, hierarchy.parents[name]), default=0)
    roots = [_described(hierarchy, name) for name in hierarchy.roots()]
    return [
        f"{counted(len(roots), 'root')}: {abridged(roots, _MOST_ROOTS)}",
        f"depth: {counted(max(depths.values()), 'level')}",
        *sample_links(hierarchy, 3),
    ]


def sample_links(hierarchy: Hierarchy, count: int) -> list[str]:
    """Spread evenly from the first link to the last."""
    links = hierarchy.links()
    picked = dict.fromkeys(links[at * (len(links) - 1) // max(count - 1, 1)] for at in range(count) if links)
    return [f"{_described(hierarchy, child)} implies {_described(hierarchy, parent)}" for child, parent in picked]


def _described(hierarchy: Hierarchy, name: str) -> str:
    description = shortened(hierarchy.descriptions.get(name, ""), _LONGEST_NAME)
    return format_name(shortened(name, _LONGEST_NAME)) + (f" ({printable(description)})" if description else "")
