"""Arranges a scan for templates/c/sequence.c.j2."""

from itertools import accumulate

from ...circuit.scan import ChainTables, Scan
from .routine import CRoutine, unguarded


def sequence_context(scan: Scan, correct: CRoutine) -> dict[str, object]:
    routines = {"correct": correct, "costs": unguarded("costs", scan.costs), "held": unguarded("held", scan.held)}
    return {
        **routines,
        "chains": list(map(_arrays, scan.chains)),
        "slots": max(each.slots for each in routines.values()),
        "maps": [each for routine in routines.values() for each in routine.maps],
        "walks": not all(each.steps.is_inline for each in routines.values()),
    }


def _arrays(chain: ChainTables) -> dict[str, list[int]]:
    """In the order of the fields of `struct chain`."""
    first = set(chain.first)
    return {
        "is_first": [int(state in first) for state in range(len(chain.costs))],
        "members": [state for own in chain.sets for state in own],
        "ends": list(accumulate(map(len, chain.sets))),
        "after": list(chain.after),
        "true_labels": [place for own in chain.true for place in own],
    }
