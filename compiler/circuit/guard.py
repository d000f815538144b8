"""Turns an invalid row into NaN, so that even a target that cannot raise an error gives no wrong answer.

Such a row has a NaN that a rule reads, a probability outside [0, 1], or fixed labels that break an assumption.
Every label that the shield may correct then comes back NaN.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ...runtime.stored.manifest import Manifest
from .decoding import add_rules, columns_read, nan_or_zero
from .formulas import Formula, Value, apply, flags, named, number, select
from .routines import Builder, Phase, Routine

# A probability this far outside [0, 1] is rounding, as from an average of models. It is 0.001, and float32's error.
ROUNDING = 0.001001
_ROUNDING = named("rounding", ROUNDING)


@dataclass(frozen=True)
class Guard:
    """Steps around a routine. They change nothing in a row with no NaN, in range, and obeying the assumptions."""

    before: Phase
    after: Phase
    slots: int
    # The columns in which a NaN leaves a row without labels: those that a rule reads, and softmax classes.
    columns: tuple[int, ...]
    # The slot that is positive if an assumption is broken, if there are any.
    broken: int | None
    # The slot that is NaN for an invalid row, and else 0.
    nan: int | None = None

    def around(self, routine: Routine) -> Routine:
        return replace(routine, slots=self.slots, before=self.before + routine.before, after=routine.after + self.after)


def guard_of(manifest: Manifest, routine: Routine, count: int, others: Iterable[int] = ()) -> Guard:
    """For a routine that loads `count` ruled labels first, and corrects them in place. Rules read the `others` too."""
    settings, width, ruled = manifest.settings, manifest.labels.count, range(count)
    columns, read = (
        routine.columns[:width],
        columns_read(manifest, manifest.assumed).union([0] if settings.has_detection_column else [], others),
    )
    sensitive = [slot for slot, column in enumerate(columns) if slot in ruled or column in read]
    undecodable = tuple(dict.fromkeys([*(columns[slot] for slot in sensitive), *manifest.labels.classes]))
    # These steps are over before the routine's start, so they share its slots.
    build = Builder.on_columns(manifest, routine.columns)
    checks = list(build.new(check_range if settings.checks_range else check_nan, sensitive))
    if settings.checks_range:
        checks += build.new(_check_range_or_nan, sorted(set(range(width)).difference(sensitive)))
    obeyed = build.reduce("min", [add_rules(build, manifest, manifest.assumed)]) if manifest.assumed else []
    broken = build.new(_is_broken, obeyed)
    checks += build.new(_check_assumptions, broken)
    if not checks:
        return Guard((), (), routine.slots, undecodable, None)
    check = build.reduce("add", [checks])

    build.spare(max(routine.slots - build.spare(0).start, 0))
    is_fixed = list(map(set(settings.fixed).__contains__, columns[: len(ruled)]))
    fixed = [slot for slot in ruled if is_fixed[slot]]
    given = dict(zip(fixed, build.new(lambda score: score, fixed, note="The fixed labels as given."), strict=True))
    (nan,), kept = (
        build.new(nan_or_zero, check, note="NaN for an invalid row, and else 0."),
        build.new(lambda broken: broken, broken),
    )
    if settings.checks_range:
        build.map(_clamped, ruled, ruled)
        build.map(_clamped_if_rounding, range(len(ruled), width), range(len(ruled), width))
    build.run((), 0.0)

    def nan_if_invalid(value: Value, given: Value, nan: Value) -> Value:
        """In such a row a fixed label comes back as it was given, and any other in a rule as NaN."""
        if not fixed:
            return (value - nan).straight_through(value)
        return select(
            apply("is_nan", nan), select(flags("is_fixed", is_fixed) > 0, given, nan), value
        ).straight_through(value)

    build.map(nan_if_invalid, ruled, ruled, [given.get(slot, slot) for slot in ruled], [nan])
    steps = build.routine()
    return Guard(steps.before, steps.after, steps.slots, undecodable, kept[0] if kept else None, nan)


def nan_if_out_of_range() -> Formula:
    def in_range(score: Value) -> Value:
        """NaN for a probability outside [0, 1], where that cannot be an error."""
        return (score * check_range(score)).straight_through(score)

    return Formula.of(in_range)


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
        score - select(abs(overshoot).at_most(_ROUNDING - abs(overshoot)) > 0, overshoot, number(0))
    ).straight_through(score)


def check_range(score: Value) -> Value:
    """1 for a probability. Anything else gives 0 / 0, which is NaN."""
    room = (_ROUNDING - _excess(score)).at_least(0).called("room")
    return (room / room).detach()


def _check_range_or_nan(score: Value) -> Value:
    """The same where a NaN does no harm."""
    return select(apply("is_nan", score), number(1), check_range(score)).detach()


def check_nan(score: Value) -> Value:
    """Sizes add up to NaN only if one of them is."""
    return abs(score).detach()


def _is_broken(obeyed: Value) -> Value:
    return select(1 - obeyed > 0, number(1), number(0))


def _check_assumptions(broken: Value) -> Value:
    return ((1 - broken) / (1 - broken)).detach()
