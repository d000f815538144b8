"""Groups heads into strata, each of which reads only earlier ones and so can be corrected at once.

    b :- a                  core        a
    c :- a          ->      stratum 1   b, c
    d :- b, c               stratum 2   d

Each head goes as early as it can, which gradual training relies on (Giunchiglia and Lukasiewicz, 2021).
"""

from collections.abc import Iterable

from ...runtime.stored.rules import Head, Strata


def stratify(heads: Iterable[Head]) -> Strata:
    """The heads must come first to last."""
    depth: dict[int, int] = {}
    strata: list[list[Head]] = []
    for head in heads:
        below = max((depth.get(label, 0) for label in head.reads), default=0)
        depth[head.label] = below + 1
        if below == len(strata):
            strata.append([])
        strata[below].append(head)
    return tuple(tuple(sorted(stratum, key=lambda head: head.label)) for stratum in strata)
