"""Lowers a diagram to a program that finds the most probable valid labelling, and nothing more.

1. Costs, going up, as for optimal repair.
2. Choices. At each `either`, the second side's cost less the first's, which is never zero. Its sign picks a side.
3. Selection, going down. A part's value is positive if the choices lead to it. A label is true if its literal's is.

Any signs pick exactly one labelling, so the result is valid however the costs are rounded. Unlike max-marginals, the
way down takes only minima and maxima, and leaves out the parts in which every label is false.
"""

from collections.abc import Sequence
from functools import lru_cache, partial

from ....runtime.stored.plan import Program, Step
from ....runtime.stored.rules import literal_of
from ...circuit.levels import earliest, in_own_slots, latest
from ...circuit.nodes import Circuit, Lattice
from ...diagrams.balancing import balanced
from ...diagrams.diagram import Diagram
from ..optimal.max_marginals import diagram_of, downward_pass

# More of either saves steps, which small batches pay for, and adds reads, which large ones do.
_MOST_OPTIONS, _MOST_OPERANDS = 3, 4


@lru_cache(maxsize=1)
def selection_program(stored: Program) -> Program:
    """From a program of max_marginals.py. It has the same inputs, and leaves a value of the label's sign in each."""
    diagram, circuit = Diagram(), Circuit()
    root = balanced(diagram, diagram_of(stored, diagram), _MOST_OPTIONS)
    parts = {number: diagram.parts[number] for number in diagram.below(root)}
    leaves = [circuit.leaf("score", slot) for slot in range(len(stored.columns) + len(stored.constants))]
    zero, tie_break, _ = leaves[len(stored.columns) :]

    of_literal = {}
    for label, weight in zip(stored.columns[: stored.ruled], leaves, strict=False):
        of_literal[literal_of(label, negated=True)] = if_false = circuit.combine("max", (weight, zero))
        of_literal[literal_of(label)] = circuit.arithmetic("sub", if_false, weight)
    end_of_literals = len(circuit.nodes)
    cost: dict[int, int] = {}
    for number, (kind, args) in parts.items():
        if kind == "literal":
            cost[number] = of_literal[args[0]]
        elif kind == "both":
            cost[number] = circuit.arithmetic("add", cost[args[0]], cost[args[1]])
        else:
            cost[number] = _flat(circuit, "min", [cost[arg] for arg in args])
    end_of_costs = len(circuit.nodes)

    choices = {}
    for number, (kind, args) in parts.items():
        if kind == "either":
            first = circuit.arithmetic("add", circuit.arithmetic("sub", cost[args[1]], cost[args[0]]), tie_break)
            choices[number] = first, circuit.negation(first)
    never = circuit.negation(tie_break)
    end_of_choices = len(circuit.nodes)

    selected = downward_pass(
        parts, choices, root, tie_break, partial(_flat, circuit, "max"), lambda *both: _flat(circuit, "min", both)
    )
    results = [selected.get(literal_of(label), never) for label in stored.columns[: stored.ruled]]
    circuit.strata = [dict(enumerate([*results, never]))]
    live = circuit.live_nodes()

    def between(start: int, stop: int) -> list[int]:
        return [node for node in live if start <= node < stop]

    strata = [
        earliest(circuit, range(len(leaves), end_of_literals))
        + latest(circuit, between(end_of_literals, end_of_costs)),
        earliest(circuit, between(end_of_costs, end_of_choices)),
        latest(circuit, between(end_of_choices, len(circuit.nodes))),
    ]
    slot, (costs, choosing, downward) = in_own_slots(circuit, leaves, strata)
    copy = Step("max", 0, (tuple(map(slot.__getitem__, results)), (slot[never],) * stored.ruled))
    return Program(
        len(slot), stored.columns, stored.ruled, (costs, choosing, (*downward, copy)), constants=stored.constants
    )


def _flat(circuit: Circuit, op: Lattice, operands: Sequence[int]) -> int:
    """A minimum of minima takes one step as a wider minimum, and likewise a maximum."""
    args = {arg for node in operands for arg in (circuit.nodes[node].args if circuit.nodes[node].op == op else [node])}
    return circuit.combine(op, args if len(args) <= _MOST_OPERANDS else operands)
