"""Lowers nearest repair: set forced labels, raise heads, average bounds, decide the labels, and leave a margin."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from msgspec import structs

from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import Nearest, Program
from ....runtime.stored.rules import is_negated
from ....runtime.text import counted
from ...circuit.definition import Definition, GoalRoutines, Training, finish, finished_routine, place_in_code
from ...circuit.formulas import Value, apply, constant, flags, named, number, select
from ...circuit.guard import guard_of
from ...circuit.routines import Builder, Routine
from ...circuit.scale import Scale
from ...circuit.softmax import Heads
from ..optimal.likelihood import likelihood_of
from ..optimal.weights import SCALE, bound_weights, fill_constants, weigh_scores
from .derived_scores import DerivedScores
from .selection import selection_program

# Less than any difference between two scores that are off the threshold.
_TIE_BREAK = named("tie_break", 2.0**-110)


def lower_nearest(manifest: Manifest, nearest: Nearest, strata: Sequence[Sequence[int]]) -> Definition:
    """`strata` are the columns that each corrects, as a caller counts them."""
    width = manifest.labels.count

    def with_goal(weighs: bool) -> Routine:
        routine = finished_routine(manifest, _build(manifest, nearest, takes_goal=True, weighs=weighs)[0])
        return replace(
            guard_of(manifest, routine, manifest.plan.correct.ruled).around(routine), results=routine.results[:width]
        )

    goals = None
    if manifest.strata:
        first = {column: number for number in range(len(strata), 0, -1) for column in strata[number - 1]}
        goals = GoalRoutines(with_goal(True), with_goal(False), tuple(first.get(each, 0) for each in range(width)))
    training = replace(likelihood_training(manifest, nearest), strata=len(strata), goals=goals)
    return finish(manifest, _build(manifest, nearest)[0], training)


def likelihood_training(manifest: Manifest, nearest: Nearest) -> Training:
    if nearest.too_large is None:
        return Training(likelihood=likelihood_of(manifest, filter(None, (nearest.decide, nearest.rest))))
    origin, labels = nearest.too_large
    place = place_in_code(manifest.statements[origin])
    refusal = (
        f"{{}} must sum over the valid labellings, and no small diagram of them was found for the "
        f"{counted(labels, 'label')} linked to {place}; train through the shield, "
        "or raise --max-rules for a longer search"
    )
    return Training(refusals={"likelihood": refusal})


def diagram_slots(manifest: Manifest, nearest: Nearest) -> list[int]:
    return _build(manifest, nearest)[1]


def _build(
    manifest: Manifest, nearest: Nearest, takes_goal: bool = False, weighs: bool = True
) -> tuple[Builder, list[int]]:
    """Also the slots of the diagram's program."""
    program, width, classes = manifest.plan.correct, manifest.labels.count, set(manifest.labels.classes)
    columns = (*program.columns, *range(width, width + width * takes_goal))
    scale = Scale(manifest.settings, (each for each in columns[: program.ruled] if each not in classes))
    build = Builder(Program(len(columns), columns, program.ruled, ()), len(columns), scale)
    build.widens = True
    # In this order, which `verify` and the comments count on.
    bounds = build.room_for(program, build.ruled)
    derived = DerivedScores(build, manifest, nearest.derive) if nearest.derive else None
    heads = Heads(build, manifest, range(len(scale.thresholds), program.ruled))
    with build.centred():
        if derived:
            derived.add_steps(takes_goal)
        else:
            build.run((), scale.total)
        if not weighs:
            _force(build, nearest)
            return build, []
        with build.stratum():
            build.add_moved(program.strata[0], bounds, is_on_logits=False)
        plain, agreed = range(nearest.plain), range(nearest.plain, len(nearest.highest))
        with build.stratum():
            for rule, slots in (_deciding_by_bounds(scale, nearest, program), plain), (_agreeing(scale), agreed):
                sides = (each[slots.start : slots.stop] for each in (nearest.highest, nearest.lowest))
                build.map(rule, slots, *([bounds[slot] for slot in side] for side in sides))
            _force(build, nearest)
            if derived and derived.allowed_classes:
                heads.rule_out(derived.allowed_classes)
            margins = _weigh(build, manifest, nearest, heads)
        of_diagram = _decide(build, selection_program(nearest.decide), margins) if nearest.decide else []
        build.map(scale.with_margin, agreed, agreed, margins[: len(agreed)])
    heads.promote(margins[len(margins) - len(heads.slots) :])
    return build, of_diagram


def _agreeing(scale: Scale) -> Callable[[Value, Value], Value]:
    def agreed(highest: Value, lowest: Value) -> Value:
        """The mean of the largest value that implies a label and the smallest that it implies."""
        if not scale.is_logits:
            return ((highest + lowest) * 0.5).called("mean")
        mean = (highest * 0.5 + lowest * 0.5).called("halves")
        return select(apply("is_nan", mean), number(0), mean).called("mean")  # Of two opposite infinities.

    return agreed


def _deciding_by_bounds(scale: Scale, nearest: Nearest, program: Program) -> Callable[[Value, Value], Value]:
    true = set(nearest.true_at_tie)

    def decided(highest: Value, lowest: Value) -> Value:
        """The mean of a label's bounds. These labels have only two-literal clauses, so the stronger bound decides."""
        mean = _agreeing(scale)(highest, lowest)
        # Not from the mean, whose rounding could break a clause.
        margin = mean if scale.is_logits else highest - (1 - lowest)
        if true:
            margin += flags("true_at_tie", (label in true for label in program.columns[: nearest.plain])) * _TIE_BREAK
        return scale.with_margin(mean, margin)

    return decided


def _force(build: Builder, nearest: Nearest) -> None:
    scale, literals, first = build.scale, nearest.forced, len(nearest.highest)
    slots = range(first, first + len(literals))
    true = (scale.certain, float("inf") if scale.is_logits else scale.certain)
    false = (scale.total - true[1], scale.total - true[0])

    spans = [false if is_negated(literal) else true for literal in literals]

    def forced(score: Value) -> Value:
        """The facts force these labels."""
        least = constant("least_forced", lambda _: (least for least, _ in spans))
        return score.at_least(least).at_most(constant("most_forced", lambda _: (most for _, most in spans)))

    build.map(forced, slots, slots)


def _weigh(build: Builder, manifest: Manifest, nearest: Nearest, heads: Heads) -> range:
    """The slots that `decide` takes weights from, and leaves margins in."""
    if nearest.decide is None:
        return range(0)
    columns = nearest.decide.columns[: nearest.decide.ruled]
    weights, labels = build.spare(len(columns)), len(columns) - len(heads.slots)
    centred = Scale(structs.replace(manifest.settings, thresholds=()), columns[:labels])
    weigh_scores(build, centred, weights[:labels], range(nearest.plain, nearest.plain + labels))
    heads.weigh(weights[labels:], SCALE)
    bound_weights(build, weights, columns, manifest.given)
    return weights


def _decide(build: Builder, program: Program, weights: range) -> list[int]:
    slot_of = build.room_for(program, weights)
    for steps in program.strata:
        with build.stratum():
            if steps is program.strata[0]:
                fill_constants(build, program, slot_of[len(program.columns)])
            build.add_moved(steps, slot_of)
    return slot_of
