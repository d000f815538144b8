"""Computes the operands that several minima, or several maxima, have in common only once.

    d = min(d, a, b, c)             p = min(a, b, c)
    e = min(e, a, b, c, x)    ->    d = min(d, p)
    f = min(f, a, b, c, x, y)       e = min(e, p, x)        and so on, with a new prefix now and then

So n labels that exclude each other take work linear in n. Operands are sorted by how often they are used, and
the lists laid over each other as a tree (the FP-tree of Han, Pei and Yin, 2000). Sharing every common prefix
would read fewest values, but each is a step of its own, so one is made only once the reads wasted without it
would have paid for that step.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import cast

from .batching import STEP_COST
from .nodes import Circuit, Lattice, Leaf

# A node's operands, most used first, and the lengths of the prefixes to share.
_Cuts = dict[int, tuple[list[int], list[int]]]


def share_prefixes(circuit: Circuit) -> Circuit:
    live = circuit.live_nodes()
    cuts = {**_find_cuts(circuit, live, "min"), **_find_cuts(circuit, live, "max")}
    if not cuts:
        return circuit
    shared = Circuit()
    renamed: dict[int, int] = {}
    for number in live:
        node = circuit.nodes[number]
        if node.op == "min" or node.op == "max":
            args, lengths = cuts.get(number, (list(node.args), []))
            partial: list[int] = []
            for start, stop in zip([0, *lengths], [*lengths, len(args)], strict=True):
                partial = [shared.combine(node.op, partial + [renamed[arg] for arg in args[start:stop]])]
            renamed[number] = partial[0]
        elif node.op == "exclude":
            renamed[number] = shared.member(*map(renamed.__getitem__, node.args))
        elif node.op == "not":
            renamed[number] = shared.negation(renamed[node.args[0]])
        else:
            renamed[number] = shared.leaf(cast(Leaf, node.op), node.args[0])
    shared.strata = [{label: renamed[root] for label, root in corrected.items()} for corrected in circuit.strata]
    return shared


def _find_cuts(circuit: Circuit, live: list[int], op: Lattice) -> _Cuts:
    nodes = [number for number in live if circuit.nodes[number].op == op and len(circuit.nodes[number].args) > 2]
    uses = Counter(arg for number in nodes for arg in circuit.nodes[number].args)
    rank = {arg: place for place, (arg, _) in enumerate(uses.most_common())}
    operands = {number: sorted(circuit.nodes[number].args, key=rank.__getitem__) for number in nodes}
    cuts: _Cuts = {}
    for group, length in _paying_prefixes(operands):
        for number in group:
            cuts.setdefault(number, (operands[number], []))[1].append(length)
    return cuts


def _paying_prefixes(operands: dict[int, list[int]]) -> Iterator[tuple[list[int], int]]:
    """Nodes whose first operands are the same, and how many those are; shorter prefixes come first."""
    # Nodes with a common prefix, its length, the reads that sharing it saves each, and the reads wasted so far.
    pending = [(list(operands), 0, -1, 0)]
    while pending:
        group, length, saving, wasted = pending.pop()
        by_next: defaultdict[int, list[int]] = defaultdict(list)
        for number in group:
            if length < len(operands[number]):
                by_next[operands[number][length]].append(number)
        branches = [branch for branch in by_next.values() if len(branch) > 1]
        largest = max(branches, key=len, default=[])
        wasted += max(saving, 0) * (len(group) - max(len(largest), 1))
        if wasted >= STEP_COST:
            yield group, length
            saving = wasted = 0
        pending += [(branch, length + 1, saving + 1, wasted if branch is largest else 0) for branch in branches]
