"""Formulas for probabilities and logits: reading labels, thresholds, ties and margins. All repairs share them."""

import math
from collections.abc import Callable, Iterable

from ...runtime.stored.manifest import Settings
from ...runtime.stored.plan import LOGIT_LIMIT
from .floats import DType, cut_of, epsilon, rounded, rounded_down, widened
from .formulas import Value, apply, constant, named, number, pick, select

# How far a label that was weighed stays from its threshold. It survives bfloat16, and rounding to two decimals.
MARGIN, LOGIT_MARGIN = 0.01, 0.04
# The probability of the lowest logit.
_LEAST_PROBABILITY = 1 / (1 + math.exp(LOGIT_LIMIT))
_NEARLY_ZERO = named("nearly_zero", _LEAST_PROBABILITY)
# The log of how far the highest is from 1, as float64 has it.
_LEAST_LOG = math.log1p(-(1 - _LEAST_PROBABILITY))


class Scale:
    """Formulas over the scores of some columns, an element for each. A *centred* score's threshold is `middle`."""

    def __init__(self, settings: Settings, columns: Iterable[int]) -> None:
        self.is_logits = settings.scores == "logits"
        self.is_shifted = bool(settings.thresholds)
        self.middle = 0.0 if self.is_logits else 0.5
        # A literal and its negation add up to this.
        self.total = 2 * self.middle
        # A fact is a bound by this.
        self.certain = LOGIT_LIMIT if self.is_logits else 1.0
        self.thresholds = [settings.threshold(column) for column in columns]

    def is_true(self, score: Value) -> Value:
        return score > self._each(
            "cut", lambda each, dtype: rounded_down(cut_of(each, self.is_logits, dtype).at, dtype)
        )

    def side(self, score: Value) -> Value:
        """1 for a true score and -1 for a false one."""
        if self.is_shifted:
            return select(self.is_true(score), number(1), number(-1))
        return apply("side", score if self.is_logits else score - 0.5)

    def truth(self, score: Value) -> Value:
        return apply("sigmoid", score) if self.is_logits else score

    def falsity(self, score: Value) -> Value:
        return apply("sigmoid", -score) if self.is_logits else 1 - score

    def off_threshold(self, score: Value) -> Value:
        """A score on the threshold is false. It, and any too close for every reader to agree on, moves to its side."""
        if not self.is_shifted:
            return self.off_middle(score)
        if self.is_logits or len(set(self.thresholds)) != 1:
            return self.clamped_to_side(score, self.is_true(score))
        # The next float above a probability is true already.
        return score.at_most(apply("above", score, self._cut(), self._most_false())).straight_through(score)

    def off_middle(self, score: Value) -> Value:
        """A score on the threshold is false. It, and any too close for every reader to agree on, moves to its side.

        From here on no score and no negation is on the threshold, and minima and maxima keep it so.
        """
        if self.is_logits:
            return (abs(score).at_least(self.least_logit()) * apply("side", score)).straight_through(score)
        # The nearest p for which 1 - p is above 0.5.
        most_false = constant("most_false", lambda dtype: 0.5 - self._epsilon(dtype) / 2)
        return score.at_most(apply("above", score, 0.5, most_false)).straight_through(score)

    def least_logit(self, floor: float = 0.0) -> Value:
        """A centred logit of this size stays on its side after a sigmoid."""
        return constant("least_logit", lambda dtype: max(4 * self._epsilon(dtype), floor))

    def clamped_to_side(self, score: Value, is_true: Value) -> Value:
        """The score, strictly on the side of its threshold that was decided."""
        least_true = self._each("least_true", lambda each, dtype: cut_of(each, self.is_logits, dtype).least_true)
        return pick(is_true, score.at_least(least_true), score.at_most(self._most_false())).straight_through(score)

    def with_margin(self, value: Value, decision: Value) -> Value:
        """A centred score ends on the side that was decided, far enough from the threshold to survive rounding."""
        side = apply("side", decision).called("side")
        least = named("margin", LOGIT_MARGIN) if self.is_logits else side * 0.5 + named("margin", MARGIN)
        return (side * (side * value).at_least(least)).straight_through(value)

    def centred(self, score: Value) -> Value:
        """Maps each label's threshold to the middle, and keeps every score on its side."""
        if not self.is_shifted:
            return score
        if self.is_logits:
            return score - self._cut()
        above = ((score - self._cut()) / self._span(1) + 0.5).called("above")
        least_above = constant("least_above", lambda dtype: 0.5 + self._epsilon(dtype) / 2)
        # The limits hold even where a runtime divides by multiplying with the reciprocal.
        below = (score / self._span(0)).called("below")
        return pick(
            score > self._cut(),
            above.at_least(least_above).straight_through(above),
            below.at_most(0.5).straight_through(below),
        )

    def uncentred(self, value: Value) -> Value:
        """Maps the middle back to each label's threshold."""
        if not self.is_shifted:
            return value
        if self.is_logits:
            return value + self._cut()
        below = value.at_most(0.5).called("below")
        # Not `value - below`, whose two gradients would cancel and swamp that of a small threshold.
        return below * self._span(0) + (apply("above", value, 0.5, 0.5) - 0.5) * self._span(1)

    def restored(self, value: Value, centred: Value, given: Value) -> Value:
        """A score that no rule moved comes back as it was given. Others are mapped back, and kept on their side."""
        moved = self.uncentred(value).called("moved")
        score = pick(apply("eq", value, centred), given, moved).straight_through(moved).called("score")
        return self.clamped_to_side(score, value > self.middle)

    def logit(self, score: Value) -> Value:
        """Measured from the threshold; infinite for a certain score. A probability's gradient stops at the limit."""
        if self.is_logits:
            return self.centred(score)
        nearly_one = constant("nearly_one", lambda dtype: rounded_down(1 - _LEAST_PROBABILITY, widened(dtype)))
        smooth = self._log_odds(score.at_least(_NEARLY_ZERO).at_most(nearly_one).called("limited"))
        return (
            self._log_odds(score.at_least(0).at_most(1).called("probability")).called("exact").straight_through(smooth)
        )

    def limited(self, score: Value) -> Value:
        """Within the limit on logits, and without regard to thresholds."""
        if self.is_logits:
            return score.at_least(-LOGIT_LIMIT).at_most(LOGIT_LIMIT)
        # Not a minimum: in float32 the upper limit rounds to 1, and a score of 1 would tie with it.
        return select(
            score - 1 > named("least_gap", -_LEAST_PROBABILITY),
            named("nearly_one", 1 - _LEAST_PROBABILITY),
            score.at_least(_NEARLY_ZERO),
        )

    def log_truth(self, limited: Value) -> Value:
        return self.log_falsity(-limited) if self.is_logits else apply("log", limited)

    def log_falsity(self, limited: Value) -> Value:
        if self.is_logits:
            return -apply("log1p", apply("exp", limited))
        return apply("log1p", -limited).at_least(named("least_log", _LEAST_LOG))

    def score(self, logit: Value) -> Value:
        """From a logit that is measured from the threshold, within the limit, and at least `least_logit` in size."""
        score = self.uncentred(logit if self.is_logits else apply("sigmoid", logit).called("centred"))
        return self.clamped_to_side(score.called("score"), logit > 0) if self.is_shifted else score

    def _log_odds(self, score: Value) -> Value:
        if not self.is_shifted:
            return apply("log", score / (1 - score))
        # The odds of the centred score, without the rounding of centring it.
        excess = (score - self._cut()).called("excess")
        is_above = (excess > 0).called("is_above")
        numerator = select(is_above, (excess * 2 + self._span(1)) / 2, score).called("numerator")
        return apply("log", numerator / select(is_above, 1 - score, self._cut() - excess))

    def _epsilon(self, dtype: DType) -> float:
        return epsilon(widened(dtype) if self.is_shifted else dtype)

    def _cut(self) -> Value:
        return self._each(
            "cut", lambda each, dtype: rounded_down(cut_of(each, self.is_logits, dtype).at, widened(dtype))
        )

    def _most_false(self) -> Value:
        return self._each("most_false", lambda each, dtype: cut_of(each, self.is_logits, dtype).most_false)

    def _span(self, end: int) -> Value:
        """Twice the distance from the threshold to 0, or to 1."""
        name = ("span_below", "span_above")[end]
        return self._each(name, lambda each, dtype: 2 * rounded(abs(end - rounded(each, dtype)), widened(dtype)))

    def _each(self, name: str, number: Callable[[float, DType], float]) -> Value:
        def numbers(dtype: DType) -> Iterable[float]:
            return map({each: number(each, dtype) for each in set(self.thresholds)}.__getitem__, self.thresholds)

        return constant(name, numbers)
