"""Lowers a diagram to a program that turns logits into those of the most probable valid labelling.

A literal costs nothing if it agrees with its logit, and the logit's size if not. The three strata are:

1. Costs, going up. `both` adds its parts' costs, and `either` takes the smaller.
2. Choices. At each `either`, the cheaper side has an extra cost of 0, and the other the difference in cost.
3. Extra costs, going down. That of a part is the least, over the ways down to it, of those on the way.

A literal's extra cost is how much more the best labelling with it costs than the best of all. So a label's output, the
extra cost of its negation less its own, is the difference of its two max-marginals. The usual upward and downward sums
(Darwiche, 2003) give the same numbers, but rounding or a tie can give them signs that belong to no one labelling. Here
exactly one side of each `either` has no extra cost, so the literals with none are a valid labelling in any precision.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from ....runtime.stored.plan import Program, Step
from ....runtime.stored.rules import is_negated, label_of, literal_of
from ...circuit.levels import earliest, in_own_slots, latest
from ...circuit.nodes import Circuit
from ...diagrams.diagram import Compiled, Diagram, Part

# Added to each difference, so that none is zero. Logits are multiples of 2**-102 and costs are their sums.
_TIE_BREAK = 2.0**-110
# The extra cost of a literal that no valid labelling has: past the limit on the output.
_IMPOSSIBLE = 60.0
_CONSTANTS = (0.0, _TIE_BREAK, _IMPOSSIBLE)


def optimal_program(compiled: Compiled, num_labels: int, ruled: Sequence[int]) -> Program:
    columns = [*ruled, *sorted(set(range(num_labels)).difference(ruled))]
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

    least, added = partial(circuit.combine, "min"), partial(circuit.arithmetic, "add")
    of_literal = downward_pass(parts, choice, compiled.root, zero, least, added)

    strata = [
        earliest(circuit, range(len(leaves), end_of_costs)),
        earliest(circuit, range(end_of_costs, end_of_choices)),
        latest(circuit, range(end_of_choices, len(circuit.nodes))),
    ]
    slot, (costs, choices, downward) = in_own_slots(circuit, leaves, strata)
    extra_costs = (
        tuple(slot[of_literal.get(literal_of(label, negated), impossible)] for label in ruled)
        for negated in (True, False)
    )
    return Program(
        len(slot),
        tuple(columns),
        len(ruled),
        (costs, choices, (*downward, Step("sub", 0, tuple(extra_costs)))),
        constants=_CONSTANTS,
        cost=slot[cost[compiled.root]],
    )


def downward_pass(
    parts: dict[int, Part],
    choices: Mapping[int, tuple[int, int]],
    root: int,
    at_root: int,
    best: Callable[[list[int]], int],
    extended: Callable[[int, int], int],
) -> dict[int, int]:
    """For each literal, the node of the `best` way down to it. A way is `extended` by each choice that it takes."""
    ways: defaultdict[int, list[int]] = defaultdict(list, {root: [at_root]})
    of_literal = {}
    for number, (kind, args) in reversed(parts.items()):
        way = at_root if at_root in ways[number] else best(ways[number])
        if kind == "literal":
            of_literal[args[0]] = way
        elif kind == "both":
            for arg in args:
                ways[arg].append(way)
        else:
            for arg, choice in zip(args, choices[number], strict=True):
                ways[arg].append(choice if way == at_root else extended(way, choice))
    return of_literal


def diagram_of(program: Program, diagram: Diagram) -> int:
    """Adds a program's parts to the diagram, and returns its root. A label's logit is the cost of its negation."""
    ruled, zero = program.columns[: program.ruled], len(program.columns)
    part_in = {slot: diagram.literal(literal_of(label, negated=True)) for slot, label in enumerate(ruled)}
    # A choice subtracts the cost of the side that wins a tie.
    choices = {pair for step in program.strata[1] if step.op == "sub" for pair in zip(*step.args, strict=True)}
    for step in program.strata[0]:
        for slot, args in enumerate(zip(*step.args, strict=True), step.out):
            match step.op, [part_in.get(arg) for arg in args if arg != zero]:
                case "not", [int(part)] if diagram.parts[part].kind == "literal":
                    part_in[slot] = diagram.literal(diagram.parts[part].args[0] ^ 1)
                case "max", [int(part)]:
                    part_in[slot] = part
                case "add", [int(first), int(second)]:
                    part_in[slot] = diagram.all_of([first, second])
                case "min", [int(first), int(second)]:
                    part_in[slot] = diagram.either(second, first) if args in choices else diagram.either(first, second)
    # A forged plan may have no root, and `verify` must still be able to write its code.
    return part_in.get(program.cost, diagram.literal(0))
