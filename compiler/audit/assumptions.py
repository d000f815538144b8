"""What `assume` statements mean to `verify`: its claims are about the rows that obey them."""

import random
from collections.abc import Iterator, Sequence

from ...runtime.stored.rules import first_parts
from ..ir import RuleSet
from ..spelling import counted, spell_label
from .logic import Logic
from .proofs import Claims
from .written import cite

_LABELLINGS = 64
# The labels that are set at random in each. The solver picks the others.
_DRAWN = 12


def unusable_assumptions(rules: RuleSet, fixed: Sequence[int]) -> Iterator[str]:
    """Those under which a proof would say too little, or nothing."""
    for parts in rules.assumptions().written:
        if free := sorted({label for part in parts for label in part.labels}.difference(fixed)):
            yield f"{spell_label(free[0], rules.labels)} is not fixed, but is assumed in {cite(rules, parts[0])}"
    if rules.assumed and not _assuming(rules)[0].example():
        yield "no row obeys the assumptions"


def assumed_labellings(rules: RuleSet) -> tuple[list[int], list[list[bool]]]:
    """The columns that the assumptions bear on, and a seeded sample of their values that obey them."""
    (logic, columns), draw = _assuming(rules), random.Random(0)
    labellings = []
    for _ in range(_LABELLINGS):
        chosen: list[int] = []
        for column in draw.sample(columns, min(len(columns), _DRAWN)):
            signal = logic.labels[column] * draw.choice((-1, 1))
            chosen.append(signal if logic.example(*chosen, signal) else -signal)
        if example := logic.example(*chosen):
            labellings.append([example(logic.labels[column]) for column in columns])
    return columns, labellings


def _assuming(rules: RuleSet) -> tuple[Logic, list[int]]:
    logic, assumed = Logic(rules.labels.count), rules.assumptions().with_softmax()
    logic.require(logic.all_hold(assumed.statements, logic.labels))
    return logic, sorted(assumed.mentioned)


def narrowed(claims: Claims, rules: RuleSet) -> Claims:
    assumed = first_parts(rules.assumed)
    if not assumed:
        return claims
    proviso = f", provided that the fixed labels obey the {counted(len(assumed), 'assumption')}."
    listed = [cite(rules, first) for first in assumed]
    limit = "\n".join(["A row whose labels break an assumption has no guarantee, and none was tested:", *listed])
    return claims._replace(
        proved=[claim.removesuffix(".") + proviso for claim in claims.proved], limits=[limit, *claims.limits]
    )
