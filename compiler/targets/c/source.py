"""Renders a definition as the `.c` target."""

import re

from ...circuit.definition import Definition
from ...circuit.routines import Map, Routine
from ..rendering import Notes, render
from .names import identifiers
from .routine import CRoutine, unguarded
from .sequences import sequence_context

VECTOR_BYTES = (64, 32, 16)
# Half the smallest default stack of a thread, which is musl's.
_MOST_STACK_BYTES = 64 << 10


def c_file(definition: Definition, notes: Notes) -> str:
    comments = [[_comment(line) for line in lines] for lines in notes.strata]
    correct, widest = CRoutine("correct", definition.correct, definition.guard, comments), max(VECTOR_BYTES)
    shared = {
        "definition": definition,
        "header": [_comment(f"{name + ':':14}{value}") for name, value in notes.header],
        "notes": comments,
        "names": dict(zip(correct.slot_of, identifiers(notes.names), strict=False)),
    }
    if definition.scan:
        context = sequence_context(definition.scan, correct)
        return render("c/sequence_file.c.j2", **shared, **context, most_vector_bytes=widest)
    slots, outputs = correct.slots, None
    if routine := definition.outputs:
        outputs = unguarded("outputs", routine)
        # The last slots hold a block of corrected rows.
        slots = max(slots, outputs.slots) + definition.width
    # Callers count on needing no workspace where the strata fit the stack. Narrower vectors make room for the rest.
    fitting = [size for size in VECTOR_BYTES if slots * size <= _MOST_STACK_BYTES]
    is_on_stack = bool(fitting) and _slots_of_strata(definition.correct) * widest <= _MOST_STACK_BYTES
    return render(
        "c/shield.c.j2",
        **shared,
        correct=correct,
        outputs=outputs,
        slots=slots,
        maps=correct.maps + (outputs.maps if outputs else []),
        walks=not all(each.steps.is_inline for each in (correct, outputs) if each),
        most_vector_bytes=max(fitting) if is_on_stack else widest,
        # One more vector leaves room to align the table.
        workspace_bytes=0 if is_on_stack else (slots + 1) * widest,
    )


def _slots_of_strata(routine: Routine) -> int:
    steps = (step for phase in routine.strata for step in phase if not isinstance(step, Map))
    return max([len(routine.columns), *(step.out + step.size for step in steps)])


def _comment(line: str) -> str:
    """A printable line, escaped so that after `//` it holds no trigraph and does not continue on the next."""
    return re.sub(r"(?<=\?)\?|\\(?= *$)", lambda found: f"\\u{ord(found[0]):04x}", line)
