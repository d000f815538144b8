"""The distribution over valid labellings: independent labels and heads, given the rules (Ahmed et al., 2022).

The program of regrets.py gives it, once its minima and maxima are soft. A literal then costs minus the log of its
probability, and so does the root, whose probability is that the rules hold. A regret becomes minus the log of the
probability that a part is used, and so each label's margin becomes the log-odds of its marginal.
"""

from collections.abc import Iterable, Sequence

from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import LOGIT_LIMIT, Op, Program, Step
from ...circuit.definition import Likelihood, start_on
from ...circuit.formulas import Formula, Value, apply, number, select
from ...circuit.routines import Routine
from ...circuit.scale import Scale
from ...circuit.softmax import Heads
from .weights import fixed_flags

# The cost of going against what is given: more than that of all other labels together.
_GIVEN = 2.0**30
_SOFT: dict[Op, Op] = {"min": "soft_min", "max": "soft_max"}


def likelihood_of(manifest: Manifest, programs: Iterable[Program]) -> Likelihood:
    """The programs are over different labels, and cover every rule."""
    programs = tuple(programs)

    def is_impossible(alone: Value, ruled: Value, applies: Value) -> Value:
        return alone + ruled * applies > _GIVEN / 2

    def nll(alone: Value, ruled: Value, applies: Value, without: Value) -> Value:
        """A goal that breaks the rules adds nothing."""
        return select(is_impossible(alone, ruled, applies), number(0), alone + (ruled - without) * applies)

    return Likelihood(
        semantic_loss=_Distribution(manifest, has_goal=False).improbability(programs),
        with_goal=_Distribution(manifest, has_goal=True).improbability(programs),
        nll=Formula.of(nll),
        is_impossible=Formula.of(is_impossible),
        marginals=_Distribution(manifest, has_goal=False).marginals(programs),
    )


class _Distribution:
    """Gives each column a logit. A class's is the log of its probability, so that picking one class gives a softmax."""

    def __init__(self, manifest: Manifest, has_goal: bool) -> None:
        self._manifest, width, classes = manifest, manifest.labels.count, manifest.labels.classes
        columns = [*sorted(set(range(width)).difference(classes)), *classes]
        self._slot_of = {column: slot for slot, column in enumerate(columns)}
        self._build = build = start_on(manifest, columns + [column + width for column in columns] * has_goal)
        self._labels, self._classes = range(width - len(classes)), range(width - len(classes), width)
        self._heads = Heads(build, manifest, self._classes)
        self._logits = build.spare(width)
        self._is_fixed = [
            fixed_flags(columns[span.start : span.stop], manifest.settings.fixed)
            for span in (self._labels, self._classes)
        ]
        self._weigh_labels(Scale(manifest.settings, columns[: len(self._labels)]))
        if classes:
            self._weigh_classes()
        self._of_goal = self._condition(range(width, 2 * width)) if has_goal else []

    def improbability(self, programs: Sequence[Program]) -> Routine:
        """Minus the log of the probability that the rules hold. With a goal, see `Likelihood.with_goal`."""
        build, costs = self._build, []
        for program in programs:
            costs.append(self._run(program, strata=1)[program.cost])
            if classes := [
                self._slot_of[each] for each in program.columns[: program.ruled] if self._slot_of[each] in self._classes
            ]:
                note = "That one class of each head is true costs this much in the diagram, but is certain."
                costs += build.new(lambda logit: -_softplus(logit), [self._logits[slot] for slot in classes], note=note)
        zero = self._constant(0)
        ruled = self._where_detected(build.reduce("add", [costs or [zero]]), [zero])
        return build.routine([*self._of_goal[:1], *ruled, *self._of_goal[1:]])

    def marginals(self, programs: Sequence[Program]) -> Routine:
        build, logits, labels = self._build, self._logits, len(self._labels)
        free = [
            *build.new(
                lambda logit: apply("sigmoid", logit), logits[:labels], note="The probabilities before any rule."
            ),
            *build.new(lambda logit: apply("exp", logit), logits[labels:]),
        ]
        results = list(free)
        for program in programs:
            margins = self._run(program, strata=3)[: program.ruled]
            found = build.new(
                lambda margin: apply("sigmoid", margin), margins, note="The probabilities given the rules."
            )
            slots = [self._slot_of[column] for column in program.columns[: program.ruled]]
            for slot, result in zip(slots, self._where_detected(found, [free[slot] for slot in slots]), strict=True):
                results[slot] = result
        return build.routine([results[self._slot_of[column]] for column in range(len(results))])

    def _weigh_labels(self, scale: Scale) -> None:
        is_fixed = self._is_fixed[0]

        def logit_of(score: Value) -> Value:
            """Logits within the limit. A fixed label is as good as certain."""
            logit = scale.limited_logit(score).called("logit")
            return select(is_fixed > 0, (scale.side(score) * _GIVEN).like(0), logit) if is_fixed else logit

        self._build.map(logit_of, self._logits[: len(self._labels)], self._labels)

    def _weigh_classes(self) -> None:
        build, heads, is_fixed, out = self._build, self._heads, self._is_fixed[1], self._logits[len(self._labels) :]

        def log_weight(score: Value) -> Value:
            """Finite, and so is its gradient. In a head that sums to 1, the limit below comes first."""
            is_logit = self._manifest.settings.scores == "logits"
            return score.at_least(-1e300).at_most(1e300) if is_logit else apply("log", score.at_least(1e-30))

        def below_top(weight: Value, top: Value) -> Value:
            """The limit applies only once the head's largest is taken off."""
            return (weight - top).at_least(-LOGIT_LIMIT)

        build.map(log_weight, out, self._classes)
        build.map(below_top, out, out, heads.shared("max", out))
        if is_fixed:
            note = "A fixed head is as good as certain."
            build.map(
                lambda weight, is_top: select(is_fixed > 0, (is_top - 1) * _GIVEN, weight),
                out,
                out,
                heads.is_top,
                note=note,
            )
        self._normalise(out)

    def _normalise(self, weights: range) -> list[int]:
        """Returns the log of each head's sum."""
        sums = self._heads.reduced("soft_max", weights)
        sums = list(self._build.new(lambda log_sum: log_sum, sums)) if not set(sums).isdisjoint(weights) else sums
        self._build.map(lambda weight, log_sum: weight - log_sum, weights, weights, self._heads.for_classes(sums))
        return sums

    def _condition(self, goal: range) -> list[int]:
        """Makes the known labels certain. The goal has no say in those that are fixed.

        Returns the slots of minus the log of its probability before any rule, and of whether the rules apply to it.
        """
        build, logits, labels = self._build, self._logits, len(self._labels)

        def evidence(goal: Value, is_fixed: Value | None) -> Value:
            known = select(goal > 0.5, number(1), select(apply("eq", abs(goal), goal), number(-1), number(0)))
            return known * (1 - is_fixed) if is_fixed else known

        def cross_entropy(logit: Value, known: Value) -> Value:
            """Of each label that is known."""
            return _softplus((-logit * known).called("wrongness")) * abs(known)

        def given(logit: Value, known: Value) -> Value:
            """A label that is known becomes certain."""
            return select(apply("eq", known, 0), logit, known * _GIVEN)

        def allowed(weight: Value, known: Value, true_classes: Value) -> Value:
            """A class is ruled out if it is known to be false, or if another is known to be true."""
            return select(true_classes - known > 0, weight - _GIVEN, weight)

        note = "1 for a label that is known to be true, -1 if false, and 0 if it is unknown."
        known = build.new(lambda goal: evidence(goal, self._is_fixed[0]), goal[:labels], note=note)
        terms = list(build.new(cross_entropy, logits[:labels], known))
        build.map(given, logits[:labels], logits[:labels], known)
        applies = self._constant(1)
        if self._manifest.settings.detection_threshold is not None:
            why = "No rule applies to a goal that has no object, or a false detection would never be unlearned."
            (applies,) = build.new(lambda known: (known + 1).at_most(1), known[:1], note=why)
        if self._classes:
            known = build.new(lambda goal: evidence(goal, self._is_fixed[1]), goal[labels:], note=note)
            true_classes = self._heads.shared("add", build.new(lambda known: known.at_least(0), known))
            build.map(allowed, logits[labels:], logits[labels:], known, true_classes)
            terms += build.new(lambda log_sum: -log_sum, self._normalise(logits[labels:]))
        return [*build.reduce("add", [terms]), applies]

    def _run(self, program: Program, strata: int) -> list[int]:
        """Returns the slot that each of the program's has become."""
        build = self._build
        inputs = [self._logits[self._slot_of[column]] for column in program.columns[: program.ruled]]
        slot_of = build.room_for(program, build.new(lambda logit: logit, inputs))
        zero, tie_break, impossible = slot_of[len(program.columns) :][:3]
        for slot, value in (zero, 0), (tie_break, 0), (impossible, _GIVEN):
            build.fill(slot, number(value), "")
        never = len(program.columns) + 2
        build.add_moved((_softened(step, never) for steps in program.strata[:strata] for step in steps), slot_of)
        return slot_of

    def _where_detected(self, values: Sequence[int], otherwise: Sequence[int]) -> Sequence[int]:
        if self._manifest.settings.detection_threshold is None:
            return values
        detector = Scale(self._manifest.settings, [0])

        def if_detected(value: Value, otherwise: Value, detection: Value) -> Value:
            """No rule applies to a row that holds no object."""
            return select(detector.is_true(detection), value, otherwise)

        return self._build.new(if_detected, values, otherwise, [self._slot_of[0]])

    def _constant(self, value: float) -> int:
        (slot,) = self._build.spare(1)
        self._build.fill(slot, number(value), "")
        return slot


def _softened(step: Step, never: int) -> Step:
    if step.op not in _SOFT:
        return step
    args = step.args
    if len(args) > 2:  # Padding repeats an operand, which a sum would count twice.
        rows = (list(dict.fromkeys(row)) for row in zip(*args, strict=True))
        args = tuple(zip(*(row + [never] * (len(args) - len(row)) for row in rows), strict=True))
    return Step(_SOFT[step.op], step.out, args)


def _softplus(logit: Value) -> Value:
    """Within the limit, or far below it, so that exp cannot overflow."""
    return apply("log1p", apply("exp", logit))
