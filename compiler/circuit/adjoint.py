"""The gradient of a routine, as another routine in the same ops: reverse mode (Griewank and Walther, 2008).

    c = min(a, b)           c = min(a, b)
    d = c * a       ->      dc = dd * a;  a1 = dd * c
                            a2 = 0 if a > b else dc;  db = dc if a > b else 0
                            da = a1 + a2

Every result gets a slot of its own, and a slot's gradient is one sum over its readers. Adding into slots
would need fewer of them, but it is a scatter, whose order a target would have to fix.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain

from ...runtime.stored.plan import Op, Step
from .exclusions import by_doubling
from .formulas import Formula, Value, apply, number, select
from .routines import Map, Phase, Routine, written

_ZERO = number(0)


def adjoint(routine: Routine, width: int, keeps_results: bool = False) -> Routine:
    """Loads `width` columns of scores, then the gradient of each result, and leaves the gradient of each score.

    If it `keeps_results`, those of the routine follow.
    """
    columns = (*routine.columns, *range(width, width + len(routine.results)))
    tape = _Tape(routine, loaded=len(columns))
    for step in chain.from_iterable(map(by_doubling, routine.steps)):
        tape.record(step)
    recorded = tuple(tape.steps)

    for place, slot in enumerate(routine.results, len(routine.columns)):
        tape.shares[tape.latest[slot]].append(place)
    for step in reversed(recorded):
        tape.pull_back(step)
    shares: list[list[int]] = [[] for _ in range(width)]
    for slot, column in enumerate(routine.columns):
        shares[column] += tape.shares[slot]
    results = tape.sums(shares) + [tape.latest[slot] for slot in routine.results if keeps_results]
    steps = _needed(tape.steps, results)
    return Routine(tape.slots, columns, steps, (), (), tuple(results), routine.total, routine.widens)


def gradients_of(formula: Formula) -> list[Formula | None]:
    """For each input that a gradient reaches, that gradient: a formula of all inputs and then the result's gradient."""
    # Numbered, since the formula may be a gradient itself.
    seed = Value("input", name=f"gradient_{len(formula.inputs)}")
    shares: defaultdict[Value, list[Value]] = defaultdict(list, {formula.result: [seed]})
    found: dict[str, Formula] = {}
    for value in reversed(formula.uses):
        if not shares[value]:
            continue
        gradient = reduce(Value.__add__, shares[value])
        if value.op == "input":
            found[value.name] = Formula(f"{formula.name}_by_{value.name}", "", (*formula.inputs, seed.name), gradient)
        for arg, share in _chain_rule(value, gradient):
            shares[arg].append(share)
    return [found.get(name) for name in formula.inputs]


def _chain_rule(value: Value, gradient: Value) -> list[tuple[Value, Value]]:
    """Each operand's share of the value's gradient. At a tie, the first takes it all."""

    def guarded(share: Value) -> Value:
        """A branch that was not selected has a gradient of 0, which stays 0 however steep the branch is."""
        return select(apply("is_nan", share), select(apply("eq", gradient, 0), _ZERO, share), share)

    def split(condition: Value, if_true: Value, if_false: Value) -> list[tuple[Value, Value]]:
        return [(if_true, select(condition, gradient, _ZERO)), (if_false, select(condition, _ZERO, gradient))]

    match value.op, value.args:
        case "add", (left, right):
            return [(left, gradient), (right, gradient)]
        case "sub", (left, right):
            return [(left, gradient), (right, -gradient)]
        case "mul", (left, right):
            return [(left, guarded(gradient * right)), (right, guarded(gradient * left))]
        case "div", (left, right):
            return [(left, guarded(gradient / right)), (right, guarded(-gradient * (value / right)))]
        case "min", (left, right):
            return split(left > right, right, left)
        case "max", (left, right):
            return split(right > left, right, left)
        case "select", (condition, if_true, if_false):
            return split(condition, if_true, if_false)
        case "above", (operand, cut, other):
            return split(operand > cut, operand, other)
        case "abs", (operand,):
            return [(operand, select(operand > 0, gradient, select(-operand > 0, -gradient, _ZERO)))]
        case "exp", (operand,):
            return [(operand, guarded(gradient * value))]
        case "log", (operand,):
            return [(operand, guarded(gradient / operand))]
        case "log1p", (operand,):
            return [(operand, guarded(gradient / (operand + 1)))]
        case "sigmoid", (operand,):
            return [(operand, guarded(gradient * (1 - value) * value))]
        case "straight_through", (_, smooth):
            return [(smooth, gradient)]
        case "input" | "constant" | "gt" | "eq" | "is_nan" | "side", _:
            return []
    raise NotImplementedError(f"the gradient of {value.op}")


# Steps of up to two operands have the gradients of these. The `total` of a negation does not matter to it.
_STEP_GRADIENTS = {
    "not": gradients_of(Formula.of(lambda operand: -operand, "not")),
    "sub": gradients_of(Formula.of(lambda left, right: left - right, "sub")),
    "min": gradients_of(Formula.of(lambda left, right: left.at_most(right), "min")),
    "max": gradients_of(Formula.of(lambda left, right: left.at_least(right), "max")),
}
_NOTHING = Formula.of(lambda: _ZERO, "nothing")
_IS_PICKED = Formula.of(lambda operand, result: select(apply("eq", operand, result), number(1), _ZERO), "is_picked")
_EVEN_SHARE = Formula.of(lambda picked, ties, gradient: select(picked > 0, gradient / ties, _ZERO), "even_share")


class _Tape:
    """Steps that write each slot once."""

    def __init__(self, routine: Routine, loaded: int) -> None:
        self.slots = loaded
        self.steps: list[Step | Map] = []
        # Where each of the routine's slots is by now.
        self.latest = {slot: slot for slot in range(len(routine.columns))}
        # The slots that add up to a slot's gradient.
        self.shares: defaultdict[int, list[int]] = defaultdict(list)
        # The slots from which a gradient can reach a score.
        self._varying = set(self.latest)
        self._gradients: dict[Formula, list[Formula | None]] = {}
        (self._zero,) = self._map(_NOTHING, 1, [])

    def record(self, step: Step | Map) -> None:
        args = [tuple(self.latest[slot] for slot in arg) for arg in step.args]
        if isinstance(step, Step):
            out, smooth = self._step(step.op, args), args
        else:
            out = self._map(step.formula, len(step.out), args)
            if step.formula not in self._gradients:
                self._gradients[step.formula] = gradients_of(step.formula)
            smooth = [arg for arg, each in zip(args, self._gradients[step.formula], strict=True) if each]
        self._varying.update(out[place] for arg in smooth for place in self._varying_places(arg, len(out)))
        self.latest.update(zip(written(step), out, strict=True))

    def pull_back(self, step: Step | Map) -> None:
        """Hands the gradient of a recorded step's results on to its operands."""
        out = written(step)
        shares = [self.shares.pop(slot, []) if slot in self._varying else [] for slot in out]
        if not any(shares):
            return
        gradient = self.sums(shares)
        wanted = [[place for place in self._varying_places(arg, len(out)) if shares[place]] for arg in step.args]
        if isinstance(step, Map):
            found = list(self._by_formulas(self._gradients[step.formula], step.args, gradient, wanted))
        elif step.op == "add" or (len(step.args) == 1 and step.op != "not"):
            found = [dict(enumerate(gradient))] * len(step.args)
        elif len(step.args) <= 2:
            found = list(self._by_formulas(_STEP_GRADIENTS[step.op], step.args, gradient, wanted))
        else:
            found = self._by_even_shares(step, gradient)
        for arg, places, slots in zip(step.args, wanted, found, strict=True):
            for place in places if slots else ():
                self.shares[arg[place % len(arg)]].append(slots[place])

    def sums(self, shares: Sequence[Sequence[int]]) -> list[int]:
        """For each list of slots, one that holds their sum."""
        totals = [each[0] if each else self._zero for each in shares]
        by_count: defaultdict[int, list[int]] = defaultdict(list)
        for place, each in enumerate(shares):
            if len(each) > 1:
                by_count[len(each)].append(place)
        for places in by_count.values():
            args = list(zip(*(shares[place] for place in places), strict=True))
            for place, slot in zip(places, self._step("add", args), strict=True):
                totals[place] = slot
        return totals

    def _by_formulas(
        self,
        formulas: Sequence[Formula | None],
        args: Sequence[Sequence[int]],
        gradient: Sequence[int],
        wanted: Sequence[Sequence[int]],
    ) -> Iterator[dict[int, int]]:
        """For each operand, the slot of its share at each place."""
        for formula, places in zip(formulas, wanted, strict=True):
            if formula is None or not places:
                yield {}
            elif formula.result.op == "input":
                yield dict(enumerate(gradient))
            else:
                if any(value.op == "constant" and not value.is_scalar for value in formula.uses):
                    places = range(len(gradient))
                operands = [
                    arg if len(arg) == 1 else tuple(arg[place] for place in places) for arg in (*args, gradient)
                ]
                # What it does not read need not be computed again.
                read = {value.name for value in formula.uses if value.op == "input"}
                operands = [
                    arg if name in read else (self._zero,) for name, arg in zip(formula.inputs, operands, strict=True)
                ]
                yield dict(zip(places, self._map(formula, len(places), operands), strict=True))

    def _by_even_shares(self, step: Step, gradient: Sequence[int]) -> list[dict[int, int]]:
        """The operands that equal a minimum or a maximum share its gradient, in three steps however many they are."""
        count, operands = len(step.args), tuple(slot for arg in step.args for slot in arg)

        def by_operand(slots: range) -> list[tuple[int, ...]]:
            return [tuple(slots[first : first + step.size]) for first in range(0, len(slots), step.size)]

        picked = self._map(_IS_PICKED, len(operands), [operands, (*written(step),) * count])
        ties = self._step("add", by_operand(picked))
        shares = self._map(_EVEN_SHARE, len(operands), [picked, (*ties,) * count, (*gradient,) * count])
        return [dict(enumerate(slots)) for slots in by_operand(shares)]

    def _varying_places(self, arg: Sequence[int], size: int) -> list[int]:
        return [place for place in range(size) if arg[place % len(arg)] in self._varying]

    def _step(self, op: Op, args: Sequence[tuple[int, ...]]) -> range:
        self.steps.append(Step(op, self.slots, tuple(args)))
        return self._fresh(len(args[0]))

    def _map(self, formula: Formula, size: int, args: Sequence[Sequence[int]]) -> range:
        out = self._fresh(size)
        self.steps.append(Map(formula, out, tuple(args)))
        return out

    def _fresh(self, size: int) -> range:
        self.slots += size
        return range(self.slots - size, self.slots)


def _needed(steps: Sequence[Step | Map], results: Sequence[int]) -> Phase:
    read, kept = set(results), []
    for step in reversed(steps):
        if not read.isdisjoint(written(step)):
            read.update(*step.args)
            kept.append(step)
    return tuple(reversed(kept))
