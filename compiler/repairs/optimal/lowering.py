"""Optimal repair: scores to weights, the program of max_marginals.py, and its margins to scores."""

from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import LOGIT_LIMIT
from ...circuit.definition import Definition, Training, finish, start
from ...circuit.formulas import Value, apply, select
from .likelihood import likelihood_of
from .weights import SCALE, bound_weights, fill_constants, fixed_flags, weigh_scores

# Smaller float64 logits could come out of the sigmoid as 0.5.
_LEAST_OUTPUT = 2.0**-44


def lower_optimal(manifest: Manifest) -> Definition:
    build = start(manifest)
    build.widens = True
    program, scale, ruled = build.program, build.scale, build.ruled
    columns, fixed = program.columns[: program.ruled], manifest.settings.fixed

    def score_of(margin: Value) -> Value:
        """The margin's sign decides the label. No result is on the threshold, and a larger margin never scores less."""
        logit = (margin / SCALE).at_least(-LOGIT_LIMIT).at_most(LOGIT_LIMIT).called("logit")
        size = abs(logit).at_least(scale.least_logit(_LEAST_OUTPUT))
        return scale.score((size * apply("side", margin)).called("output").straight_through(logit).called("logit"))

    weigh_scores(build, scale, ruled, ruled)
    bound_weights(build, ruled, columns, fixed)
    fill_constants(build, program, len(program.columns))
    build.run(program.strata, total=0.0)
    build.map(score_of, ruled, ruled)
    if is_fixed := fixed_flags(columns, fixed):
        note = "A fixed label only moves off the threshold."
        build.map(
            lambda value, given: select(is_fixed > 0, scale.off_threshold(given), value),
            ruled,
            ruled,
            build.given,
            note=note,
        )
    refusals = {
        "goal": "optimal repair takes no goal and has no strata; train with nll, or with loss(scores, 'semantic')"
    }
    return finish(manifest, build, Training(None, likelihood_of(manifest, [program]), refusals))
