"""A few consecutive steps of a sequence of any length, as SAT variables."""

from collections.abc import Callable, Iterable

from ...runtime.stored.rules import EXISTS, NEXT, PREVIOUS, Labels, Statement
from .boolean_circuit import Logic
from .source_rules import format_labelling

Example = Callable[[int], bool]


class Window:
    """The steps from `-reach` to `reach`. Step 0 exists, and the sequence may start or end at any other."""

    def __init__(self, labels: Labels, reach: int) -> None:
        self._labels, self._steps = labels, range(-reach, reach + 1)
        self.logic = logic = Logic(labels.count)
        self.exists, own = {0: logic.true}, {0: dict(enumerate(logic.labels))}
        for step in sorted(filter(None, self._steps), key=abs):
            exists = self.exists[step] = logic.all_of([logic.variable(), self.exists[step - step // abs(step)]])
            own[step] = {label: logic.all_of([logic.variable(), exists]) for label in range(labels.count)}
        # The signal of each label that a rule at a step may read. The outermost steps lack a neighbour.
        self.at = {step: dict(own[step]) for step in self._steps}
        for step, shift in ((step, shift) for step in self._steps for shift in (PREVIOUS, NEXT)):
            if (other := step + (1 if shift == NEXT else -1)) in own:
                self.at[step] |= {shift + label: signal for label, signal in own[other].items()}
                self.at[step][shift + EXISTS] = self.exists[other]
        self.inner = self._steps[1:-1] or self._steps

    def everywhere(self, statements: Iterable[Statement]) -> list[int]:
        """Signals that are all true if the statements hold at each inner step that exists."""
        logic = self.logic
        return [
            logic.any_of([-self.exists[step], logic.holds(statement, self.at[step])])
            for statement in statements
            for step in self.inner
        ]

    def example(self, *signals: int) -> Example | None:
        """A whole sequence if possible, and else a part of a longer one."""
        ends = [-self.exists[step] for step in self._steps if step not in self.inner]
        return (self.logic.example(*signals, *ends) if ends else None) or self.logic.example(*signals)

    def show(self, example: Example) -> str:
        steps = [step for step in self._steps if example(self.exists[step])]
        rows = [[example(self.at[step][label]) for label in range(self._labels.count)] for step in steps]
        if len(self._steps) == 1:
            return format_labelling(rows[0], self._labels)
        kind = "the sequence" if set(steps) <= set(self.inner) else "these steps, if a longer sequence can hold them"
        lines = (f"\n      step {number}: {format_labelling(row, self._labels)}" for number, row in enumerate(rows))
        return f"step {steps.index(0)} of {kind}:{''.join(lines)}"
