"""What templates/torch/optimal.py.j2 needs beyond the program's own steps."""

import math
from bisect import bisect_right
from itertools import accumulate, chain

from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import FIXED_COST, JUST_BEYOND, LOGIT_LIMIT, LOGIT_SCALE, OPS
from .tables import Tables


def optimal_context(manifest: Manifest, tables: Tables) -> dict[str, object]:
    program, width = manifest.plan.correct, manifest.labels.count
    slot_of = {label: slot for slot, label in enumerate(program.columns[: program.ruled])}
    fixed = [label for label in manifest.settings.fixed if label in slot_of]
    pick_of = slot_of | {label: place for place, label in enumerate(fixed, program.ruled + width)}

    # A replay keeps each step's result apart, after the loaded columns and each constant.
    steps = list(chain.from_iterable(program.strata))
    sizes = [width, *[1] * len(program.constants), *(step.size for step in steps)]
    starts = list(accumulate(sizes, initial=0))
    replay: list[int] = []
    sources: list[int] = []
    places: list[int] = []
    for step in steps:
        read = [(bisect_right(starts, slot) - 1, slot) for slot in chain.from_iterable(step.args)]
        joined = sorted({result for result, _ in read})
        offsets = dict(zip(joined, accumulate((sizes[result] for result in joined), initial=0), strict=False))
        replay += [OPS.index(step.op), step.size, len(step.args), len(places), len(sources), len(sources) + len(joined)]
        sources += joined
        places += (offsets[result] + slot - starts[result] for result, slot in read)
    cost_step = bisect_right(starts, program.cost) - 1

    return {
        "limit": LOGIT_LIMIT,
        "least_probability": 1 / (1 + math.exp(LOGIT_LIMIT)),
        "scale": LOGIT_SCALE,
        "beyond": JUST_BEYOND,
        "constants": program.constants,
        "picks": tables.vector("picks", (pick_of.get(label, program.ruled + label) for label in range(width))),
        "fixed": fixed,
        "fixed_cost": FIXED_COST,
        "fixed_columns": tables.vector("columns", fixed) if fixed else "",
        "is_fixed": tables.vector("fixed", (int(label in fixed) for label in range(width))) if fixed else "",
        "steps": len(steps),
        "cost_steps": len(program.strata[0]),
        "cost_step": cost_step,
        "cost_place": program.cost - starts[cost_step],
        "replay": tables.host_list("replay", replay),
        "sources": tables.host_list("sources", sources),
        "places": tables.vector("places", places),
    }
