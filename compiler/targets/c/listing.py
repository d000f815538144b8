"""Lists routines as numbers, for the loop in templates/c/listed.c.j2. The C compiler sees only their formulas.

    listing = slots, work, the slot of the loss, the slot of each result, the runs for the loss, END, the others, END
    run     = a case, how often it is applied, and each time: the slots of its result and operands, then its numbers

A gradient has hundreds of maps, which would take the compiler minutes, but only a few formulas. Each is one case.
"""

import struct
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, count, groupby
from typing import NamedTuple

from ....runtime.stored.plan import Step
from ...circuit.formulas import Formula, Value
from ...circuit.routines import Map, Routine, written
from .ops import CONDITIONS, LATTICE_OPS, expression, literal

_END = 0
_MOST_OPERANDS = 4


class Case(NamedTuple):
    """The type and expression of the variables v0, v1 and so on, of which the last is the result."""

    variables: tuple[tuple[str, str], ...]
    entries: int


class _Assignment(NamedTuple):
    """Of values, which unlike slots are written once. Those of the loaded columns come first."""

    case: Case
    out: int
    operands: tuple[int, ...]
    numbers: tuple[int, ...] = ()


def listed(routines: Sequence[Routine], width: int) -> tuple[list[Case], list["array[int]"]]:
    """The cases, numbered from 1, and the listings. A routine has `width` results, and may have a loss after them."""
    flat = [_Flat(routine) for routine in routines]
    # With every step among them, and in a fixed order, rule sets with the same options share one library.
    steps = (_of_step(op, size) for op in ("add", *LATTICE_OPS) for size in range(2, _MOST_OPERANDS + 1))
    cases = sorted({*steps, *(each.case for routine in flat for each in routine.assignments)})
    return cases, [each.listing(width, {case: number for number, case in enumerate(cases, 1)}) for each in flat]


class _Flat:
    """A routine as single assignments, without its copies and its sums with 0."""

    def __init__(self, routine: Routine) -> None:
        self.assignments: list[_Assignment] = []
        self._loaded = len(routine.columns)
        self._fresh, self._zeros = count(self._loaded), set[int]()
        value_in = dict(enumerate(routine.columns))
        for step in routine.steps:
            args = step.read if isinstance(step, Map) else step.args
            rows = [[value_in[arg[place % len(arg)]] for arg in args] for place in range(len(written(step)))]
            found = self._map(step.formula, rows) if isinstance(step, Map) else self._step(step, rows, routine.total)
            value_in.update(zip(written(step), found, strict=True))
        self._results = [value_in[slot] for slot in routine.results]

    def listing(self, width: int, number_of: dict[Case, int]) -> "array[int]":
        for_loss = _needed(self.assignments, self._results[width:])
        done = {each.out for each in for_loss}
        parts = for_loss, [each for each in _needed(self.assignments, self._results) if each.out not in done]
        slot_of = _slots(list(chain(*parts)), self._loaded, self._results)
        work = sum(len(each.case.variables) for each in chain(*parts)) + 4 * self._loaded
        results = [slot_of[value] for value in self._results]
        listing = array("I", [max(slot_of.values()) + 1, work, results[-1], *results[:width]])
        for part in parts:
            for case, alike in groupby(part, lambda each: each.case):
                run = list(alike)
                listing.extend((number_of[case], len(run)))
                for each in run:
                    listing.extend((slot_of[each.out], *map(slot_of.__getitem__, each.operands), *each.numbers))
            listing.append(_END)
        return listing

    def _map(self, formula: Formula, rows: list[list[int]]) -> list[int]:
        case, tables = _of_formula(formula)
        found = [self._assign(case, row, tuple(each[place] for each in tables)) for place, row in enumerate(rows)]
        if formula.result.is_scalar and formula.result.numbers["float32"] == 0:
            self._zeros.update(found)
        return found

    def _step(self, step: Step, rows: list[list[int]], total: float) -> list[int]:
        if step.op == "not":
            case = Case((("vec32", f"{literal(total)} - slot[next[1]]"),), 2)
            return [self._assign(case, row) for row in rows]
        if step.op == "add":
            rows = [[value for value in row if value not in self._zeros] or row[:1] for row in rows]
        elif step.op in LATTICE_OPS:
            rows = [list(dict.fromkeys(row)) for row in rows]
        while max(map(len, rows)) > 1:
            start = len(self.assignments)
            rows = [list(self._shortened(step.op, row)) for row in rows]
            self.assignments[start:] = sorted(self.assignments[start:], key=lambda each: len(each.operands))
        return [value for (value,) in rows]

    def _shortened(self, op: str, row: list[int]) -> Iterator[int]:
        for start in range(0, len(row), _MOST_OPERANDS):
            operands = row[start : start + _MOST_OPERANDS]
            yield self._assign(_of_step(op, len(operands)), operands) if len(operands) > 1 else operands[0]

    def _assign(self, case: Case, operands: Sequence[int], numbers: tuple[int, ...] = ()) -> int:
        self.assignments.append(_Assignment(case, next(self._fresh), tuple(operands), numbers))
        return self.assignments[-1].out


@cache
def _of_step(op: str, size: int) -> Case:
    return Case((("vec32", expression(op, [f"slot[next[{place}]]" for place in range(1, size + 1)])),), size + 1)


def _of_formula(formula: Formula) -> tuple[Case, list[list[int]]]:
    """Its case, and for each of its constants that differ between elements, their bits."""
    read = {value.name for value in formula.uses if value.op == "input"}
    inputs = [name for name in formula.inputs if name in read]
    variables: dict[tuple[str, str], str] = {}
    tables: dict[tuple[float, ...], int] = {}

    def spelled(value: Value, operands: list[str]) -> str:
        if value.op == "input":
            text = f"slot[next[{1 + inputs.index(value.name)}]]"
        elif operands:
            text = expression(value.op, operands)
        elif isinstance(numbers := value.numbers["float32"], tuple):
            text = f"number_in(next[{1 + len(inputs) + tables.setdefault(numbers, len(tables))}])"
        else:
            text = f"all32({literal(numbers)})"
        return variables.setdefault(("mask32" if value.op in CONDITIONS else "vec32", text), f"v{len(variables)}")

    result = formula.without("straight_through", "sigmoid").fold(spelled)
    bits = [list(struct.unpack(f"{len(each)}I", array("f", each))) for each in tables]
    return Case((*variables, ("vec32", result)), 1 + len(inputs) + len(tables)), bits


def _needed(assignments: Sequence[_Assignment], results: Iterable[int]) -> list[_Assignment]:
    read, kept = set(results), []
    for each in reversed(assignments):
        if each.out in read:
            read.update(each.operands)
            kept.append(each)
    return kept[::-1]


def _slots(assignments: Sequence[_Assignment], loaded: int, results: Iterable[int]) -> dict[int, int]:
    """A slot for each value. It is used again once its last reader has run, which keeps the table in cache."""
    last_reader = {value: each.out for each in assignments for value in each.operands} | dict.fromkeys(results, -1)
    slot_of, free, fresh = {value: value for value in range(loaded)}, list[int](), count(loaded)
    for each in assignments:
        free += (slot_of[value] for value in dict.fromkeys(each.operands) if last_reader[value] == each.out)
        slot_of[each.out] = free.pop() if free else next(fresh)
    return slot_of
