"""Orders the labels. Earlier ones are decided first, and later ones yield to them.

    animal :- cat           given           animal, cat     (cat is lowered)
                      ->    as-written      cat, animal     (animal is raised)

Every order is the same on every run and machine: ties go by index, and centralities are rounded.
"""

import random
from collections.abc import Sequence

from ..frontend.ir import Clause, RuleSet
from ..support.limits import Budget
from .compact_order import compact_order

CENTRALITIES = ("degree", "eigenvector", "katz", "closeness", "betweenness")
ORDERS = ("given", "as-written", "compact", "random", *CENTRALITIES)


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
    """Returns all labels in order. `choice` is a name or a list; the labels in `first` lead either way."""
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
        from .centralities import by_centrality

        start = by_centrality(clauses, name, budget.steps)
    order = list(dict.fromkeys([*start, *labels]))
    if isinstance(choice, str) and choice != name:
        order.reverse()
    return tuple(dict.fromkeys([*first, *order]))
