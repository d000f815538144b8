"""Adds a circuit over a routine's slots to that routine, and sums that every target rounds alike."""

import heapq
from collections.abc import Sequence

from .levels import earliest, in_own_slots
from .nodes import Circuit
from .routines import Builder


def add_circuit(build: Builder, circuit: Circuit, results: Sequence[int]) -> list[int]:
    """Its leaves are slots. Returns the slots of the results."""
    circuit.strata = [dict(enumerate(results))]
    live = circuit.live_nodes()
    leaves = [node for node in live if circuit.nodes[node].is_leaf]
    place, (steps,) = in_own_slots(circuit, leaves, [earliest(circuit, live)])
    slot_of = [*(circuit.nodes[leaf].args[0] for leaf in leaves), *build.spare(len(live) - len(leaves))]
    build.add_moved(steps, slot_of, is_on_logits=False)
    return [slot_of[place[node]] for node in results]


def added(circuit: Circuit, terms: Sequence[int], depths: dict[int, int]) -> int:
    """Two at a time, and the shallowest first, for few steps. `depths` gains those of the new nodes."""
    waiting = sorted((depths.get(term, 0), place, term) for place, term in enumerate(terms))
    while len(waiting) > 1:
        (*_, first), (depth, place, second) = heapq.heappop(waiting), heapq.heappop(waiting)
        depths[node := circuit.arithmetic("add", first, second)] = depth + 1
        heapq.heappush(waiting, (depth + 1, place, node))
    return waiting[0][2]


def add_sums(build: Builder, lists: Sequence[Sequence[int]]) -> list[int]:
    """For each list of slots, one that holds their sum."""
    circuit = Circuit()
    return add_circuit(
        build, circuit, [added(circuit, [circuit.leaf("score", at) for at in each], {}) for each in lists]
    )
