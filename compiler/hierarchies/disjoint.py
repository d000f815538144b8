"""Turns the terms that an ontology calls disjoint into pairs of columns that are never both true."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from functools import cache
from itertools import product

from ...runtime.stored.format_rules import format_name
from ...runtime.text import counted
from .graph import Hierarchy, Place


def disjoint_columns(hierarchy: Hierarchy, columns: Mapping[str, int]) -> Iterator[tuple[int, int]]:
    """A term with no column hands its exclusions down to the nearest that have one."""
    children = defaultdict(list)
    for child, parent in hierarchy.links():
        children[parent].append(child)

    def below(name: str, ends: Container[str] = ()) -> set[str]:
        seen, waiting = {name}, [name]
        while waiting:
            if (parent := waiting.pop()) not in ends:
                waiting += (child for child in children[parent] if child not in seen)
                seen.update(children[parent])
        return seen

    all_below = cache(below)
    nearest = cache(lambda name: sorted(columns[each] for each in below(name, columns) if each in columns))
    clashes, written = [], set()
    for (one, other), place in hierarchy.disjoint.items():
        # Common with --part-of: a function is no process, but may be a part of one.
        if shared := all_below(one) & all_below(other):
            clashes.append(f"at line {place.line}, {format_name(min(shared))} lies below both")
            continue
        for first, second in map(sorted, product(nearest(one), nearest(other))):
            if (first, second) not in written:
                written.add((first, second))
                yield first, second
    if clashes:
        lines = counted(len(clashes), "disjoint_from line")
        hierarchy.warn(Place(0), f"left out {lines} that would force a label off: {clashes[0]}", "note")
