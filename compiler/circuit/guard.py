"""Keeps a row that no shield can vouch for from looking clean, also in a target that cannot raise an error.

Such a row has a NaN that a rule reads, a probability outside [0, 1], or fixed labels that break an assumption.
Every label that the shield may correct then comes back NaN.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ...runtime.stored.manifest import Manifest
from ...runtime.stored.plan import Program
from ...runtime.stored.rules import is_negated, label_of, written_rules
from .formulas import Formula, Value, apply, constant, flags, number, select
from .routines import Builder, Phase, Routine
from .scale import Scale
from .softmax import Heads

# A probability this far outside [0, 1] is rounding, as from an average of models. It is 0.001, and float32's error.
ROUNDING = 0.001001


@dataclass(frozen=True)
class Guard:
    """Steps around a routine. They change nothing in a row with no NaN, in range, and obeying the assumptions."""

    before: Phase
    after: Phase
    slots: int
    # The columns in which a NaN spoils the row.
    columns: tuple[int, ...]
    # The slot that is positive if an assumption is broken, if there are any.
    broken: int | None

    def around(self, routine: Routine) -> Routine:
        return replace(routine, slots=self.slots, before=self.before + routine.before, after=routine.after + self.after)


def guard_of(manifest: Manifest, routine: Routine) -> Guard:
    """For a routine that loads the ruled labels first, and corrects them in place."""
    settings, width, ruled = manifest.settings, manifest.labels.count, range(manifest.plan.correct.ruled)
    columns, read = (
        routine.columns[:width],
        _assumed_columns(manifest).union([0] if settings.has_detection_column else []),
    )
    sensitive = [slot for slot, column in enumerate(columns) if slot in ruled or column in read]
    # These steps are over before the routine's start, so they share its slots.
    build = _builder(manifest, routine.columns)
    doubts = list(build.new(_doubt if settings.checks_range else _size, sensitive))
    if settings.checks_range:
        doubts += build.new(_doubt_of_number, sorted(set(range(width)).difference(sensitive)))
    broken = build.reduce("max", [_add_assumptions(build, manifest)]) if manifest.assumed else []
    doubts += build.new(_doubt_of_assumptions, broken)
    if not doubts:
        return Guard((), (), routine.slots, (), None)
    doubt = build.reduce("add", [doubts])

    build.spare(max(routine.slots - build.spare(0).start, 0))
    is_fixed = list(map(set(settings.fixed).__contains__, columns[: len(ruled)]))
    fixed = [slot for slot in ruled if is_fixed[slot]]
    given = dict(zip(fixed, build.new(lambda score: score, fixed, note="The fixed labels as given."), strict=True))
    (flaw,), kept = build.new(_flaw, doubt), build.new(lambda broken: broken, broken)
    if settings.checks_range:
        build.map(_clamped, ruled, ruled)
        build.map(_clamped_if_rounding, range(len(ruled), width), range(len(ruled), width))
    build.run((), 0.0)

    def spoiled(value: Value, given: Value, flaw: Value) -> Value:
        """In such a row a fixed label comes back as it was given, and any other in a rule as NaN."""
        if not fixed:
            return (value - flaw).straight_through(value)
        return select(
            apply("is_nan", flaw), select(flags("is_fixed", is_fixed) > 0, given, flaw), value
        ).straight_through(value)

    build.map(spoiled, ruled, ruled, [given.get(slot, slot) for slot in ruled], [flaw])
    steps = build.routine()
    return Guard(
        steps.before, steps.after, steps.slots, tuple(columns[slot] for slot in sensitive), kept[0] if kept else None
    )


def assumptions_routine(manifest: Manifest) -> Routine:
    """Its results are 1 for each assumption that the row breaks, and else 0."""
    build = _builder(manifest, tuple(range(manifest.labels.count)))
    return build.routine(_add_assumptions(build, manifest))


def nan_if_out_of_range() -> Formula:
    def in_range(score: Value) -> Value:
        """NaN for a probability outside [0, 1], where that cannot be an error."""
        return (score * _doubt(score)).straight_through(score)

    return Formula.of(in_range)


def _builder(manifest: Manifest, columns: tuple[int, ...]) -> Builder:
    return Builder(Program(len(columns), columns, 0, ()), len(columns), Scale(manifest.settings, []))


def _clamped(score: Value) -> Value:
    """A probability that rounding took outside [0, 1] counts as 0 or 1."""
    return score.at_least(0).at_most(1).straight_through(score)


def _excess(score: Value) -> Value:
    return abs(score - _clamped(score)).called("excess")


def _clamped_if_rounding(score: Value) -> Value:
    """Likewise for a label in no rule, which otherwise comes back as it was."""
    overshoot = (score - _clamped(score)).called("overshoot")
    # Subtracted, since some runtimes lose the sign of a zero that they select.
    return (
        score - select(abs(overshoot).at_most(ROUNDING - abs(overshoot)) > 0, overshoot, number(0))
    ).straight_through(score)


def _doubt(score: Value) -> Value:
    """1 for a probability. Anything else gives 0 / 0, which is NaN."""
    room = (ROUNDING - _excess(score)).at_least(0).called("room")
    return (room / room).detach()


def _doubt_of_number(score: Value) -> Value:
    """The same where a NaN does no harm."""
    return select(apply("is_nan", score), number(1), _doubt(score)).detach()


def _size(score: Value) -> Value:
    """Sizes add up to NaN only if one of them is."""
    return abs(score).detach()


def _doubt_of_assumptions(broken: Value) -> Value:
    return ((1 - broken) / (1 - broken)).detach()


def _flaw(doubt: Value) -> Value:
    """NaN for a row that no shield can vouch for, and else 0."""
    return select(apply("is_nan", doubt), doubt, number(0)).detach()


def _assumed_columns(manifest: Manifest) -> set[int]:
    columns = {label for statement in manifest.assumed for label in statement.labels}
    return columns.union(*(head.classes for head in manifest.labels.softmax if not columns.isdisjoint(head.classes)))


def _add_assumptions(build: Builder, manifest: Manifest) -> list[int]:
    """For each assumption as written, a slot that is 1 if it is broken. It counts the true literals of each part."""
    slot_of = {column: slot for slot, column in enumerate(build.program.columns)}
    columns, statements = _assumed_columns(manifest), manifest.assumed
    classes = [column for column in manifest.labels.classes if column in columns]
    labels = sorted(columns.difference(classes))
    scale = Scale(manifest.settings, labels)

    def one_if(condition: Callable[[Value], Value], slots: Sequence[int], note: str) -> range:
        return build.new(lambda value: select(condition(value), number(1), number(0)), slots, note=note)

    true = [*one_if(scale.is_true, [slot_of[each] for each in labels], "The fixed labels that are assumed of.")]
    if classes:
        scores = build.new(lambda score: score, [slot_of[each] for each in classes])
        true += Heads(build, manifest, scores, classes).is_top
    values = dict(zip(labels + classes, zip(true, build.new(lambda true: 1 - true, true), strict=True), strict=True))
    (zero,) = build.spare(1)
    build.fill(zero, number(0), "The count of an empty list.")

    def counts(lists: Sequence[Sequence[int]]) -> list[int]:
        return build.reduce("add", [[values[label_of(x)][is_negated(x)] for x in each] or [zero] for each in lists])

    def is_broken(count: Value, escapes: Value) -> Value:
        """Too few of its literals are true, or too many, though its condition holds."""
        fewest = constant("fewest", lambda _: (each.allowed.start for each in statements))
        most = constant("most", lambda _: (each.allowed.stop - 1 for each in statements))
        return select((fewest - count).at_least(count - most) > 0, select(escapes > 0, number(0), number(1)), number(0))

    parts = build.new(
        is_broken, counts([each.literals for each in statements]), counts([each.escapes for each in statements])
    )
    return build.reduce("max", [parts[rule.start : rule.stop] for rule in written_rules(statements)])
