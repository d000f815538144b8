"""The three steps of nearest repair: agree, decide and hold."""

from collections.abc import Callable

from msgspec import structs

from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import Nearest, Program
from ....runtime.stored.rules import is_negated
from ...circuit.definition import Definition, Training, finish, start
from ...circuit.formulas import Value, apply, constant, flags, number, select
from ...circuit.routines import Builder
from ...circuit.scale import Scale
from ...circuit.softmax import Heads
from ...spelling import counted
from ..optimal.likelihood import likelihood_of
from ..optimal.weights import LOGIT_SCALE, bound_weights, fill_constants, weigh_scores

# Less than any difference between two scores that are off the threshold.
_TIE_BREAK = 2.0**-110


def lower_nearest(manifest: Manifest, nearest: Nearest) -> Definition:
    build = start(manifest)
    build.widens = True
    scale, bounded = build.scale, len(nearest.highest)
    plain, agreed = range(nearest.plain), range(nearest.plain, bounded)
    heads = Heads(build, manifest, range(len(scale.thresholds), len(build.ruled)))
    with build.centred():
        build.run(build.program.strata, scale.total)
        with build.stratum():
            for rule, slots in (_settling(scale, nearest, build.program), plain), (_agreeing(scale), agreed):
                build.map(rule, slots, *(each[slots.start : slots.stop] for each in (nearest.highest, nearest.lowest)))
            _force(build, nearest.forced, range(bounded, len(scale.thresholds)))
            margins = _weigh(build, manifest, nearest, heads)
        if nearest.decide:
            _decide(build, nearest.decide, margins)
        build.map(scale.on_side, agreed, agreed, margins[: len(agreed)])
    heads.hold(margins[len(margins) - len(heads.slots) :])
    return finish(manifest, build, _training(manifest, nearest), loses_nan=True)


def _agreeing(scale: Scale) -> Callable[[Value, Value], Value]:
    def agreed(highest: Value, lowest: Value) -> Value:
        """The mean of the largest value that implies a label and the smallest that it implies."""
        if not scale.is_logits:
            return ((highest + lowest) * 0.5).called("mean")
        mean = (highest * 0.5 + lowest * 0.5).called("halves")
        return select(apply("is_nan", mean), number(0), mean).called("mean")  # Of two opposite infinities.

    return agreed


def _settling(scale: Scale, nearest: Nearest, program: Program) -> Callable[[Value, Value], Value]:
    true = set(nearest.true_at_tie)

    def settled(highest: Value, lowest: Value) -> Value:
        """The mean of a label's bounds. These labels have only two-literal clauses, so the stronger bound decides."""
        mean = _agreeing(scale)(highest, lowest)
        # Not from the mean, whose rounding could break a clause.
        margin = mean if scale.is_logits else highest - (1 - lowest)
        if true:
            margin += flags("true_at_tie", (label in true for label in program.columns[: nearest.plain])) * _TIE_BREAK
        return scale.on_side(mean, margin)

    return settled


def _force(build: Builder, literals: tuple[int, ...], slots: range) -> None:
    scale = build.scale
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
    heads.weigh(weights[labels:], LOGIT_SCALE)
    bound_weights(build, weights, columns, manifest.settings.fixed)
    return weights


def _decide(build: Builder, program: Program, weights: range) -> None:
    slot_of = build.room_for(program, weights)
    for steps in program.strata:
        with build.stratum():
            if steps is program.strata[0]:
                fill_constants(build, program, slot_of[len(program.columns)])
            build.add_moved(steps, slot_of)


def _training(manifest: Manifest, nearest: Nearest) -> Training:
    refusals = {"goal": "nearest repair takes no goal and has no strata; train through it, or with nll(scores, goal)"}
    if nearest.too_large is None:
        return Training(
            likelihood=likelihood_of(manifest, filter(None, (nearest.decide, nearest.rest))), refusals=refusals
        )
    origin, labels = nearest.too_large
    # This becomes part of the code, so it names neither the rule nor its file.
    statement = manifest.statements[origin]
    place = f"line {statement.line}{' of an included file' * bool(statement.file)}"
    place = place if statement.line else "--detection-forced"
    refusals["likelihood"] = (
        f"{{}} must sum over the valid labellings, and no small diagram of them was found for the "
        f"{counted(labels, 'label')} linked to {place}; train through the shield, "
        "give each label one parent, or raise --max-rules for a longer search"
    )
    return Training(refusals=refusals)
