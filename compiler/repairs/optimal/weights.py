"""Turns scores into the weights that the program of max_marginals.py runs on."""

from collections.abc import Collection, Sequence

from ....runtime.stored.plan import LOGIT_LIMIT, Program
from ...circuit.floats import epsilon, largest_finite, widened
from ...circuit.formulas import Value, apply, constant, flags, named
from ...circuit.routines import Builder
from ...circuit.scale import Scale

# Logits are scaled by this, which is exact, so that no sum of them overflows.
LOGIT_SCALE = 2.0**-48
SCALE = named("logit_scale", LOGIT_SCALE)
# A certain score counts as this much surer than the surest other in its row.
_JUST_BEYOND = named("just_beyond", 1 + 2.0**-10)
# Flipping a fixed label costs this many certain scores: more than flipping all the others.
_FIXED_COST = named("fixed_cost", 2.0**25)


def weigh_scores(build: Builder, scale: Scale, out: range, scores: range) -> None:
    def logit_of(score: Value) -> Value:
        """Logits, scaled so that no sum overflows. None is 0, so a valid row is the only one that costs nothing."""
        logit = scale.logit(score).called("logit")
        size = abs(logit).at_least(constant("least_size", lambda dtype: 4 * epsilon(widened(dtype))))
        return (size * scale.side(score)).straight_through(logit) * SCALE

    build.map(logit_of, out, scores)


def bound_weights(build: Builder, weights: range, columns: Sequence[int], fixed: Collection[int]) -> None:
    is_fixed = fixed_flags(columns, fixed)

    def finite_size(logit: Value) -> Value:
        """The size of each logit, or 0 if it is infinite."""
        size = abs(logit).called("size")
        beyond = constant("beyond", lambda dtype: 2 * LOGIT_SCALE * largest_finite(widened(dtype)))
        return size.at_most((beyond - size).at_least(0)).detach()

    def bounded(logit: Value, surest: Value) -> Value:
        """An infinite logit counts as just beyond the largest other. Flipping a fixed label costs more than all."""
        certain = (surest * _JUST_BEYOND).at_least(named("scaled_limit", LOGIT_LIMIT * LOGIT_SCALE)).called("certain")
        held = logit.at_least(-certain).at_most(certain)
        return held + apply("side", logit).detach() * certain * (is_fixed * _FIXED_COST) if is_fixed else held

    build.map(bounded, weights, weights, build.reduce("max", [build.new(finite_size, weights)]))


def fill_constants(build: Builder, program: Program, first: int) -> None:
    zero, tie_break, impossible = program.constants
    # float64's logits are finer, so its tie break must be scaled with them.
    scaled = constant("tie_break", lambda dtype: tie_break * LOGIT_SCALE if dtype == "float64" else tie_break)
    build.fill(first, constant("zero", lambda dtype: zero), "No cost.")
    build.fill(first + 1, scaled, "Added to each difference of costs, so that none is zero.")
    build.fill(first + 2, constant("never", lambda dtype: impossible), "The extra cost of what no valid labelling has.")


def fixed_flags(columns: Sequence[int], fixed: Collection[int]) -> Value | None:
    is_fixed = list(map(set(fixed).__contains__, columns))
    return flags("is_fixed", is_fixed) if any(is_fixed) else None
