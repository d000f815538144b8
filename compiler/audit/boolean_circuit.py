"""Boolean circuits, and a SAT solver to ask about them. A signal is a DIMACS literal: -x is `not x`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import neg

from pysat.solvers import Glucose4

from ...runtime.stored.rules import Statement, is_negated, label_of
from ..support.interrupts import interruptible

# The signal of each label.
Signals = Sequence[int] | Mapping[int, int]


def signals_of(literals: Iterable[int], labels: Signals) -> list[int]:
    return [-labels[label_of(each)] if is_negated(each) else labels[label_of(each)] for each in literals]


class OverBudget(Exception):
    """The solver gave up."""


class Logic:
    """Signals 1 to `num_labels` are the labels. Equal gates are built once."""

    def __init__(self, num_labels: int) -> None:
        self.labels = range(1, num_labels + 1)
        self.true = num_labels + 1
        # The operands of each `and` gate, oldest first.
        self.gates: dict[frozenset[int], int] = {}
        self._last = self.true
        self._solver = Glucose4(bootstrap_with=[[self.true]])
        self._last_step: int | None = None

    def allow(self, steps: int) -> None:
        """From now on, `example` gives up once the solver has made this many propagations, on any machine alike."""
        self._last_step = self._steps() + steps

    def _steps(self) -> int:
        return int(self._solver.accum_stats()["propagations"])

    def variable(self) -> int:
        self._last += 1
        return self._last

    def all_of(self, signals: Iterable[int]) -> int:
        operands = frozenset(signals) - {self.true}
        if -self.true in operands:
            return -self.true
        if len(operands) <= 1:
            return next(iter(operands), self.true)
        if operands not in self.gates:
            gate = self.gates[operands] = self.variable()
            self._solver.add_clause([gate, *map(neg, operands)])
            for operand in operands:
                self._solver.add_clause([-gate, operand])
        return self.gates[operands]

    def any_of(self, signals: Iterable[int]) -> int:
        return -self.all_of(map(neg, signals))

    def at_least(self, count: int, signals: Sequence[int]) -> int:
        if count <= 0:
            return self.true
        if 2 * count > len(signals) + 1:
            return -self.at_least(len(signals) - count + 1, [-signal for signal in signals])
        # reached[k] says that at least k of the signals so far are true.
        reached = [self.true] + [-self.true] * count
        for signal in signals:
            for k in range(count, 0, -1):
                reached[k] = self.any_of((reached[k], self.all_of((reached[k - 1], signal))))
        return reached[count]

    def holds(self, statement: Statement, labels: Signals) -> int:
        """The signal for `statement` being true of the given signals, one for each label."""
        listed, condition = signals_of(statement.literals, labels), signals_of(statement.condition, labels)
        if statement.bound:
            enough, too_many = (self.at_least(statement.count + extra, listed) for extra in (0, 1))
            sides = {"at least": [enough], "at most": [-too_many], "exactly": [enough, -too_many]}
            listed = [self.all_of(sides[statement.bound])]
        return self.any_of([*listed, *map(neg, condition)])

    def all_hold(self, statements: Iterable[Statement], labels: Signals) -> int:
        return self.all_of([self.holds(statement, labels) for statement in statements])

    def require(self, *signals: int) -> None:
        """From now on, one of the signals is true."""
        self._solver.add_clause(signals)

    def require_equal(self, first: int, second: int) -> None:
        self.require(first, -second)
        self.require(-first, second)

    def example(self, *signals: int) -> Callable[[int], bool] | None:
        """The value of each signal in some case that makes all these true, or None if there is no such case."""
        # Under one assumption the signals propagate together. One at a time, the first could sweep a whole tree.
        question = self.variable()
        for signal in signals:
            self.require(-question, signal)
        with interruptible():
            model = self._solver.get_model() if self._solve([question]) else None
        self.require(-question)
        return model and (lambda signal: model[abs(signal) - 1] == signal)

    def _solve(self, signals: Sequence[int]) -> bool:
        if self._last_step is None:
            return bool(self._solver.solve(signals))
        if (left := self._last_step - self._steps()) > 0:
            self._solver.prop_budget(left)
            if (is_possible := self._solver.solve_limited(signals)) is not None:
                return bool(is_possible)
        raise OverBudget
