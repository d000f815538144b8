"""Orders the labels. Earlier ones are decided first, and later ones yield to them.

    animal :- cat           given           animal, cat     (cat is lowered)
                      ->    as-written      cat, animal     (animal is raised)

Every order is the same on every run and machine: ties go by index, and centralities are rounded.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from ..frontend.ir import Clause, RuleSet
from ..support.limits import Budget
from .compact_order import compact_order

CENTRALITIES = ("degree", "eigenvector", "katz", "closeness", "betweenness")
ORDERS = ("given", "as-written", "compact", "random", *CENTRALITIES)


@dataclass
class CostlyOrder(Exception):
    message: str
    origin: int


def is_order_name(name: str) -> bool:
    return name.removeprefix("rev-") in ORDERS


def order_labels(
    rules: RuleSet,
    clauses: Sequence[Clause],
    choice: str | tuple[int, ...],
    first: tuple[int, ...],
    seed: int,
    budget: Budget,
) -> tuple[int, ...]:
    """All labels, first to last. `choice` is a name or a list; the labels in `first` lead either way."""
    labels = range(rules.labels.count)
    name = choice.removeprefix("rev-") if isinstance(choice, str) else ""
    start: Sequence[int]
    if not isinstance(choice, str):
        start = choice
    elif name == "given":
        start = rules.ordering
    elif name == "random":
        start = list(labels)
        random.Random(seed).shuffle(start)
    elif name == "compact":
        start = compact_order(clauses, first, budget)
    elif name == "as-written":
        from .written_order import as_written  # networkx and scipy take longer to import than most files to compile.

        start = as_written(rules)
    else:
        start = _central_last(clauses, name, budget)
    order = list(dict.fromkeys([*start, *labels]))
    if isinstance(choice, str) and choice != name:
        order.reverse()
    return tuple(dict.fromkeys([*first, *order]))


def _central_last(clauses: Sequence[Clause], measure: str, budget: Budget) -> list[int]:
    from .centralities import TooMuchWork, central_last

    try:
        return central_last(clauses, measure, budget.steps)
    except TooMuchWork as work:
        limit = f"the limit of {budget.steps:,} steps (it grows with --max-rules)"
        cause = f"takes {work.steps:,} steps, past {limit}" if work.is_whole else f"does not converge within {limit}"
        raise CostlyOrder(f"the {measure} centrality of the rules linked to this one {cause}", work.origin) from None
