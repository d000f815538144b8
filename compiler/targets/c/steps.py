"""Turns steps into lines of C over a table of vectors, for templates/c/steps.c.j2.

    min [4, 5] <- [0, 2], [1, 3]      ->      slot[4] = min(slot[0], slot[1]);
                                              slot[5] = min(slot[2], slot[3]);

Such lines are the fastest form, but a C compiler's time grows faster than their number. A long program
becomes arrays instead, which a loop walks: an op, how many operands it has, how often it is applied, and the slots.

                                      ->      op_min, 2, 2,   4, 0, 1,   5, 2, 3,
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby
from typing import NamedTuple

from ....runtime.stored.plan import Step
from ...circuit.listing import wrapped
from .ops import LATTICE_OPS, expression, literal

# About three seconds of gcc -O2, which takes as long over an assignment as over several operands.
MOST_INLINE_SIZE = 9000
_ASSIGNMENT_SIZE = 4


class _Assignment(NamedTuple):
    op: str
    out: int
    operands: tuple[int, ...]


class CSteps:
    """Sections of steps on vectors of floats with that many `bits`. `not x` is `total - x`.

    With `stratum_of` each of the first slots, it can stop after any stratum though steps run ahead.
    """

    def __init__(
        self,
        name: str,
        sections: Sequence[Sequence[Step]],
        slots: int,
        total: float,
        bits: int,
        stratum_of: Sequence[int] = (),
    ) -> None:
        self.name, self.bits, self._total = name, bits, literal(total)
        self._sections = [[each for step in steps for each in _in_sequence(step, slots)] for steps in sections]
        assignments = list(chain(*self._sections))
        self.ops = sorted({each.op for each in assignments})
        self.slots = max(slots, max((each.out + 1 for each in assignments), default=0)) + len(stratum_of)
        self.stratum_of, self.entry = stratum_of, f"{name}_{'first_' if stratum_of else ''}strata"
        self.reads = sum(len(each.operands) for each in assignments)
        self._size = self.reads + _ASSIGNMENT_SIZE * len(assignments)
        self.is_inline = self._size <= MOST_INLINE_SIZE
        self.variables: dict[str, str] = {}
        # The arrays hold counts too, none of which exceeds the reads.
        self.number_type = index_type(max(self.slots, self.reads + 1))

    def expression(self, op: str, *operands: str) -> str:
        if op == "not":
            return f"{self._total} - {operands[0]}"
        return operands[0] if op == "copy" else expression(op, operands)

    def lines(self, section: int, names: Mapping[int, str]) -> Iterator[str]:
        """Its statements, or the entries of its array."""
        for (op, count), run in groupby(self._sections[section], _kind):
            slots = [[names.get(slot) or str(slot) for slot in (each.out, *each.operands)] for each in run]
            if self.is_inline:
                for out, *operands in slots:
                    value = self.expression(op, *map(self._place, operands))
                    yield from wrapped(f"{self._place(out)} = {value};", ", ", 4)
            else:
                entries = [f"op_{op}, {count}, {len(slots)}", *map(", ".join, slots)]
                yield from wrapped(",   ".join(entries) + ",", ", ", 4)

    def _place(self, slot: str) -> str:
        return self.variables.get(slot) or f"slot[{slot}]"

    def keep_in_variables(self, sections: Collection[int], shared: Iterable[int]) -> None:
        """For sections of one function: the slots that only they touch need no place in the table, nor in cache."""
        self.is_inline = self._size <= MOST_INLINE_SIZE * 4 // 3  # With stack to spare, a longer function pays.
        touched = [{slot for each in section for slot in (each.out, *each.operands)} for section in self._sections]
        others = (slots for number, slots in enumerate(touched) if number not in sections)
        own = set[int]().union(*map(touched.__getitem__, sections)).difference(shared, *others)
        self.variables = {str(slot): f"slot_{slot}" for slot in sorted(own) if self.is_inline}

    def busy_sections(self, depth: int, notes: Sequence[Sequence[str]]) -> list[int]:
        """Those of the first `depth` that have steps or comments, counted from 1."""
        return [number + 1 for number in range(depth) if self._sections[number] or (notes and notes[number])]

    def declarations(self, names: Mapping[int, str], numbers: Sequence[int]) -> Iterator[list[str]]:
        """For each of these sections, the lines that declare the names which it is the first to use."""
        waiting = dict(names)
        for section in (self._sections[number - 1] for number in numbers):
            new = sorted({slot for each in section for slot in (each.out, *each.operands) if slot in waiting})
            members = ", ".join(f"{waiting.pop(slot)} = {slot}" for slot in new)
            yield wrapped(f"enum {{ {members} }};", ", ", 7) if new else []


def index_type(count: int) -> str:
    return "unsigned short" if count <= 1 << 16 else "unsigned"


def _kind(assignment: _Assignment) -> tuple[str, int]:
    return assignment.op, len(assignment.operands)


def _in_sequence(step: Step, spare: int) -> list[_Assignment]:
    """Assignments that, run one by one, act like the step, which reads everything before it writes."""
    if step.op == "running_max":
        return [_Assignment("max", out, pair) for out, pair in enumerate(zip(*step.args, strict=True), step.out)]
    assignments = [
        _Assignment(step.op, out, tuple(dict.fromkeys(operands)) if step.op in LATTICE_OPS else operands)
        for out, operands in enumerate(zip(*step.args, strict=True), step.out)
    ]
    written = range(step.out, step.out + step.size)
    if not any(slot != each.out and slot in written for each in assignments for slot in each.operands):
        return sorted(assignments, key=_kind)
    if not any(step.out <= slot < each.out for each in assignments for slot in each.operands):
        return assignments
    staged = [each._replace(out=slot) for slot, each in enumerate(assignments, spare)]
    return staged + [_Assignment("copy", out, (each.out,)) for out, each in zip(written, staged, strict=True)]
