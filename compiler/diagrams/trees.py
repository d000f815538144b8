"""Arranges a component's labels in a tree, such that each statement's labels lie on one path from the root.

    a :- b              a
    a :- c      ->     / \\          once a is decided, b and c are independent
                      b   c

Any order of the labels gives such a tree, its elimination tree (Liu, 1990). The size of the diagram depends
heavily on the order and no heuristic wins everywhere, so several are offered.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from ..passes.compact_order import MOST_LABELS_FOR_MIN_FILL, min_fill

Scopes = Sequence[set[int]]


def candidate_orders(scopes: Scopes) -> Iterator[list[int]]:
    """Orders of the labels that the scopes mention, root first."""
    uses = Counter(label for scope in scopes for label in scope)
    ascending = sorted(uses)
    if len(scopes) == 1:
        yield ascending
        return
    yield _fewest_neighbours_last(scopes)
    if len(ascending) <= MOST_LABELS_FOR_MIN_FILL:
        yield min_fill(scopes, ascending)
        yield sorted(ascending, key=lambda label: -uses[label])
        yield ascending[::-1]
    yield ascending


def children_of(order: Sequence[int], scopes: Scopes) -> dict[int, list[int]]:
    position = {label: index for index, label in enumerate(order)}
    later: defaultdict[int, list[int]] = defaultdict(list)
    for scope in scopes:
        for upper, lower in pairwise(sorted(scope, key=position.__getitem__)):
            later[upper].append(lower)
    children: dict[int, list[int]] = {label: [] for label in order}
    # For each label placed so far, one nearer to the top of its subtree.
    above: dict[int, int] = {}
    for label in reversed(order):
        for top in later[label]:
            path = []
            while top in above:
                path.append(top)
                top = above[top]
            if top != label:
                children[label].append(top)
                path.append(top)
            above.update(dict.fromkeys(path, label))
    return children


def _fewest_neighbours_last(scopes: Scopes) -> list[int]:
    """Minimum degree, on merged scopes rather than on edges, of which a large group would have too many.

    Ties go to the label with the shallowest subtree, so a hierarchy is taken from its leaves inwards.
    """
    members = dict(enumerate(set(scope) for scope in scopes))
    scopes_of: defaultdict[int, set[int]] = defaultdict(set)
    for key, scope in members.items():
        for label in scope:
            scopes_of[label].add(key)
    # An upper bound on the neighbours: one in several scopes counts each time.
    degree = {label: sum(len(members[key]) - 1 for key in keys) for label, keys in scopes_of.items()}
    height = dict.fromkeys(degree, 0)
    queue = sorted((degree[label], 0, -label) for label in degree)
    eliminated: list[int] = []
    while queue:
        entry = heapq.heappop(queue)
        label = -entry[-1]
        if label not in degree or entry[:2] != (degree[label], height[label]):
            continue
        merged_key, merged = len(scopes) + len(eliminated), set()
        eliminated.append(label)
        for key in list(scopes_of[label]):
            scope = members.pop(key)
            merged |= scope
            for member in scope:
                scopes_of[member].remove(key)
                degree[member] -= len(scope) - 1
        del degree[label]
        members[merged_key] = merged = merged - {label}
        for member in merged:
            scopes_of[member].add(merged_key)
            degree[member] += len(merged) - 1
            height[member] = max(height[member], height[label] + 1)
            heapq.heappush(queue, (degree[member], height[member], -member))
    return eliminated[::-1]
