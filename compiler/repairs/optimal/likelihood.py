"""The distribution over valid labellings: independent labels and heads, given the rules (Ahmed et al., 2022).

Each literal weighs the log of its probability, and sums.py gives the log of the probability that the rules hold.

Marginals come from the program of max_marginals.py, once its minima and maxima are soft. A part's extra cost then
becomes minus the log of the probability that it is used, and so each label's margin becomes its marginal's log-odds.
"""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import LOGIT_LIMIT, Op, Program, Step
from ....runtime.stored.rules import literal_of
from ...circuit.decoding import nan_or_zero
from ...circuit.definition import Likelihood
from ...circuit.formulas import Value, apply, number, select
from ...circuit.routines import Builder, Routine
from ...circuit.scale import Scale
from ...circuit.softmax import Heads
from .sums import Sums
from .weights import fixed_flags

# The cost of going against what is given: more than that of all other labels together.
_GIVEN = 2.0**30
_SOFT: dict[Op, Op] = {"min": "soft_min", "max": "soft_max"}


def likelihood_of(manifest: Manifest, programs: Iterable[Program]) -> Likelihood:
    """The programs are over different labels, and cover every rule."""
    programs = tuple(programs)
    sums = Sums(programs) if programs else None
    return Likelihood(
        semantic_loss=_Distribution(manifest, programs, has_goal=False).semantic_loss(sums),
        nll=_Distribution(manifest, programs, has_goal=True).nll(sums, is_whole=False),
        nll_of_whole_goal=_Distribution(manifest, programs, has_goal=True).nll(sums, is_whole=True),
        marginals=_Distribution(manifest, programs, has_goal=False).marginals(),
    )


def literal_logs(manifest: Manifest) -> tuple[Builder, list[dict[int, int]]]:
    """A routine to go on with, and the slot of the log of each literal's probability: as it is, and given the goal."""
    return _Distribution(manifest, (), has_goal=True).literal_logs()


class _Weights(NamedTuple):
    """The slots that hold the log of the probability of each label, of its negation, and of each class in its head."""

    true: range
    false: range
    classes: range


class _Distribution:
    """Builds one routine. The columns of labels are loaded first, then those of classes, and then the goal's."""

    def __init__(self, manifest: Manifest, programs: Sequence[Program], has_goal: bool) -> None:
        width, classes = manifest.labels.count, manifest.labels.classes
        self._manifest, self._programs = manifest, programs
        self._columns = columns = [*sorted(set(range(width)).difference(classes)), *classes]
        self._slot_of = {column: slot for slot, column in enumerate(columns)}
        self._build = build = Builder.on_columns(manifest, columns + [column + width for column in columns if has_goal])
        build.widens = True
        self._labels, self._classes = range(width - len(classes)), range(width - len(classes), width)
        self._heads = Heads(build, manifest, self._classes)
        self._is_fixed = [
            fixed_flags(columns[span.start : span.stop], manifest.settings.fixed)
            for span in (self._labels, self._classes)
        ]
        self._weights = _Weights(*self._weigh_labels(), self._weigh_classes())

    def semantic_loss(self, sums: Sums | None) -> Routine:
        zero = self._constant(0)
        logs = sums.add(self._build, [self._by_literal(self._weights, zero)], zero) if sums else [zero]
        loss = self._where_detected(self._build.new(lambda log: 0 - log, logs), [zero])
        return self._build.routine(self._build.reduce("add", [[*loss, *self._nans_of_given()]]))

    def nll(self, sums: Sums | None, is_whole: bool) -> Routine:
        def log_ratio(with_goal: Value, without: Value) -> Value:
            """How much likelier the rules are to hold, given the goal. Fixed labels that break them break any goal."""
            return with_goal - without.at_least(-_GIVEN / 4)

        def if_present(log: Value, goal: Value) -> Value:
            """No rule applies to a goal that has no object, or a false detection would never be unlearned."""
            return select(_evidence(goal, None) > -0.5, log, number(0))

        def is_impossible(log: Value) -> Value:
            return select(-log > _GIVEN / 2, number(1), number(0))

        def nll(log: Value, is_impossible: Value) -> Value:
            """A goal that breaks the rules adds nothing."""
            return select(is_impossible > 0, number(0), 0 - log)

        build, width, zero = self._build, len(self._columns), self._constant(0)
        logs, given = self._condition(range(width, 2 * width), is_whole)
        if sums:
            ways = [self._by_literal(weights, zero) for weights in (given, self._weights)]
            if is_whole:
                both = sums.add(build, ways[:1], zero, "max") + sums.add(build, ways[1:], zero)
            else:
                both = sums.add(build, ways, zero)
            ruled: Sequence[int] = build.new(log_ratio, both[:1], both[1:])
            if self._manifest.settings.detection_threshold is not None:
                ruled = self._where_detected(build.new(if_present, ruled, [width]), [zero])
            logs += ruled
        log = build.reduce("add", [[*logs, *self._nans_of_given()]])
        impossible = build.new(is_impossible, log)
        return build.routine([*build.new(nll, log, impossible), *impossible])

    def literal_logs(self) -> tuple[Builder, list[dict[int, int]]]:
        width, zero = len(self._columns), self._constant(0)
        _, given = self._condition(range(width, 2 * width), is_whole=False)
        return self._build, [self._by_literal(weights, zero) for weights in (self._weights, given)]

    def marginals(self) -> Routine:
        build, (true, false, classes) = self._build, self._weights
        logits = [*build.new(lambda true, false: true - false, true, false), *classes]
        free = build.new(lambda log: apply("exp", log), [*true, *classes], note="The probabilities before any rule.")
        results = list(free)
        for program in self._programs:
            slots = [self._slot_of[column] for column in program.columns[: program.ruled]]
            margins = self._soft_margins(program, [logits[slot] for slot in slots])
            note = "The probabilities given the rules."
            found = build.new(lambda margin: apply("sigmoid", margin), margins, note=note)
            for slot, result in zip(slots, self._where_detected(found, [free[slot] for slot in slots]), strict=True):
                results[slot] = result
        return build.routine([results[self._slot_of[column]] for column in range(len(results))])

    def _weigh_labels(self) -> tuple[range, range]:
        scale, is_fixed = Scale(self._manifest.settings, self._columns[: len(self._labels)]), self._is_fixed[0]

        def unless_fixed(log: Value, side: Value) -> Value:
            return select(is_fixed > 0, (side.at_most(0) * _GIVEN).detach(), log) if is_fixed else log

        def log_truth(limited: Value, score: Value) -> Value:
            """The log of each label's probability. A fixed label is as good as certain."""
            return unless_fixed(scale.log_truth(limited), scale.side(score))

        def log_falsity(limited: Value, score: Value) -> Value:
            return unless_fixed(scale.log_falsity(limited), -scale.side(score))

        limited = self._build.new(scale.limited, self._labels)
        return self._build.new(log_truth, limited, self._labels), self._build.new(log_falsity, limited, self._labels)

    def _weigh_classes(self) -> range:
        build, heads, is_fixed = self._build, self._heads, self._is_fixed[1]
        if not self._classes:
            return range(0)

        def log_weight(score: Value) -> Value:
            """Finite, and so is its gradient. In a head that sums to 1, the limit below comes first."""
            return apply("log", score.at_least(1e-30))

        def below_top(weight: Value, top: Value) -> Value:
            """The limit applies only once the head's largest, which may be infinite, is taken off."""
            return (
                select(apply("eq", weight, top), number(0), weight - top)
                .straight_through(weight - top)
                .at_least(-LOGIT_LIMIT)
            )

        def unless_fixed(weight: Value, is_top: Value) -> Value:
            """A fixed head is as good as certain."""
            return select(is_fixed > 0, (is_top - 1) * _GIVEN, weight) if is_fixed else weight

        out = self._classes if self._manifest.settings.scores == "logits" else build.new(log_weight, self._classes)
        out = build.new(below_top, out, heads.shared("max", out))
        if is_fixed:
            out = build.new(unless_fixed, out, heads.is_top)
        return self._normalised(out)[0]

    def _condition(self, goal: range, is_whole: bool) -> tuple[list[int], _Weights]:
        """Slots that add up to the log of the goal's probability before any rule, and the weights given the goal.

        The goal has no say in the labels that are fixed.
        """

        def log_of_known(true: Value, false: Value, known: Value) -> Value:
            """The log of the probability of each label that is known."""
            return true * known.at_least(0) - false * known.at_most(0)

        def true_given(true: Value, known: Value) -> Value:
            """A label that is known is as good as certain."""
            given = true * (1 - abs(known)) + known.at_most(0) * _GIVEN
            return given.detach() if is_whole else given

        def false_given(false: Value, known: Value) -> Value:
            return true_given(false, -known)

        def allowed(weight: Value, known: Value, true_classes: Value) -> Value:
            """A class is ruled out if it is known to be false, or if another is known to be true."""
            return select(true_classes - known > 0, weight - _GIVEN, weight)

        build, (true, false, classes), labels = self._build, self._weights, len(self._labels)
        note = "1 for a label that is known to be true, -1 if false, and 0 if it is unknown."
        known = build.new(lambda goal: _evidence(goal, self._is_fixed[0]), goal[:labels], note=note)
        logs = list(build.new(log_of_known, true, false, known))
        true, false = build.new(true_given, true, known), build.new(false_given, false, known)
        if classes:
            known = build.new(lambda goal: _evidence(goal, self._is_fixed[1]), goal[labels:], note=note)
            true_classes = self._heads.shared("add", build.new(lambda known: known.at_least(0), known))
            classes, log_sums = self._normalised(build.new(allowed, classes, known, true_classes))
            classes = build.new(lambda share: share.detach(), classes) if is_whole else classes
            logs += log_sums
        return logs, _Weights(true, false, classes)

    def _normalised(self, weights: range) -> tuple[range, list[int]]:
        """The logs of the classes' shares, and of each head's sum."""
        sums = self._heads.reduced("soft_max", weights)
        return self._build.new(lambda weight, log_sum: weight - log_sum, weights, self._heads.for_classes(sums)), sums

    def _by_literal(self, weights: _Weights, zero: int) -> dict[int, int]:
        """A class that is not picked weighs nothing: the one that is has its whole head's probability."""
        slots = chain(zip(weights.true, weights.false, strict=True), ((weight, zero) for weight in weights.classes))
        return {
            literal_of(column, negated): pair[negated]
            for column, pair in zip(self._columns, slots, strict=True)
            for negated in (False, True)
        }

    def _soft_margins(self, program: Program, logits: Sequence[int]) -> list[int]:
        build = self._build
        slot_of = build.room_for(program, build.new(lambda logit: logit, logits))
        zero, tie_break, impossible = slot_of[len(program.columns) :][:3]
        for slot, value in (zero, 0), (tie_break, 0), (impossible, _GIVEN):
            build.fill(slot, number(value), "")
        never = len(program.columns) + 2
        build.add_moved((_softened(step, never) for steps in program.strata for step in steps), slot_of)
        return slot_of[: program.ruled]

    def _where_detected(self, values: Sequence[int], otherwise: Sequence[int]) -> Sequence[int]:
        if self._manifest.settings.detection_threshold is None:
            return values
        detector = Scale(self._manifest.settings, [0])

        def if_detected(value: Value, otherwise: Value, detection: Value) -> Value:
            """No rule applies to a row that holds no object."""
            return select(detector.is_true(detection), value, otherwise)

        return self._build.new(if_detected, values, otherwise, [self._slot_of[0]])

    def _nans_of_given(self) -> range:
        """Only the side of these scores is read, which would hide a NaN from the loss."""
        settings = self._manifest.settings
        columns = [*settings.fixed, *([0] if settings.has_detection_column else [])]
        return self._build.new(nan_or_zero, [self._slot_of[column] for column in columns])

    def _constant(self, value: float) -> int:
        (slot,) = self._build.spare(1)
        self._build.fill(slot, number(value), "")
        return slot


def _evidence(goal: Value, is_fixed: Value | None) -> Value:
    known = select(goal > 0.5, number(1), select(apply("eq", abs(goal), goal), number(-1), number(0)))
    return known * (1 - is_fixed) if is_fixed else known


def _softened(step: Step, never: int) -> Step:
    if step.op not in _SOFT:
        return step
    args = step.args
    if len(args) > 2:  # Padding repeats an operand, which a sum would count twice.
        rows = (list(dict.fromkeys(row)) for row in zip(*args, strict=True))
        args = tuple(zip(*(row + [never] * (len(args) - len(row)) for row in rows), strict=True))
    return Step(_SOFT[step.op], step.out, args)
