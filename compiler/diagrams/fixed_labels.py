"""Finds values of the fixed labels that no valid labelling has."""

from collections.abc import Collection, Sequence

from ...runtime.stored.rules import Statement, label_of, literal_of
from ..passes.sat import SatFormula, dimacs_literals
from ..support.interrupts import interruptible
from .diagram import Diagram


def impossible_values(diagram: Diagram, root: int, labels: Collection[int], given: Sequence[Statement]) -> list[int]:
    """Literals, one for each of the labels, that no labelling of the diagram has together; empty if none.

    Only values that obey the `given` statements about those labels are looked at.
    """
    if not labels:
        return []
    formula = SatFormula(given, max(set(labels).union(*(each.labels for each in given))) + 1)
    with interruptible():
        # The variable for each part says that the values rule the part out.
        first, solver = formula.last_variable + 1, formula.solver
        solver.add_clause([first + root])
        for number in diagram.below(root):
            kind, args = diagram.parts[number]
            if kind == "literal":
                solver.add_clause(
                    [-first - number, *dimacs_literals(each ^ 1 for each in args if label_of(each) in labels)]
                )
            else:
                for causes in [args] if kind == "both" else [args[:1], args[1:]]:
                    solver.add_clause([-first - number, *(first + cause for cause in causes)])
        model = solver.get_model() if solver.solve() else None
    return [literal_of(label, model[label] < 0) for label in sorted(labels)] if model else []
