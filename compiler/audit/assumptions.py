"""What `assume` statements mean to `verify`: its claims are about the rows that obey them."""

import random
from collections.abc import Iterator, Sequence

from ...runtime.stored.format_rules import format_label
from ...runtime.stored.manifest import Settings
from ...runtime.stored.rules import first_parts
from ...runtime.text import counted
from ..frontend.ir import RuleSet
from .boolean_circuit import Logic
from .proofs import Claims
from .source_rules import cite, with_heads

_LABELLINGS = 64
# The labels that are set at random in each. The solver picks the others.
_DRAWN = 12


def unusable_assumptions(rules: RuleSet, own: RuleSet, fixed: Sequence[int]) -> Iterator[str]:
    """Those under which a proof would say too little, or nothing. `own` are the rules that the shield carries."""
    if not (rules.assumed or own.assumed):
        return
    for parts in rules.assumptions().written:
        if free := sorted({label for part in parts for label in part.labels}.difference(fixed)):
            yield f"{format_label(free[0], rules.labels)} is not fixed, but is assumed in {cite(rules, parts[0])}"
    logic = Logic(rules.labels.count)
    logic.require(logic.all_hold(with_heads(rules.assumptions()), logic.labels))
    if not logic.example():
        yield "no row obeys the assumptions"
    # That fixed labels stay is only tested, and the tests could miss the few rows that break such an assumption.
    for parts in own.assumptions().written:
        if logic.example(-logic.all_hold(parts, logic.labels)):
            yield f"it assumes what the rule file does not: {cite(own, parts[0])}"


def assumed_labellings(rules: RuleSet) -> tuple[list[int], list[list[bool]]]:
    """The columns that the assumptions bear on, and a seeded sample of their values that obey them."""
    logic, assumed = Logic(rules.labels.count), rules.assumptions().with_softmax()
    logic.require(logic.all_hold(assumed.statements, logic.labels))
    columns, draw, labellings = sorted(assumed.mentioned), random.Random(0), []
    for _ in range(_LABELLINGS):
        chosen: list[int] = []
        for column in draw.sample(columns, min(len(columns), _DRAWN)):
            signal = logic.labels[column] * draw.choice((-1, 1))
            chosen.append(signal if logic.example(*chosen, signal) else -signal)
        if example := logic.example(*chosen):
            labellings.append([example(logic.labels[column]) for column in columns])
    return columns, labellings


def narrowed(claims: Claims, rules: RuleSet, settings: Settings) -> Claims:
    """The claims, limited to the rows that they are about."""
    conditions, limits = [], claims.limits
    if settings.has_detection_column:
        conditions.append(f"the detection score in column 0 is above {settings.threshold(0)}")
    if assumed := first_parts(rules.assumed):
        conditions.append(f"the fixed labels obey the {counted(len(assumed), 'assumption')}")
        untested = "Not tested: that a row which breaks an assumption is refused, or comes back NaN:"
        limits = ["\n".join([untested, *(cite(rules, first) for first in assumed)]), *limits]
    proviso = f", provided that {' and '.join(conditions)}." if conditions else "."
    return claims._replace(proved=[claim.removesuffix(".") + proviso for claim in claims.proved], limits=limits)
