"""Gives each node of a circuit a slot, which turns its batches into a program.

    | core | heads, batch by batch | in no rule | certain | floors | ceilings | kept | scratch |

A batch writes adjacent slots, and a head overwrites the slot that its score was loaded into. So results are
plain slices, never scatters, and stopping after any stratum leaves a whole answer in the first slots.
"""

from collections.abc import Collection, Sequence
from typing import cast

from ...runtime.stored.plan import Op, Program, Step
from .batching import Batch, batch_nodes
from .nodes import LEAVES, Circuit


def schedule(circuit: Circuit, num_labels: int, ruled: Collection[int]) -> Program:
    """`ruled` holds the labels that some statement mentions."""
    strata = batch_nodes(circuit)
    label_of_root = {node: label for corrected in circuit.strata for label, node in corrected.items()}
    heads = [label_of_root[node] for batches in strata for batch in batches for node in batch if node in label_of_root]
    leaves: dict[str, dict[int, int]] = {kind: {} for kind in LEAVES}
    for number in circuit.live_nodes():
        if (node := circuit.nodes[number]).op in LEAVES:
            leaves[node.op][node.args[0]] = number

    columns = sorted(set(ruled).difference(heads)) + heads + sorted(set(range(num_labels)).difference(ruled))
    if num_labels in leaves["score"]:
        columns.append(num_labels)
    floors, ceilings = ([label for label in heads if label in leaves[kind]] for kind in ("floor", "ceiling"))
    loaded = [
        *map(leaves["score"].get, columns),
        *map(leaves["floor"].get, floors),
        *map(leaves["ceiling"].get, ceilings),
    ]

    slot = {leaf: position for position, leaf in enumerate(loaded) if leaf is not None}
    slot.update({root: slot[leaves["score"][label]] for root, label in label_of_root.items()})
    slots = _place_results(circuit, strata, slot, len(loaded))
    steps = tuple(tuple(_step(circuit, batch, slot) for batch in batches) for batches in strata)
    return Program(slots, tuple(columns), len(ruled), steps, tuple(floors), tuple(ceilings))


def _place_results(circuit: Circuit, strata: Sequence[list[Batch]], slot: dict[int, int], free: int) -> int:
    """Fill in `slot`, from `free` on, and return the size of the table."""
    last_read = {
        arg: index
        for index, batches in enumerate(strata)
        for batch in batches
        for node in batch
        for arg in circuit.nodes[node].args
    }

    def place(batch: Batch, start: int) -> int:
        slot.update(zip(batch, range(start, start + len(batch)), strict=True))
        return start + len(batch)

    for index, batches in enumerate(strata):
        for batch in batches:
            if batch[0] not in slot and any(last_read.get(node, index) > index for node in batch):
                free = place(batch, free)
    # The other results die with their stratum, so every stratum reuses the same slots, still in cache.
    size = free
    for batches in strata:
        scratch = free
        for batch in batches:
            if batch[0] not in slot:
                scratch = place(batch, scratch)
        size = max(size, scratch)
    return size


def _step(circuit: Circuit, batch: Batch, slot: dict[int, int]) -> Step:
    if circuit.nodes[batch[0]].op == "exclude":
        pairs = ((*circuit.nodes[node].args, node)[:2] for node in batch)
        return Step("exclude", slot[batch[0]], tuple(zip(*((slot[a], slot[b]) for a, b in pairs), strict=True)))
    rows = []
    for node in batch:
        own = slot[node]
        # A head's own slot goes first, so that across the batch that operand is a slice.
        args = sorted(map(slot.__getitem__, circuit.nodes[node].args))
        if own in args:
            args.remove(own)
            args.insert(0, own)
        rows.append(args)
    width = max(map(len, rows))
    for args in rows:
        args += args[:1] * (width - len(args))
    return Step(cast(Op, circuit.nodes[batch[0]].op), slot[batch[0]], tuple(zip(*rows, strict=True)))
