"""The way from scores to the logits that the program of regrets.py runs on, and back."""

from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import LOGIT_LIMIT, Step
from ...circuit.definition import Definition, Training, finish, start
from ...circuit.floats import epsilon, widened
from ...circuit.formulas import Value, apply, constant, flags, select
from ...circuit.routines import Builder, Routine
from ...circuit.scale import largest

# Logits are scaled by this, which is exact, so that no sum of them overflows.
LOGIT_SCALE = 2.0**-48
# A certain score counts as this much surer than the surest other in its row.
_JUST_BEYOND = 1 + 2.0**-10
# Flipping a fixed label costs this many certain scores: more than flipping all the others.
_FIXED_COST = 2.0**25
# Smaller float64 logits could come out of the sigmoid as 0.5.
_LEAST_OUTPUT = 2.0**-44


def lower_regrets(manifest: Manifest) -> Definition:
    build = start(manifest)
    build.widens = True
    scale, ruled, is_fixed = build.scale, build.ruled, _fixed_flags(manifest)

    def score_of(margin: Value) -> Value:
        """The margin's sign decides the label. No result is on the threshold, and a larger margin never scores less."""
        logit = (margin / LOGIT_SCALE).at_least(-LOGIT_LIMIT).at_most(LOGIT_LIMIT).called("logit")
        size = abs(logit).at_least(scale.least_logit()).at_least(_LEAST_OUTPUT)
        return scale.score((size * apply("side", margin)).called("output").like(logit).called("logit"))

    _weigh(build, is_fixed)
    _fill_constants(build)
    build.run(build.program.strata, total=0.0)
    build.map(score_of, ruled, ruled)
    if is_fixed:
        note = "A fixed label only moves off the threshold."
        build.map(
            lambda value, given: select(is_fixed > 0, scale.off_threshold(given), value),
            ruled,
            ruled,
            build.given,
            note=note,
        )
    refusals = {"goal": "optimal repair takes no goal and has no strata; train with loss(scores, 'semantic')"}
    return finish(manifest, build, Training(None, _semantic_loss(manifest), refusals), loses_nan=True)


def _weigh(build: Builder, is_fixed: Value | None) -> None:
    scale, ruled = build.scale, build.ruled

    def logit_of(score: Value) -> Value:
        """Logits, scaled so that no sum overflows. None is 0, so a valid row is the only one that costs nothing."""
        logit = scale.logit(score).called("logit")
        size = abs(logit).at_least(constant("least_size", lambda dtype: 4 * epsilon(widened(dtype))))
        return (size * scale.side(score)).like(logit) * LOGIT_SCALE

    def finite_size(logit: Value) -> Value:
        """The size of each logit, or 0 if it is infinite."""
        size = abs(logit).called("size")
        return size.at_most(((-size) + largest(2 * LOGIT_SCALE)).at_least(0)).like(0)

    def bounded(logit: Value, surest: Value) -> Value:
        """An infinite logit counts as just beyond the largest other. Flipping a fixed label costs more than all."""
        certain = (surest * _JUST_BEYOND).at_least(LOGIT_LIMIT * LOGIT_SCALE).called("certain")
        held = logit.at_least(-certain).at_most(certain)
        return held + apply("side", logit).like(0) * certain * (is_fixed * _FIXED_COST) if is_fixed else held

    build.map(logit_of, ruled, ruled)
    sizes = build.map(finite_size, build.spare(len(ruled)), ruled)
    surest = sizes if len(sizes) == 1 else build.spare(1)
    if surest != sizes:
        build.add(Step("max", surest.start, tuple((slot,) for slot in sizes)))
    build.map(bounded, ruled, ruled, surest)


def _fill_constants(build: Builder) -> None:
    zero, tie_break, impossible = build.program.constants
    first = len(build.program.columns)
    # float64's logits are finer, so its tie break must be scaled with them.
    scaled = constant("tie_break", lambda dtype: tie_break * LOGIT_SCALE if dtype == "float64" else tie_break)
    build.fill(first, constant("zero", lambda dtype: zero), "No cost.")
    build.fill(first + 1, scaled, "Added to each difference of costs, so that none is zero.")
    build.fill(first + 2, constant("never", lambda dtype: impossible), "The regret of what no valid labelling has.")


def _semantic_loss(manifest: Manifest) -> Routine:
    """With soft minima, the first stratum's least cost becomes minus the log of a sum over all valid labellings."""
    build = start(manifest)
    scale, ruled, is_fixed = build.scale, build.ruled, _fixed_flags(manifest)

    def logit_of(score: Value) -> Value:
        """Logits within the limit. A fixed label is as good as certain."""
        logit = scale.limited_logit(score).called("logit")
        given = (scale.side(score) * (32 * _FIXED_COST)).like(0)
        return select(is_fixed > 0, given, logit) if is_fixed else logit

    def improbability(logit: Value) -> Value:
        """Costs count from each label's likelier value, whose own improbability is added here."""
        return apply("log1p", apply("exp", -abs(logit)))

    build.map(logit_of, ruled, ruled)
    _fill_constants(build)
    build.run(build.program.strata[:1], total=0.0)
    return build.routine([build.program.cost, *build.map(improbability, ruled, ruled)])


def _fixed_flags(manifest: Manifest) -> Value | None:
    program, fixed = manifest.plan.correct, set(manifest.settings.fixed)
    is_fixed = [label in fixed for label in program.columns[: program.ruled]]
    return flags("is_fixed", is_fixed) if any(is_fixed) else None
