"""The C behind `backend="native"`, as libraries that are built apart, each when it is first needed.

They are rendered without notes, so no text of a user's gets into them.
"""

from array import array
from typing import Literal, NamedTuple

from ...circuit.definition import Definition
from ...circuit.routines import Map
from ..rendering import render
from .gradients import around_tracing, gradient_of_repair, loss_with_gradient
from .listing import listed
from .ops import literal
from .routine import CMap, CRoutine, slot_of
from .sequences import sequence_context
from .source import VECTOR_BYTES
from .steps import CSteps, index_type

Task = Literal["semantic_loss", "nll", "gradient", "goal", "thresholds"]


class ListedSource(NamedTuple):
    text: str
    listings: list["array[int]"]


def library_source(definition: Definition) -> str:
    """For correcting scores."""
    routine = definition.correct
    correct = CRoutine("correct", routine, definition.guard, stratum_of=definition.strata_by_slot(routine.columns))
    correct.use_variables(definition.guard.around(routine))
    return _render("library", definition, correct=correct, maps=correct.maps, walks=not correct.steps.is_inline)


def sequence_source(definition: Definition) -> str:
    assert definition.scan is not None
    correct = CRoutine("correct", definition.correct, definition.guard)
    return _render("sequence_library", definition, **sequence_context(definition.scan, correct))


def tracing_source(definition: Definition) -> str:
    """For goals, and for the gradients of strata that only pick among scores."""
    tracing = definition.training.source_gradient
    assert tracing is not None
    programs = {"keys": tracing.correct, "goal": tracing.with_goal}
    traced = {
        name: CSteps(name, each.strata, each.slots, 0.0, 64, definition.strata_by_slot(each.columns))
        for name, each in programs.items()
    }
    # A centred score is no longer what `applies` reads, so there the routines around tracing heed it.
    applies = None if tracing.centre else definition.applies
    slots = max(each.slots for each in traced.values())
    return _render(
        "trace",
        definition,
        maps=[CMap(Map(applies, range(1), ([0],)), "row", 1)] if applies else [],
        walks=True,
        tracing=tracing,
        traced=traced,
        depth=len(definition.correct.strata),
        slots=slots,
        slot_type=index_type(slots),
        slot_of={name: slot_of(each.columns) for name, each in programs.items()},
        literal=literal,
    )


def listed_source(definition: Definition, task: Task) -> ListedSource:
    """For the routines of gradients.py. `nll` has a second one, for goals with no unknown label."""
    if task == "gradient":
        routines = [gradient_of_repair(definition.correct, definition.width)]
    elif task == "goal":
        assert definition.training.goals is not None
        with_goal = definition.training.goals.all_strata
        routines = [with_goal, gradient_of_repair(with_goal, definition.width)]
    elif task == "thresholds":
        routines = around_tracing(definition)
    else:
        likelihood = definition.training.likelihood
        assert likelihood is not None
        losses = [likelihood.nll, likelihood.nll_of_whole_goal] if task == "nll" else [likelihood.semantic_loss]
        routines = [loss_with_gradient(each, definition.width) for each in losses]
    cases, listings = listed(routines, definition.width)
    return ListedSource(_render("listed", definition, cases=cases, walks=False), listings)


def _render(name: str, definition: Definition, **context: object) -> str:
    return render(f"c/{name}.c.j2", definition=definition, most_vector_bytes=max(VECTOR_BYTES), **context)
