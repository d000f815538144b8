"""Makes siblings exclusive, except those with a label in common at or below them, which would be forced off."""

from collections.abc import Iterator, Mapping, Sequence

from ...runtime.stored.rules import Statement, literal_of
from .graph import Hierarchy


def shared_leaves(hierarchy: Hierarchy, top_down: Sequence[str]) -> dict[str, int]:
    """For each label, a bit set of the leaves at or below it that can be reached in several ways."""
    shared: set[str] = set()
    for name in top_down:
        parents = hierarchy.parents[name]
        if len(parents) > 1 or not shared.isdisjoint(parents):
            shared.add(name)
    leaves = dict.fromkeys(top_down, 0)
    bits = 0
    for name in reversed(top_down):
        if name in shared and not leaves[name]:
            leaves[name] = 1 << bits
            bits += 1
        for parent in hierarchy.parents[name]:
            leaves[parent] |= leaves[name]
    return leaves


def exclusions(siblings: Sequence[int], leaves: Mapping[int, int]) -> Iterator[Statement]:
    """One group for the siblings that overlap no other, then a statement for each of the rest."""
    once = twice = 0
    for sibling in siblings:
        twice |= once & leaves[sibling]
        once |= leaves[sibling]
    apart = [sibling for sibling in siblings if not leaves[sibling] & twice]
    overlapping = [sibling for sibling in siblings if leaves[sibling] & twice]
    if len(apart) > 1:
        yield Statement(0, 0, tuple(map(literal_of, apart)), bound="at most", count=1)
    for position, sibling in enumerate(overlapping):
        if rivals := apart + [other for other in overlapping[:position] if not leaves[other] & leaves[sibling]]:
            yield Statement(0, 0, tuple(map(literal_of, rivals)), (literal_of(sibling),), bound="at most", count=0)
