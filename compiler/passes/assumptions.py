"""Sets the `assume` statements apart from the rules, once it is known which labels are fixed.

--fixed 0,1
assume not 0 or not 1       ->      assumed:  not 0 or not 1
2 :- 0                              rules:    2 :- 0
"""

from collections.abc import Collection
from dataclasses import replace

from ...runtime.stored.rules import links_steps
from ..frontend.formulas import ASSUMED
from ..frontend.ir import RuleSet
from ..support.diagnostics import Warn


def split_assumptions(rules: RuleSet, fixed: Collection[int], warn: Warn) -> RuleSet:
    """Moves the `assume` statements to `assumed`. The `fixed` labels are numbered as in the rule file."""
    assumed, given = set(), set(fixed)
    for origin, statement in enumerate(rules.statements):
        if statement.tag != ASSUMED:
            continue
        if links_steps([statement]):
            raise rules.error("`assume` speaks of one step, so it cannot use `previous` or `next`", [origin], "")
        if not (free := sorted(statement.labels - given)):
            assumed.add(origin)
            continue
        message = f"`assume` speaks only of fixed labels, and {rules.label_as_written(free[0])} is not fixed"
        advice = "fix it with `option fixed ...`, or drop `assume` to enforce the rule"
        if statement.formula or statement.continues:
            raise rules.error(f"{message}; {advice}", [origin], "")
        # A stored shield's text may use `assume` as the tag of an enforced rule, and must still be read.
        warn(rules.at(origin, f"{message}; {advice}"))
    if not assumed:
        return rules
    return replace(
        rules,
        statements=tuple(each for origin, each in enumerate(rules.statements) if origin not in assumed),
        assumed=tuple(rules.statements[origin] for origin in sorted(assumed)),
    )
