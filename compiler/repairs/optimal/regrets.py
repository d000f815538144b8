"""Lowers a diagram to a program that turns logits into those of the most probable valid labelling.

A literal costs nothing if it agrees with its logit, and the logit's size if not. The three strata are:

1. Costs, going up. `both` adds its parts' costs, and `either` takes the smaller.
2. Choices. At each `either`, the cheaper side has no regret, and the other the difference in cost.
3. Regrets, going down. A part's regret is the least, over the ways down to it, of the regrets on the way.

A literal's regret is how much the best labelling with it costs beyond the best of all, so a label's output is
the regret of its negation less its own. The usual upward and downward sums (Darwiche, 2003) give the same
numbers, but rounding or a tie can give them signs that belong to no one labelling. Here exactly one side of
each `either` has no regret, and so the literals with none are one valid labelling in any precision.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import cast

from ....runtime.stored.plan import Op, Program, Step
from ....runtime.stored.rules import is_negated, label_of, literal_of
from ...circuit.batching import Batch, split_by_width
from ...circuit.nodes import Circuit
from ...diagrams.compiling import Compiled

# Added to each difference, so that none is zero. Logits are multiples of 2**-102 and costs are their sums.
_TIE_BREAK = 2.0**-110
# The regret of a literal that no valid labelling has: past the limit on the output.
_IMPOSSIBLE = 60.0
_CONSTANTS = (0.0, _TIE_BREAK, _IMPOSSIBLE)


def optimal_program(compiled: Compiled, num_labels: int, ruled: Collection[int]) -> Program:
    columns = sorted(ruled) + sorted(set(range(num_labels)).difference(ruled))
    circuit = Circuit()
    leaves = [circuit.leaf("score", column) for column in [*columns, *range(num_labels, num_labels + len(_CONSTANTS))]]
    zero, tie_break, impossible = leaves[num_labels:]
    parts = {number: compiled.diagram.parts[number] for number in compiled.diagram.below(compiled.root)}

    cost: dict[int, int] = {}
    for number, (kind, args) in parts.items():
        if kind == "literal":
            logit = circuit.leaf("score", label_of(args[0]))
            cost[number] = circuit.combine("max", (logit if is_negated(args[0]) else circuit.negation(logit), zero))
        elif kind == "both":
            cost[number] = circuit.arithmetic("add", cost[args[0]], cost[args[1]])
        else:
            cost[number] = circuit.combine("min", (cost[arg] for arg in args))
    end_of_costs = len(circuit.nodes)

    choice: dict[int, tuple[int, int]] = {}
    for number, (kind, args) in parts.items():
        if kind == "either":
            difference = circuit.arithmetic("add", circuit.arithmetic("sub", cost[args[1]], cost[args[0]]), tie_break)
            second = circuit.combine("max", (difference, zero))
            choice[number] = circuit.arithmetic("sub", second, difference), second
    end_of_choices = len(circuit.nodes)

    ways: defaultdict[int, list[int]] = defaultdict(list, {compiled.root: [zero]})
    literal_regret: dict[int, int] = {}
    for number, (kind, args) in reversed(parts.items()):
        regret = zero if zero in ways[number] else circuit.combine("min", ways[number])
        if kind == "literal":
            literal_regret[args[0]] = regret
        elif kind == "both":
            for arg in args:
                ways[arg].append(regret)
        else:
            for arg, extra in zip(args, choice[number], strict=True):
                ways[arg].append(extra if regret == zero else circuit.arithmetic("add", regret, extra))

    strata = [
        _earliest(circuit, range(len(leaves), end_of_costs)),
        _earliest(circuit, range(end_of_costs, end_of_choices)),
        _latest(circuit, range(end_of_choices, len(circuit.nodes))),
    ]
    # Every result has a slot of its own, which the code for gradients relies on.
    slot = {node: place for place, node in enumerate(leaves + [n for batches in strata for b in batches for n in b])}
    steps = [[_step(circuit, batch, slot) for batch in batches] for batches in strata]
    regrets = (
        tuple(slot[literal_regret.get(literal_of(label, negated), impossible)] for label in sorted(ruled))
        for negated in (True, False)
    )
    steps[-1].append(Step("sub", 0, tuple(regrets)))
    return Program(
        len(slot),
        tuple(columns),
        len(ruled),
        tuple(map(tuple, steps)),
        constants=_CONSTANTS,
        cost=slot[cost[compiled.root]],
    )


def _earliest(circuit: Circuit, nodes: range) -> list[Batch]:
    level: dict[int, int] = {}
    for node in nodes:
        level[node] = 1 + max(level.get(arg, 0) for arg in circuit.nodes[node].args)
    return _batches(circuit, level.items())


def _latest(circuit: Circuit, nodes: range) -> list[Batch]:
    """Sums and minima take turns, which lines up the like steps of different branches."""
    level = dict.fromkeys(nodes, 0)
    for node in reversed(nodes):
        level[node] -= (level[node] + (circuit.nodes[node].op == "add")) % 2
        for arg in circuit.nodes[node].args:
            if arg in level:
                level[arg] = min(level[arg], level[node] - 1)
    return _batches(circuit, level.items())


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
