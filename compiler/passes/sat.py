"""Questions about the statements that a SAT solver answers without resolution: conflicts and forced labels."""

from collections.abc import Iterable, Sequence
from types import TracebackType
from typing import Self

import pycard  # type: ignore[import-not-found]
from pysat.card import EncType
from pysat.solvers import Solver

from ...runtime.stored.rules import Rule, Statement, is_negated, label_of, literal_of
from ..support.interrupts import interruptible
from ..support.limits import SAT_CONFLICTS
from .local_search import ValidLabelling


def minimal_conflict(statements: Sequence[Statement], num_labels: int) -> list[int]:
    """Statements that cannot all hold, none of which can be spared; empty if no conflict is found."""
    if all(map(_holds_of_no_labels, statements)):
        return []
    with SatFormula(statements, num_labels, switched=False) as formula:
        if formula.solve() is not False:
            return []
    with SatFormula(statements, num_labels, switched=True) as formula:
        suspects = formula.core(range(len(statements)))
    return _shrink(statements, num_labels, suspects or range(len(statements)))


def _holds_of_no_labels(statement: Statement) -> bool:
    """With every label false, as in any hierarchy. That is far quicker to check than to load a solver."""
    return (
        not all(map(is_negated, statement.condition)) or sum(map(is_negated, statement.literals)) in statement.allowed
    )


def _shrink(statements: Sequence[Statement], num_labels: int, suspects: Sequence[int]) -> list[int]:
    with SatFormula([statements[origin] for origin in suspects], num_labels, switched=True) as formula:
        needed = []
        undecided = list(range(len(suspects)))
        while undecided:
            candidate = undecided.pop()
            core = formula.core(undecided)
            if core is None:
                needed.append(candidate)
                formula.switch_on(candidate)
            else:
                undecided = core
    return sorted(suspects[index] for index in needed)


def forced_literals(statements: Sequence[Statement], num_labels: int) -> list[int]:
    """The literals that are true in every valid labelling."""
    with SatFormula(statements, num_labels, switched=False) as formula:
        if not formula.solve():
            return []
        first = formula.model()
        labelling, forced = ValidLabelling(statements, first), set[int]()
        unknown, pending = set(range(num_labels)), list(range(num_labels))
        while pending:
            if (label := pending.pop()) not in unknown:
                continue
            has_moved, flipped = labelling.move(label, forced)
            if has_moved:
                unknown.difference_update(flipped)
                continue
            unknown.remove(label)
            answer = formula.solve(dimacs_literals([literal_of(label, first[label])]))
            if answer:
                model = formula.model()
                unknown = {each for each in unknown if model[each] == first[each]}
                # Aim at the opposite of the rest, so that one model frees many.
                formula.solver.set_phases(dimacs_literals(literal_of(each, first[each]) for each in unknown))
            elif answer is False:
                forced.add(label)
                # The last that was flipped is the nearest to what forces them.
                pending += flipped
    return sorted(literal_of(label, not first[label]) for label in forced)


def first_unproved(statements: Sequence[Statement], num_labels: int, rules: Iterable[Rule]) -> Rule | None:
    """The first of the rules that is not found to follow from the statements."""
    with SatFormula(statements, num_labels, switched=False) as formula:
        return next(
            (rule for rule in rules if formula.solve(dimacs_literals((rule.head ^ 1, *rule.body))) is not False), None
        )


def dimacs_literals(literals: Iterable[int]) -> list[int]:
    return [-label_of(literal) - 1 if is_negated(literal) else label_of(literal) + 1 for literal in literals]


class SatFormula:
    """The statements in a solver. If `switched`, each holds only while its own variable is assumed."""

    def __init__(self, statements: Sequence[Statement], num_labels: int, switched: bool) -> None:
        self.solver = Solver(name="minisat22")
        self._num_labels = num_labels
        self.last_variable = num_labels + len(statements)
        for index, statement in enumerate(statements):
            guard = dimacs_literals(statement.escapes) + ([-self._switch(index)] if switched else [])
            for clause in self._encode(statement):
                self.solver.add_clause(clause + guard)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.solver.delete()

    def _switch(self, index: int) -> int:
        return self._num_labels + 1 + index

    def _encode(self, statement: Statement) -> list[list[int]]:
        literals, allowed = dimacs_literals(statement.literals), statement.allowed
        if not allowed:
            return [[]]
        negated = [-literal for literal in literals]
        return self._at_least(literals, allowed[0]) + self._at_least(negated, len(literals) - allowed[-1])

    def _at_least(self, literals: list[int], count: int) -> list[list[int]]:
        if count <= 1:
            return [literals] * count
        # Not CardEnc, whose Ctrl-C handler often jumps out of malloc and hangs. The 0 leaves Ctrl-C to Python.
        clauses, last = pycard.encode_atleast(literals, count, self.last_variable, EncType.seqcounter, 0)
        self.last_variable = max(self.last_variable, last)
        return list(clauses)

    def solve(self, assumptions: Sequence[int] = ()) -> bool | None:
        """None if the solver runs out of its budget."""
        self.solver.conf_budget(SAT_CONFLICTS)
        with interruptible():
            answer: bool | None = self.solver.solve_limited(assumptions)
        return answer

    def core(self, indexes: Iterable[int]) -> list[int] | None:
        """Some of these statements that conflict, or None if none were found to."""
        if self.solve([self._switch(index) for index in indexes]) is not False:
            return None
        return sorted(switch - self._switch(0) for switch in self.solver.get_core() or ())

    def switch_on(self, index: int) -> None:
        self.solver.add_clause([self._switch(index)])

    def model(self) -> list[bool]:
        """The solver leaves out the last labels if no clause mentions them."""
        values = [each > 0 for each in self.solver.get_model()[: self._num_labels]]
        return values + [False] * (self._num_labels - len(values))
