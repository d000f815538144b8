"""Softmax heads: finds the top class, weighs the classes, and puts the chosen one on top."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, islice, pairwise

from ...runtime.stored.manifest import Manifest
from ...runtime.stored.plan import LOGIT_LIMIT, Op
from .floats import DType, epsilon, largest_finite, widened
from .formulas import Value, apply, constant, named, number, pick, select
from .routines import Builder
from .scale import LOGIT_MARGIN

# A probability that is 0 for all purposes, yet safe to divide by.
_NEXT_TO_NOTHING = 2.0**-100
# By this share of the top score, a class that overtakes it leads: at least four steps of bfloat16.
_LEAD = 4 * epsilon("bfloat16")


class Heads:
    """Adds steps for the heads whose classes are in `slots`, head by head: those loaded there, or else `classes`."""

    def __init__(self, build: Builder, manifest: Manifest, slots: range, classes: Sequence[int] = ()) -> None:
        self.slots, self._build, self._is_logits = slots, build, manifest.settings.scores == "logits"
        columns = set(classes or build.program.columns[slots.start : slots.stop])
        self._sizes = [len(head.classes) for head in manifest.labels.softmax if head.classes[0] in columns]

    def reduced(self, op: Op, values: Sequence[int]) -> list[int]:
        """Of a value for each class, the slot of each head's `op`."""
        spans = pairwise(accumulate(self._sizes, initial=0))
        return self._build.reduce(op, [values[start:stop] for start, stop in spans])

    def shared(self, op: Op, values: Sequence[int]) -> list[int]:
        """The same, for each class."""
        return self.for_classes(self.reduced(op, values))

    def for_classes(self, slots: list[int]) -> list[int]:
        return (
            slots
            if len(slots) == 1
            else [slot for slot, size in zip(slots, self._sizes, strict=True) for _ in range(size)]
        )

    @cached_property
    def top(self) -> list[int]:
        return self.shared("max", self.slots)

    @cached_property
    def is_top(self) -> range:
        """1 for the first of each head's largest scores, and 0 for the others."""
        countdown = constant("countdown", lambda _: (place for size in self._sizes for place in range(size, 0, -1)))

        def rank_of(score: Value, top: Value) -> Value:
            """Of a head's largest scores, the first ranks highest."""
            return pick(apply("eq", score, top), countdown, number(0)).detach()

        def is_top(rank: Value) -> Value:
            """The class that the head's scores pick."""
            return pick(apply("eq", rank - countdown, 0), number(1), number(0))

        ranks = self._build.new(rank_of, self.slots, self.top)
        return self._build.map(is_top, ranks, self.shared("max", ranks))

    def rule_out(self, allowed: Sequence[int]) -> None:
        """Takes all probability from the classes whose slot is false. It must come before `top` is first read."""
        build, slots = self._build, self.slots

        def is_out(allowed: Value) -> Value:
            """1 for a class that is ruled out."""
            return select(allowed > build.scale.middle, number(0), number(1)).detach()

        def if_allowed(score: Value, is_out: Value) -> Value:
            return select(is_out > 0, number(-math.inf), score).detach()

        def masked_logit(score: Value, is_out: Value, top: Value, any_out: Value) -> Value:
            """A class that is ruled out goes far below the best other. If those were all impossible, they tie."""
            is_empty = apply("eq", top, -math.inf).called("is_empty")
            room = constant("room", lambda dtype: largest_finite(dtype) / 2)
            level = select(is_empty, number(0), top.at_most(room)).called("level")
            below = level - (abs(level) * named("lead_share", _LEAD)).at_least(LOGIT_LIMIT)
            kept = select(any_out > 0, select(is_empty, number(0), score), score)
            return select(is_out > 0, score.at_most(below), kept)

        def masked(score: Value, is_out: Value, top: Value, any_out: Value) -> Value:
            """A class that is ruled out gets 0. The others tie if they were all 0, and never by rounding."""
            below_top = (
                score.at_most(top / constant("least_ratio", self._least_ratio)).at_least(0).straight_through(score)
            )
            kept = select(top > 0, select(top > score, below_top, score), number(1))
            return select(is_out > 0, number(0), select(any_out > 0, kept, score))

        out = build.new(is_out, allowed)
        top, any_out = self.shared("max", build.new(if_allowed, slots, out)), self.shared("max", out)
        build.map(masked_logit if self._is_logits else masked, slots, slots, out, top, any_out)
        if not self._is_logits:
            self._normalise(any_out)

    def weigh(self, out: range, scale: Value) -> None:
        def weight_of(score: Value, top: Value, is_top: Value) -> Value:
            """A class weighs the log of its share of the top one. None weighs 0, and only that one weighs more."""
            gap = top - score if self._is_logits else apply("log", abs(top) / abs(score))
            least = constant("least_size", lambda dtype: 4 * epsilon(widened(dtype)))
            size = select(apply("eq", score, top), number(0), gap).at_least(least).called("size")
            return (size * apply("side", is_top) * scale).detach()

        if out:
            self._build.map(weight_of, out, self.slots, self.top, self.is_top)

    def promote(self, margins: range) -> None:
        """Puts the class with a positive margin on top. A head that has it there already is left as it is."""
        if not self.slots:
            return
        build, slots = self._build, self.slots

        def rises(margin: Value, is_top: Value) -> Value:
            """Positive for a class that was chosen and is not on top."""
            return apply("side", margin) - is_top

        def raised_logit(score: Value, top: Value, rise: Value, head_rise: Value) -> Value:
            """The chosen class goes above the top one. An infinite top comes down to make room."""
            room = constant("room", lambda dtype: largest_finite(dtype) / 2)
            level = (
                top.at_most(room).at_least(constant("lowest", lambda dtype: -largest_finite(dtype) / 2)).called("level")
            )
            above = level + (abs(level) * named("lead_share", _LEAD)).at_least(
                constant("lead", lambda dtype: LOGIT_MARGIN + epsilon(dtype))
            )
            return select(rise > 0, above, select(head_rise > 0, score.at_most(level), score)).straight_through(score)

        def raised(score: Value, top: Value, rise: Value) -> Value:
            """The chosen class goes far enough above the top one to stay there when it is rounded."""
            growth = constant("growth", lambda dtype: max(self._least_ratio(dtype), 1 + _LEAD))
            return select(
                rise > 0, top.at_least(named("least_divisor", _NEXT_TO_NOTHING)) * growth, score
            ).straight_through(score)

        rise = build.new(rises, margins, self.is_top)
        head_rise = self.shared("max", rise)
        if self._is_logits:
            build.map(raised_logit, slots, slots, self.top, rise, head_rise)
        else:
            build.map(raised, slots, slots, self.top, rise)
            self._normalise(head_rise)

    def _normalise(self, changes: Sequence[int]) -> None:
        def normalised(score: Value, head_sum: Value, change: Value) -> Value:
            """A head that changed is divided by its sum."""
            return score / select(change > 0, head_sum, number(1))

        self._build.map(normalised, self.slots, self.slots, self._sums(self.slots), changes)

    def _sums(self, values: range) -> list[int]:
        """For each class, its head's sum. Two terms at a time: how a longer sum rounds can depend on the batch."""
        heads = [list(values[start:stop]) for start, stop in pairwise(accumulate(self._sizes, initial=0))]
        while max(map(len, heads)) > 1:
            halves = [(len(terms) + 1) // 2 for terms in heads]
            pairs = [terms[first::half] for terms, half in zip(heads, halves, strict=True) for first in range(half)]
            sums = iter(self._build.reduce("add", pairs))
            heads = [list(islice(sums, half)) for half in halves]
        return self.for_classes([total for (total,) in heads])

    def _least_ratio(self, dtype: DType) -> float:
        """Of two probabilities that stay apart when the head is divided by its sum, and rounded."""
        # A share of a large head can be among the smallest float16 values, which lie further apart.
        return 1 + 2 * epsilon(dtype) + 2 * epsilon(widened(dtype)) + max(self._sizes) * 2.0**-23 * (dtype == "float16")

    def probabilities(self, out: range, source: Sequence[int]) -> range:
        """The softmax of logits."""

        def share_of_top(logit: Value, top: Value) -> Value:
            """Measured from the head's largest logit, which may be infinite."""
            lowest = constant("lowest", lambda dtype: -largest_finite(widened(dtype)))
            highest = constant("highest", lambda dtype: largest_finite(widened(dtype)))
            gap = logit.at_least(lowest).at_most(highest) - top.at_least(lowest).at_most(highest)
            return apply("exp", gap.straight_through(logit))

        self._build.map(share_of_top, out, source, self.shared("max", source))
        return self._build.map(lambda share, head_sum: share / head_sum, out, out, self._sums(out))
