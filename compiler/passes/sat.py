"""Questions about the statements that a SAT solver answers without resolution: conflicts and forced labels."""

from collections.abc import Iterable, Sequence

import pycard  # type: ignore[import-not-found]
from pysat.card import EncType
from pysat.solvers import Solver

from ...runtime.stored.rules import Rule, Statement, is_negated, label_of, literal_of
from ..support.interrupts import interruptible
from ..support.limits import SAT_CONFLICTS
from .local_search import ValidLabelling


def minimal_conflict(statements: Sequence[Statement], num_labels: int) -> list[int]:
    """Returns a minimal unsatisfiable subset of the statements, by index; empty if no conflict is found."""
    if all(map(_holds_if_all_false, statements)):
        return []
    if SatFormula(statements, num_labels).solve() is not False:
        return []
    suspects = SatFormula(statements, num_labels, with_selectors=True).core(range(len(statements)))
    return _shrink(statements, num_labels, suspects or range(len(statements)))


def _holds_if_all_false(statement: Statement) -> bool:
    """Whether it holds with every label false, as any hierarchy does. This is far quicker than loading a solver."""
    return (
        not all(map(is_negated, statement.condition)) or sum(map(is_negated, statement.literals)) in statement.allowed
    )


def _shrink(statements: Sequence[Statement], num_labels: int, suspects: Sequence[int]) -> list[int]:
    formula = SatFormula([statements[origin] for origin in suspects], num_labels, with_selectors=True)
    needed = []
    undecided = list(range(len(suspects)))
    while undecided:
        candidate = undecided.pop()
        core = formula.core(undecided)
        if core is None:
            needed.append(candidate)
            formula.require(candidate)
        else:
            undecided = core
    return sorted(suspects[index] for index in needed)


def forced_literals(statements: Sequence[Statement], num_labels: int) -> list[int]:
    """Returns the backbone: the literals that are true in every valid labelling."""
    formula = SatFormula(statements, num_labels)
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
            # Prefer the opposite values for the rest, so that one model rules out many.
            formula.solver.set_phases(dimacs_literals(literal_of(each, first[each]) for each in unknown))
        elif answer is False:
            forced.add(label)
            # The last that was flipped is the nearest to what forces them.
            pending += flipped
    return sorted(literal_of(label, not first[label]) for label in forced)


def first_unproved(statements: Sequence[Statement], num_labels: int, rules: Iterable[Rule]) -> Rule | None:
    """Returns the first rule that the solver cannot prove from the statements."""
    formula = SatFormula(statements, num_labels)
    counterexamples = ((rule, dimacs_literals((rule.head ^ 1, *rule.body))) for rule in rules)
    return next((rule for rule, literals in counterexamples if formula.solve(literals) is not False), None)


def dimacs_literals(literals: Iterable[int]) -> list[int]:
    return [-label_of(literal) - 1 if is_negated(literal) else label_of(literal) + 1 for literal in literals]


class SatFormula:
    """The statements in a solver. With selectors, each holds only while its selector variable is assumed."""

    def __init__(self, statements: Sequence[Statement], num_labels: int, with_selectors: bool = False) -> None:
        self.solver = Solver(name="minisat22")
        self._num_labels = num_labels
        self.last_variable = num_labels + len(statements)
        for index, statement in enumerate(statements):
            guard = dimacs_literals(statement.escapes) + ([-self._selector(index)] if with_selectors else [])
            for clause in self._encode(statement):
                self.solver.add_clause(clause + guard)

    def _selector(self, index: int) -> int:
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
        """Returns whether it is satisfiable, or None if the solver runs out of its budget."""
        self.solver.conf_budget(SAT_CONFLICTS)
        with interruptible():
            answer: bool | None = self.solver.solve_limited(assumptions)
        return answer

    def core(self, indexes: Iterable[int]) -> list[int] | None:
        """Returns an unsatisfiable core of these statements, or None if none is found."""
        if self.solve([self._selector(index) for index in indexes]) is not False:
            return None
        return sorted(selector - self._selector(0) for selector in self.solver.get_core() or ())

    def require(self, index: int) -> None:
        self.solver.add_clause([self._selector(index)])

    def model(self) -> list[bool]:
        """Returns each label's value. The solver leaves out the last labels if no clause mentions them."""
        values = [each > 0 for each in self.solver.get_model()[: self._num_labels]]
        return values + [False] * (self._num_labels - len(values))
