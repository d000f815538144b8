"""Renders a definition as C: the `.c` target, and the library behind `backend="native"`, which extends it."""

import re
from typing import NamedTuple

from ...circuit.definition import Definition
from ...circuit.routines import Map, Routine
from ..rendering import Notes, render
from .names import identifiers
from .ops import literal
from .routine import CMap, CRoutine, slot_of
from .steps import CSteps

_VECTOR_BYTES = (64, 32, 16)
# Half the smallest default stack of a thread, which is musl's.
_MOST_STACK_BYTES = 64 << 10


class LibrarySource(NamedTuple):
    text: str
    width: int
    depth: int
    # Whether a call may ask for fewer strata, and whether for a goal or a gradient.
    takes_strata: bool
    traces: bool


def c_file(definition: Definition, notes: Notes) -> str:
    """The `.c` target."""
    comments = [[_comment(line) for line in lines] for lines in notes.strata]
    correct, widest = CRoutine("correct", definition.correct, comments), max(_VECTOR_BYTES)
    # Callers count on needing no workspace where the strata fit the stack. Narrower vectors make room for the rest.
    fitting = [size for size in _VECTOR_BYTES if correct.slots * size <= _MOST_STACK_BYTES]
    is_on_stack = bool(fitting) and _slots_of_strata(definition.correct) * widest <= _MOST_STACK_BYTES
    return render(
        "c/shield.c.j2",
        definition=definition,
        correct=correct,
        maps=correct.maps,
        header=[_comment(f"{name + ':':14}{value}") for name, value in notes.header],
        notes=comments,
        names=dict(zip(correct.slot_of, identifiers(notes.names), strict=False)),
        most_vector_bytes=max(fitting) if is_on_stack else widest,
        # One more vector leaves room to align the table.
        workspace_bytes=0 if is_on_stack else (correct.slots + 1) * widest,
    )


def library_source(definition: Definition) -> LibrarySource:
    """It is rendered without notes, so no text of a user's gets into it."""
    routine, tracing = definition.correct, definition.training.tracing
    correct = CRoutine("correct", routine, stratum_of=definition.strata_by_slot(routine.columns))
    # A key has no room for a score that was centred.
    programs = {"keys": tracing.correct, "goal": tracing.with_goal} if tracing and not tracing.centre else {}
    applies = [CMap(Map(definition.applies, range(1), ([0],)), "row", 1)] if programs and definition.applies else []
    traced = {
        name: CSteps(name, each.strata, each.slots, 0.0, 64, definition.strata_by_slot(each.columns))
        for name, each in programs.items()
    }
    text = render(
        "c/library.c.j2",
        definition=definition,
        correct=correct,
        maps=correct.maps + applies,
        most_vector_bytes=max(_VECTOR_BYTES),
        most_slots=max([correct.slots, *(each.slots for each in traced.values())]),
        tracing=tracing,
        traced=traced,
        slot_of={name: slot_of(each.columns) for name, each in programs.items()},
        applies=applies,
        literal=literal,
    )
    takes_strata = "goal" not in definition.training.refusals
    return LibrarySource(text, definition.width, correct.depth, takes_strata, traces=bool(traced))


def _slots_of_strata(routine: Routine) -> int:
    steps = (step for phase in routine.strata for step in phase if not isinstance(step, Map))
    return max([len(routine.columns), *(step.out + step.size for step in steps)])


def _comment(line: str) -> str:
    """A printable line, escaped so that after `//` it holds no trigraph and does not continue on the next."""
    return re.sub(r"(?<=\?)\?|\\(?= *$)", lambda found: f"\\u{ord(found[0]):04x}", line)
