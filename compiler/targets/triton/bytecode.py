"""Encodes a definition as bytecode: a list of integers that a kernel interprets from start to end.

bytecode = the number of slots, a list of loads for each tensor, a list of steps, and the slots of the results
list     = its length, then its entries
load     = a column and its slot; for keys, then 0 for the column's score, -1 for its floor or 1 for its ceiling
step     = op, stratum or 0, first slot written, results, operands, then the operands of each result in turn

Loads go by rising column, so that neighbours in memory are read together.
A step of stratum k runs if the call takes k strata or more, and one of -k if it takes fewer.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from types import ModuleType
from typing import Any, NamedTuple

from ....runtime.stored.plan import Program, Step
from ...circuit.adjoint import adjoint, gradients_of
from ...circuit.definition import Definition
from ...circuit.floats import DType
from ...circuit.formulas import Formula, number
from ...circuit.log_sum_exp import without_soft_steps
from ...circuit.routines import Map, Routine, written
from .source import Source

_IDENTITY = Formula.of(lambda score: score)
_ALWAYS = Formula.of(lambda score: number(1) > 0)

_Entries = list[tuple[int, ...]]


class Encoded(NamedTuple):
    # The routine's bytecode. If sources are traced, that of the programs on keys follows: without a goal, and with one.
    codes: list[list[int]]
    numbers: list[float]
    # What the kernel is compiled with.
    constants: dict[str, Any]


def encode(definition: Definition, name: str, dtype: DType, order: int, tables: ModuleType) -> Encoded:
    """Encodes "correct", "with_goal", "nll" or "semantic_loss", differentiated `order` times in reverse mode."""
    routine, spans = _derivative(definition, name, order)
    corrects, tracing = name == "correct" and not order, definition.training.source_gradient
    working = "float32" if routine.widens else dtype
    source = Source(dtype, working)
    loads: list[_Entries] = [
        [(column - span.start, slot) for slot, column in enumerate(routine.columns) if column in span] for span in spans
    ]
    stratum_of = definition.strata_by_slot(routine.columns) if corrects else []
    if not corrects:  # Every stratum runs.
        routine = replace(routine, before=tuple(routine.steps), strata=(), after=())
    codes = [_bytecode(routine, loads, stratum_of, source, tables)]
    constants = {"TOTAL": routine.total, "WORKING": getattr(tables.tl, working)}
    formulas = {}
    if corrects and tracing:
        codes += [_key_bytecode(each, definition, source, tables) for each in (tracing.correct, tracing.with_goal)]
        constants["CERTAIN"] = tracing.certain
        formulas["applies"] = definition.applies or _ALWAYS
        for role, formula in ("centre", tracing.centre or _IDENTITY), ("uncentre", tracing.uncentre or _IDENTITY):
            (gradient,) = filter(None, gradients_of(formula))
            formulas |= {role: formula, f"{role}_gradient": gradient}
    return Encoded(codes, source.numbers, constants | source.define(formulas, tables))


def _derivative(definition: Definition, name: str, order: int) -> tuple[Routine, list[range]]:
    """Returns the differentiated routine, and its columns in each tensor: the scores, any goal, and any gradients.

    Each order takes the scores and the gradients of the order before as its scores. A goal gets no gradient.
    """
    routine, end = definition.correct, definition.width
    goal = range(end if name in ("nll", "with_goal") else 0)
    if name == "correct" and not order:
        routine = definition.guard.around(routine)
    elif name == "with_goal" and definition.training.goals:
        routine = definition.training.goals.all_strata
    elif name != "correct":
        routine = without_soft_steps(getattr(definition.training.likelihood, name))
        checks = [Map(definition.in_range, range(end), (range(end),))] if definition.in_range else []
        routine = replace(routine, before=(*checks, *routine.before), results=routine.results[:1])
    # The goal goes first, so that the gradients follow the scores.
    end += len(goal)
    routine = replace(routine, columns=tuple((column + len(goal)) % end for column in routine.columns))
    gradients = range(end, end)
    for _ in range(order):
        gradients = range(gradients.stop, gradients.stop + len(routine.results))
        routine = adjoint(routine, gradients.start)
        routine = replace(routine, results=routine.results[len(goal) :])
    return routine, [span for span in (range(goal.stop, gradients.start), goal, gradients) if span]


def _key_bytecode(program: Program, definition: Definition, source: Source, tables: ModuleType) -> list[int]:
    results = sorted(range(len(program.columns)), key=program.columns.__getitem__)[: definition.width]
    routine = Routine(program.slots, program.columns, (), program.strata, (), tuple(results), 0.0, widens=False)
    kinds = (program.columns, 0), (program.floors, -1), (program.ceilings, 1)
    loaded = [(column, extreme) for columns, extreme in kinds for column in columns]
    loads: _Entries = [(column, slot, extreme) for slot, (column, extreme) in enumerate(loaded)]
    return _bytecode(routine, [loads], definition.strata_by_slot(program.columns), source, tables)


def _bytecode(
    routine: Routine, loads: Sequence[_Entries], stratum_of: Sequence[int], source: Source, tables: ModuleType
) -> list[int]:
    steps: _Entries = []
    backup = range(routine.slots, routine.slots + len(stratum_of))
    slots = backup.stop
    # A call that stops early must restore the slots that were corrected ahead of their stratum.
    keep = [(-len(routine.strata), (Step("min", backup.start, (tuple(range(len(backup))),)),))] if backup else []
    undo = [(-stratum, (Step("min", slot, ((backup[slot],),)),)) for slot, stratum in enumerate(stratum_of) if stratum]
    for stratum, phase in [(0, routine.before), *keep, *enumerate(routine.strata, 1), *undo, (0, routine.after)]:
        for step in phase:
            op = source.op_of(step.formula) if isinstance(step, Map) else tables.STEP_OPS[step.op]
            out, is_running = written(step), isinstance(step, Step) and step.op == "running_max"
            args = [[*arg] * (len(out) // len(arg)) for arg in step.args]
            sizes_and_operands = len(out), len(args), *chain(*zip(*args, strict=True))
            # A step reads before it writes. If one result lands on a later one's operand, go by way of spare slots.
            if not is_running and any(slot in out[:place] for arg in args for place, slot in enumerate(arg)):
                spare = range(backup.stop, backup.stop + len(out))
                slots = max(slots, spare.stop)
                steps.append((op, stratum, spare.start, *sizes_and_operands))
                steps.append((tables.STEP_OPS["min"], stratum, out.start, len(out), 1, *spare))
            else:
                steps.append((op, stratum, out.start, *sizes_and_operands))
    lists = ((len(entries), *chain(*entries)) for entries in (*map(sorted, loads), steps))
    return [slots, *chain(*lists), *routine.results]
