"""Schedules a circuit level by level, with a slot for every node, where no result may overwrite another."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import cast

from ...runtime.stored.plan import Op, Step
from .batching import Batch, split_by_width
from .nodes import Circuit


def earliest(circuit: Circuit, nodes: Iterable[int]) -> list[Batch]:
    level: dict[int, int] = {}
    for node in nodes:
        if not circuit.nodes[node].is_leaf:
            level[node] = 1 + max(level.get(arg, 0) for arg in circuit.nodes[node].args)
    return _batches(circuit, level.items())


def latest(circuit: Circuit, nodes: range) -> list[Batch]:
    """Sums and minima take turns, which lines up the like steps of different branches."""
    level = dict.fromkeys(nodes, 0)
    for node in reversed(nodes):
        level[node] -= (level[node] + (circuit.nodes[node].op == "add")) % 2
        for arg in circuit.nodes[node].args:
            if arg in level:
                level[arg] = min(level[arg], level[node] - 1)
    return _batches(circuit, level.items())


def in_own_slots(
    circuit: Circuit, leaves: Sequence[int], strata: Sequence[list[Batch]]
) -> tuple[dict[int, int], tuple[tuple[Step, ...], ...]]:
    """Each node's slot, the leaves first, and the steps of each stratum."""
    nodes = [*leaves, *(node for batches in strata for batch in batches for node in batch)]
    slot = {node: place for place, node in enumerate(nodes)}
    return slot, tuple(tuple(_step(circuit, batch, slot) for batch in batches) for batches in strata)


def _batches(circuit: Circuit, levels: Iterable[tuple[int, int]]) -> list[Batch]:
    groups: defaultdict[tuple[int, str], Batch] = defaultdict(list)
    for node, level in levels:
        groups[level, circuit.nodes[node].op].append(node)
    return [batch for key in sorted(groups) for batch in split_by_width(circuit, groups[key])]


def _step(circuit: Circuit, batch: Batch, slot: dict[int, int]) -> Step:
    op = cast(Op, circuit.nodes[batch[0]].op)
    rows = [[slot[arg] for arg in circuit.nodes[node].args] for node in batch]
    if op in ("min", "max"):
        width = max(map(len, rows))
        rows = [row[::-1] + row[:1] * (width - len(row)) for row in rows]
    return Step(op, slot[batch[0]], tuple(zip(*rows, strict=True)))
