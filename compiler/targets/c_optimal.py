"""What templates/c/optimal.c.j2 needs beyond the program's own steps."""

import math

from ...runtime.stored.manifest import Manifest
from ...runtime.stored.plan import FIXED_COST, JUST_BEYOND, LOGIT_LIMIT, LOGIT_SCALE
from .c.steps import DOUBLE, FLOAT, Element

# Spelt out, since Python's logarithm is the platform's and the file must be the same everywhere.
_LOG_2 = 0.6931471805599453
_FRACTION_BITS = {FLOAT: 23, DOUBLE: 52}
# Enough terms that the first one left out is below a rounding step.
_LOG_TERMS = {FLOAT: 5, DOUBLE: 10}
_EXP_TERMS = {FLOAT: 10, DOUBLE: 17}


def fixed_slots(manifest: Manifest) -> list[int]:
    program, fixed = manifest.plan.correct, set(manifest.settings.fixed)
    return [slot for slot, label in enumerate(program.columns[: program.ruled]) if label in fixed]


def optimal_context(manifest: Manifest, element: Element) -> dict[str, object]:
    return {
        "limit": LOGIT_LIMIT,
        "scale": LOGIT_SCALE,
        "beyond": JUST_BEYOND,
        "tiny": 2.0 ** (-126 if element == FLOAT else -1022),
        "constants": [
            value * LOGIT_SCALE if element == DOUBLE and value < 1 else value
            for value in manifest.plan.correct.constants
        ],
        "fixed": fixed_slots(manifest),
        "fixed_cost": FIXED_COST,
        "fraction_bits": _FRACTION_BITS[element],
        "log_2": _LOG_2,
        "log_series": [2 / (2 * term + 1) for term in range(_LOG_TERMS[element])],
        "exp_series": [math.prod([_LOG_2] * term) / math.factorial(term) for term in range(_EXP_TERMS[element])],
    }
