"""Schedules a circuit level by level, with a slot for every node, where no result may overwrite another."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, count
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


def latest(circuit: Circuit, nodes: Sequence[int]) -> list[Batch]:
    """Minima take turns with sums or maxima, which lines up the like steps of different branches."""
    level = dict.fromkeys(nodes, 0)
    for node in reversed(nodes):
        level[node] -= (level[node] + (circuit.nodes[node].op != "min")) % 2
        for arg in circuit.nodes[node].args:
            if arg in level:
                level[arg] = min(level[arg], level[node] - 1)
    return _batches(circuit, level.items())


def in_own_slots(
    circuit: Circuit, leaves: Sequence[int], strata: Sequence[list[Batch]]
) -> tuple[dict[int, int], tuple[tuple[Step, ...], ...]]:
    """Each node's slot, the leaves first, and the steps of each stratum."""
    # A batch is put in the order in which the next one reads it, so that operands are slices and need no gather.
    turn: dict[int, int] = {}
    turns = count(0, -1)
    for batch in reversed(list(chain.from_iterable(strata))):
        batch.sort(key=lambda node: turn.get(node, 1))
        operands = chain.from_iterable(zip(*_operands(circuit, batch), strict=True))
        turn.update(zip(reversed(list(operands)), turns, strict=False))
    nodes = [*leaves, *(node for batches in strata for batch in batches for node in batch)]
    slot = {node: place for place, node in enumerate(nodes)}
    return slot, tuple(tuple(_step(circuit, batch, slot) for batch in batches) for batches in strata)


def _batches(circuit: Circuit, levels: Iterable[tuple[int, int]]) -> list[Batch]:
    groups: defaultdict[tuple[int, str], Batch] = defaultdict(list)
    for node, level in levels:
        groups[level, circuit.nodes[node].op].append(node)
    return [batch for key in sorted(groups) for batch in split_by_width(circuit, groups[key])]


def _step(circuit: Circuit, batch: Batch, slot: dict[int, int]) -> Step:
    args = (tuple(map(slot.__getitem__, nodes)) for nodes in zip(*_operands(circuit, batch), strict=True))
    return Step(cast(Op, circuit.nodes[batch[0]].op), slot[batch[0]], tuple(args))


def _operands(circuit: Circuit, batch: Batch) -> list[tuple[int, ...]]:
    """Of each node. Those of a narrow minimum or maximum are padded with a repeat."""
    rows = [circuit.nodes[node].args for node in batch]
    if circuit.nodes[batch[0]].op not in ("min", "max"):
        return rows
    width = max(map(len, rows))
    return [row[::-1] + row[:1] * (width - len(row)) for row in rows]
