"""Lists a definition for the forward kernel, which reads each listing from start to end.

listing = slots, then three lists that each open with their length: loads, steps, and the slots of the results
load    = a column, and 0 for its score, -1 for its floor or 1 for its ceiling
step    = op, stratum or 0, first slot written, results, operands, then the operands of each result in turn

A step of stratum k runs if the call takes k strata or more, and one of -k if it takes fewer.
"""

from collections.abc import Sequence
from itertools import chain
from types import ModuleType
from typing import Any, NamedTuple

from ....runtime.stored.plan import Program, Step
from ...circuit.adjoint import adjoint, gradients_of
from ...circuit.definition import Definition
from ...circuit.floats import DType
from ...circuit.formulas import Formula, number
from ...circuit.routines import Map, Routine, written
from .source import Source

_SAME = Formula.of(lambda score: score)
_ALWAYS = Formula.of(lambda score: number(1) > 0)


class Listed(NamedTuple):
    # The routine's, and with tracing those of the programs that run on keys: without a goal, then with one.
    listings: list[list[int]]
    numbers: list[float]
    # What the kernel is compiled with.
    constants: dict[str, Any]


def listed(definition: Definition, dtype: DType, order: int, kernels: ModuleType) -> Listed:
    """Order 0 corrects scores. Each further order is the adjoint of the one before."""
    routine, width, tracing = definition.correct, definition.width, definition.training.tracing
    for _ in range(order):
        routine, width = adjoint(routine, width), width + len(routine.results)
    working = "float32" if routine.widens else dtype
    source = Source(dtype, working)
    listings = [_listing(routine, (), definition.strata_by_slot(routine.columns), source, kernels)]
    constants = {"TOTAL": routine.total, "WORKING": getattr(kernels.tl, working)}
    formulas = {"keep_nan": definition.keep_nan} if definition.loses_nan and not order else {}
    if tracing and not order:
        listings += [_key_listing(each, definition, source, kernels) for each in (tracing.correct, tracing.with_goal)]
        constants["CERTAIN"] = tracing.certain
        formulas["applies"] = definition.applies or _ALWAYS
        for name, formula in ("centre", tracing.centre or _SAME), ("uncentre", tracing.uncentre or _SAME):
            (gradient,) = filter(None, gradients_of(formula))
            formulas |= {name: formula, f"{name}_gradient": gradient}
    return Listed(listings, source.numbers, constants | source.define(formulas, kernels))


def _key_listing(program: Program, definition: Definition, source: Source, kernels: ModuleType) -> list[int]:
    results = sorted(range(len(program.columns)), key=program.columns.__getitem__)[: definition.width]
    routine = Routine(program.slots, program.columns, (), program.strata, (), tuple(results), 0.0, widens=False)
    extremes = [*((label, -1) for label in program.floors), *((label, 1) for label in program.ceilings)]
    return _listing(routine, extremes, definition.strata_by_slot(program.columns), source, kernels)


def _listing(
    routine: Routine,
    extremes: Sequence[tuple[int, int]],
    stratum_of: Sequence[int],
    source: Source,
    kernels: ModuleType,
) -> list[int]:
    loads = [*((column, 0) for column in routine.columns), *extremes]
    steps: list[tuple[int, ...]] = []
    found = range(routine.slots, routine.slots + len(stratum_of))
    slots = found.stop
    # What ran ahead of a stratum at which the call stops is put back as it was found.
    keep = [(-len(routine.strata), (Step("min", found.start, (tuple(range(len(found))),)),))] * bool(found)
    undo = [(-stratum, (Step("min", slot, ((found[slot],),)),)) for slot, stratum in enumerate(stratum_of) if stratum]
    for stratum, phase in [(0, routine.before), *keep, *enumerate(routine.strata, 1), *undo, (0, routine.after)]:
        for step in phase:
            op = source.op_of(step.formula) if isinstance(step, Map) else kernels.STEP_OPS[step.op]
            out, is_running = written(step), isinstance(step, Step) and step.op == "running_max"
            args = [[*arg] * (len(out) // len(arg)) for arg in step.args]
            sizes_and_operands = len(out), len(args), *chain(*zip(*args, strict=True))
            # A step reads before it writes. If one result lands on a later one's operand, go by way of spare slots.
            if not is_running and any(slot in out[:place] for arg in args for place, slot in enumerate(arg)):
                spare = range(found.stop, found.stop + len(out))
                slots = max(slots, spare.stop)
                steps.append((op, stratum, spare.start, *sizes_and_operands))
                steps.append((kernels.STEP_OPS["min"], stratum, out.start, len(out), 1, *spare))
            else:
                steps.append((op, stratum, out.start, *sizes_and_operands))
    return [slots, len(loads), *chain(*loads), len(steps), *chain(*steps), len(routine.results), *routine.results]
