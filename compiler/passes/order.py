"""Orders the labels. Earlier ones are decided first, and later ones yield to them.

    animal :- cat           given           animal, cat     (cat is lowered)
                      ->    as-written      cat, animal     (animal is raised)

Every order is the same on every run and machine: ties go by index, and centralities are rounded.
"""

import heapq
import random
from collections.abc import Sequence

from ...runtime.rules import label_of
from ..ir import Clause, RuleSet
from ..limits import Budget
from .resolve import ClausePool

CENTRALITIES = ("degree", "eigenvector", "katz", "closeness", "betweenness")
ORDERS = ("given", "as-written", "compact", "random", *CENTRALITIES)

# Past this many pairs of clauses, `compact` takes their number for the growth instead of trying each.
_MOST_PAIRS_TRIED = 2_000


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
        start = _compact(clauses, set(labels) - set(first), budget)
    else:
        from . import graph_orders  # networkx and scipy take longer to import than most files to compile.

        start = graph_orders.as_written(rules) if name == "as-written" else graph_orders.central_last(clauses, name)
    order = list(dict.fromkeys([*start, *labels]))
    if isinstance(choice, str) and choice != name:
        order.reverse()
    return tuple(dict.fromkeys([*first, *order]))


def _compact(clauses: Sequence[Clause], labels: set[int], budget: Budget) -> list[int]:
    """Eliminate the label that adds fewest clauses, then the one with fewest strata waiting on it.

    This is min-fill counted in clauses rather than in edges of a graph, which would charge for the many
    resolvents that are tautologies or subsumed.
    """
    pool = ClausePool(clauses, budget)
    waiting = dict.fromkeys(labels, 0)

    def cost(label: int) -> tuple[int, int, int]:
        raising, lowering = pool.occurrences(label)
        pairs = raising * lowering
        return pool.growth(label) if 0 < pairs <= _MOST_PAIRS_TRIED else pairs, waiting[label], -label

    current = {label: cost(label) for label in sorted(labels)}
    queue = sorted(current.values())
    eliminated = []
    while queue:
        entry = heapq.heappop(queue)
        label = -entry[-1]
        if current.get(label) != entry:
            continue
        del current[label]
        eliminated.append(label)
        read = {label_of(literal) for rule in pool.eliminate(label).rules for literal in rule.body}
        for neighbour in sorted(read & current.keys()):
            waiting[neighbour] = max(waiting[neighbour], waiting[label] + 1)
            current[neighbour] = cost(neighbour)
            heapq.heappush(queue, current[neighbour])
    return eliminated[::-1]
