"""Arranges a routine for templates/c/routine.c.j2: each map becomes a function, and the steps come in sections."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from ....runtime.stored.plan import Step
from ...circuit.formulas import Formula, Value
from ...circuit.guard import Guard
from ...circuit.routines import Map, Phase, Routine, runs_of
from .ops import CONDITIONS, SERIES, expression, literal
from .steps import CSteps, index_type

# Maps that join the loading are copied for each column, so longer ones would slow the C compiler down.
_MOST_OPS_ON_LOAD = 12
# Enough elements to keep the processor busy while an op finishes, and few enough for its registers.
_AT_ONCE = 7
# The processor overlaps the elements of a shorter formula by itself, and has the registers to do so.
_MOST_OPS_IN_TURN = 20
_COPY = Formula.of(lambda value: value, "copy")


class CMap:
    """A function that works on `at_once` elements. If those are several, each variable is an array indexed by `k`.

    The formula keeps its own names, so none may be `slot`, `i`, `k` or a word of C.
    """

    def __init__(self, each: Map, prefix: str, at_once: int) -> None:
        formula = each.formula.without("straight_through", "sigmoid")
        self.name, self.note = f"{prefix}_{formula.name.strip('<>')}", formula.note
        self.size, self.ops = len(each.out), _ops_of([each])
        self.at_once = 1 if _is_short(self.ops, _MOST_OPS_IN_TURN) else min(at_once, self.size)
        # The name of each array with an entry for every element, by its type and entries.
        self.tables: dict[tuple[str, tuple[object, ...]], str] = {}
        read = {value.name for value in formula.uses if value.op == "input"}
        inputs = [(name, arg) for name, arg in zip(formula.inputs, each.args, strict=True) if name in read]
        variables, result = formula.spell(self._spelled)
        self.variables = [("vec32", name, self._slot(arg)) for name, arg in inputs]
        for value, name, text in variables:
            self.variables.append(("mask32" if value.op in CONDITIONS else "vec32", name, text))
        result = f"(vec32)({result})" if formula.result.op in CONDITIONS else self._indexed(result)
        self.assignment = f"{self._slot(each.out)} = {result}"

    def _spelled(self, value: Value, operands: list[str]) -> str:
        if value.op != "constant":
            return expression(value.op, list(map(self._indexed, operands))) if operands else value.name
        numbers = value.numbers["float32"]
        if isinstance(numbers, tuple):
            return f"all32({self._entry('float', tuple(map(literal, numbers)), value.name)})"
        return f"all32({literal(numbers)})"

    def _indexed(self, operand: str) -> str:
        return f"{operand}[k]" if self.at_once > 1 and operand.isidentifier() else operand

    def _slot(self, slots: Sequence[int]) -> str:
        if len(slots) == 1:
            return f"slot[{slots[0]}]"
        if list(slots) == list(range(slots[0], slots[0] + len(slots))):
            return f"slot[{slots[0]} + i]" if slots[0] else "slot[i]"
        return f"slot[{self._entry(index_type(max(slots) + 1), tuple(slots), 'slot')}]"

    def _entry(self, kind: str, entries: tuple[object, ...], name: str) -> str:
        return self.tables.setdefault((kind, entries), f"each_{name}_{len(self.tables)}") + "[i]"


class CRoutine:
    """`before` and `after` hold maps, comments, and the numbers of sections of `steps`.

    The first `depth` sections are strata. From the first stratum that has a map, they go to `after`.
    """

    def __init__(
        self,
        name: str,
        routine: Routine,
        guard: Guard,
        notes: Sequence[Sequence[str]] = (),
        stratum_of: Sequence[int] = (),
    ) -> None:
        strata = [[each for each in phase if isinstance(each, Step)] for phase in routine.strata]
        self.depth = next((at for at, steps in enumerate(strata) if len(steps) < len(routine.strata[at])), len(strata))
        self.name, self.results, self.slot_of = name, routine.results, slot_of(routine.columns)
        self._sections: list[Sequence[Step]] = list(strata[: self.depth])
        self._spare = self.slots = guard.slots
        # The first maps run on each column as it is loaded, when their work hides behind the wait for memory.
        count = 0
        while count < len(routine.before) and _can_join_loading(routine.before[: count + 1], len(routine.columns)):
            count += 1
        self.maps: list[CMap] = []
        self.on_load = list(self._parts(routine.before[:count], at_once=1))
        self.before = list(self._parts(routine.before[count:], _AT_ONCE))
        self.after: list[CMap | int | str] = []
        for number, phase in enumerate(routine.strata[self.depth :], self.depth):
            self.after += [f"Stratum {number + 1}", *(notes[number] if notes else ()), *self._parts(phase, _AT_ONCE)]
        self.after += self._parts(routine.after, _AT_ONCE)
        self.before_guarded, self.after_guarded = (list(self._parts(each, 1)) for each in (guard.before, guard.after))
        self.steps = CSteps(name, self._sections, guard.slots, routine.total, 32, stratum_of)
        self.slots = max(self.slots, self.steps.slots)
        self.slot_type = index_type(self.slots)

    def use_variables(self, routine: Routine) -> None:
        """It is faster, but takes more stack than the `.c` target may."""
        mapped = (
            slot for each in routine.steps if isinstance(each, Map) for arg in (each.out, *each.args) for slot in arg
        )
        sections = {each for each in self.after if isinstance(each, int)}
        self.steps.keep_in_variables(sections, chain(range(len(routine.columns)), routine.results, mapped))

    def _parts(self, phase: Phase, at_once: int) -> Iterator[CMap | int]:
        for run in runs_of(phase):
            if isinstance(run, Map):
                for each in self._staged(run):
                    self.maps.append(CMap(each, f"{self.name}_{len(self.maps) + 1}", at_once))
                    yield self.maps[-1]
            else:
                self._sections.append(run)
                yield len(self._sections) - 1

    def _staged(self, each: Map) -> list[Map]:
        """A map reads everything before it writes, and a loop does not."""
        if _are_apart([each]):
            return [each]
        spare = range(self._spare, self._spare + len(each.out))
        self.slots = max(self.slots, spare.stop)
        return [replace(each, out=spare), Map(_COPY, each.out, (spare,))]


def unguarded(name: str, routine: Routine) -> CRoutine:
    return CRoutine(name, routine, Guard((), (), routine.slots, (), None))


def slot_of(columns: Sequence[int]) -> list[int]:
    return sorted(range(len(columns)), key=columns.__getitem__)


def _ops_of(maps: Sequence[Map]) -> list[str]:
    return [
        value.op for each in maps for value in each.formula.without("straight_through", "sigmoid").uses if value.args
    ]


def _is_short(ops: Sequence[str], most: int) -> bool:
    return len(ops) <= most and set(ops).isdisjoint(SERIES)


def _can_join_loading(steps: Phase, width: int) -> bool:
    maps = [each for each in steps if isinstance(each, Map) and each.args and len(each.out) <= width]
    is_short = _is_short(_ops_of(maps), _MOST_OPS_ON_LOAD)
    return len(maps) == len(steps) and is_short and _are_apart([Map(_COPY, range(width), ()), *maps])


def _are_apart(maps: Sequence[Map]) -> bool:
    """Whether no element touches a slot that another writes."""
    writer = {slot: element for each in maps for element, slot in enumerate(each.out)}
    return all(
        writer.get(slots[element % len(slots)], element) == element
        for each in maps
        for slots in (each.out, *each.args)
        for element in range(len(each.out))
    )
