"""Makes a diagram shallower, since each level costs a target a few steps however narrow it is.

    either(both(a, x), both(not a, either(y, z)))   ->   either(either(both(a, x), both(not a, y)), both(not a, z))

This is tree-height reduction (Kuck, 1978). A part is kept open as a list of options, each a list of factors. When it
is closed, the shallowest are joined first. Options keep their order, so a tie goes the same way.
"""

from collections.abc import Iterable, Sequence
from functools import reduce

from .diagram import Diagram

_Options = list[tuple[int, ...]]
# With this many parts to a level, the steps cost little beside the work.
_WIDE_LEVEL = 200


def balanced(diagram: Diagram, root: int, most_options: int) -> int:
    """Adds parts to the diagram, and returns a root with the same labellings. More options make it larger."""
    depth, below = diagram.depths.__getitem__, diagram.below(root)
    if len(below) > _WIDE_LEVEL * depth(root):
        return root

    def paired(factors: Iterable[int]) -> tuple[int, ...]:
        """Factors of equal depth are joined at once, so that the parts above can share them."""
        by_depth: dict[int, int] = {}
        for factor in factors:
            while depth(factor) in by_depth:
                factor = diagram.both(*sorted((by_depth.pop(depth(factor)), factor)))
            by_depth[depth(factor)] = factor
        return tuple(by_depth[key] for key in sorted(by_depth))

    def closed(options: _Options) -> int:
        parts = [reduce(diagram.both, factors) for factors in options]
        while len(parts) > 1:
            at = min(range(len(parts) - 1), key=lambda at: max(depth(parts[at]), depth(parts[at + 1])))
            parts[at : at + 2] = [diagram.either(parts[at], parts[at + 1])]
        return parts[0]

    def deepest(options: Sequence[Sequence[int]]) -> int:
        return max(depth(factors[-1]) for factors in options)

    found: dict[int, _Options] = {}
    for part in below:
        kind, args = diagram.parts[part]
        if kind == "literal":
            found[part] = [(part,)]
            continue
        sides = [found[arg] for arg in args]
        # Only the deeper side is worth keeping open.
        shallower = deepest(sides[0]) > deepest(sides[1])
        if len(sides[shallower]) > 1:
            whole = closed(sides[shallower])
            if len(sides[not shallower]) > 1 if kind == "both" else depth(whole) <= deepest(sides[not shallower]):
                sides[shallower] = [(whole,)]
        first, second = sides
        options = first + second if kind == "either" else [paired(one + other) for one in first for other in second]
        found[part] = options if len(options) < most_options else [(closed(options),)]
    return closed(found[root])
