"""Turns a program into what templates/c/program.c.j2 needs for one C function over a table of vectors.

    min [4, 5] <- [0, 2], [1, 3]      ->      slot[4] = min32(slot[0], slot[1]);
                                              slot[5] = min32(slot[2], slot[3]);

Such lines are the fastest form, but a C compiler's time grows faster than their number. A long program
becomes an array of slot numbers instead, and a loop that walks it.
"""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

from ....runtime.stored.plan import Program, Step

# About half a second of gcc -O2, which takes as long over an assignment as over several operands.
MOST_INLINE_SIZE = 2400
_ASSIGNMENT_SIZE = 4
_LINE_WIDTH = 112


@dataclass(frozen=True)
class Element:
    """A C scalar type. Its vector is `vec{bits}`, and its functions are named likewise."""

    scalar: str
    bits: Literal[32, 64]


FLOAT = Element("float", 32)
DOUBLE = Element("double", 64)


@dataclass(frozen=True)
class _Operation:
    # A C expression of one operand, or of two, in which case it is folded over any number.
    expression: str
    # Whether repeats and the order of the operands leave the result exactly the same.
    is_lattice: bool = False

    @property
    def folds(self) -> bool:
        return "{1}" in self.expression

    def of(self, operands: Sequence[str], element: Element) -> str:
        if not self.folds:
            return self.expression.format(*operands, bits=element.bits)
        if len(operands) == 1:
            return operands[0]
        # A balanced tree has the shorter chain of dependent instructions.
        cut = len(operands) // 2 if self.is_lattice else len(operands) - 1
        halves = self.of(operands[:cut], element), self.of(operands[cut:], element)
        return self.expression.format(*halves, bits=element.bits)


_OPERATIONS = {
    "min": _Operation("min{bits}({0}, {1})", is_lattice=True),
    "max": _Operation("max{bits}({0}, {1})", is_lattice=True),
    "not": _Operation("total - {0}"),
    "add": _Operation("{0} + {1}"),
    "sub": _Operation("{0} - {1}"),
    "copy": _Operation("{0}"),
}


class _Assignment(NamedTuple):
    op: str
    out: int
    operands: tuple[int, ...]


class _Run(NamedTuple):
    """Adjacent assignments that differ only in their slots."""

    op: str
    operands: int
    length: int


class _Case(NamedTuple):
    """An op as the loop applies it: to the `first` operand and, if it folds, to a `pair` or to each `further` one."""

    op: str
    first: str
    pair: str | None = None
    further: str | None = None


class CProgram:
    """`total` is what a literal and its negation add up to. The table ends in `kept` slots that no step touches."""

    def __init__(self, name: str, program: Program, element: Element, total: float, kept: int = 0) -> None:
        self.name = name
        self.element = element
        self.total = total
        self._strata = [
            [assignment for step in steps for assignment in _in_sequence(step, program.slots)]
            for steps in program.strata
        ]
        assignments = [assignment for stratum in self._strata for assignment in stratum]
        self.ops = sorted({assignment.op for assignment in assignments})
        self.slots = kept + max(program.slots, max((assignment.out + 1 for assignment in assignments), default=0))
        self.reads = sum(len(assignment.operands) for assignment in assignments)
        self.is_inline = self.reads + _ASSIGNMENT_SIZE * len(assignments) <= MOST_INLINE_SIZE
        self.slot_type = index_type(self.slots)

    def statements(self) -> list[list[str]]:
        """For each stratum, its lines of C."""
        return [[line for each in stratum for line in self._statement(each)] for stratum in self._strata]

    def slot_numbers(self) -> list[list[int]]:
        """For each stratum, the result and then the operands of each assignment."""
        return [[slot for each in stratum for slot in (each.out, *each.operands)] for stratum in self._strata]

    def runs(self) -> list[list[_Run]]:
        return [
            [_Run(*kind, len(list(run))) for kind, run in groupby(stratum, lambda each: (each.op, len(each.operands)))]
            for stratum in self._strata
        ]

    def cases(self) -> Iterator[_Case]:
        for op in self.ops:
            operation = _OPERATIONS[op]
            forms = [["slot[next[1]]"]]
            if operation.folds:
                forms += [["slot[next[1]]", "slot[next[2]]"], ["value", "slot[next[operand]]"]]
            yield _Case(op, *(operation.of(operands, self.element) for operands in forms))

    def _statement(self, assignment: _Assignment) -> list[str]:
        value = _OPERATIONS[assignment.op].of([f"slot[{slot}]" for slot in assignment.operands], self.element)
        return textwrap.wrap(f"slot[{assignment.out}] = {value};", _LINE_WIDTH, subsequent_indent="    ")


def index_type(count: int) -> str:
    return "uint16_t" if count <= 1 << 16 else "uint32_t"


def _in_sequence(step: Step, spare: int) -> list[_Assignment]:
    """Assignments that, run one by one, act like the step, which reads everything before it writes."""
    is_lattice = _OPERATIONS[step.op].is_lattice
    assignments = [
        _Assignment(step.op, out, tuple(dict.fromkeys(operands)) if is_lattice else operands)
        for out, operands in enumerate(zip(*step.args, strict=True), step.out)
    ]
    written = range(step.out, step.out + step.size)
    if not any(slot != each.out and slot in written for each in assignments for slot in each.operands):
        return sorted(assignments, key=lambda each: len(each.operands))
    if not any(step.out <= slot < each.out for each in assignments for slot in each.operands):
        return assignments
    staged = [each._replace(out=slot) for slot, each in enumerate(assignments, spare)]
    return staged + [_Assignment("copy", out, (each.out,)) for out, each in zip(written, staged, strict=True)]
