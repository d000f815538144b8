"""The `compact` order: tries a few elimination heuristics and keeps the one that compiles smallest.

No one heuristic wins everywhere. Counting clauses suits ROAD-R and hierarchies, where most resolvents are
tautologies or subsumed, but strays on sudoku, where min-fill on the graph of labels does well.
"""

import heapq
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import permutations

from ...runtime.stored.rules import label_of
from ..frontend.ir import Clause
from ..support.limits import Budget
from .resolve import ClausePool, OverBudget, resolve
from .stratify import stratify

# A stratum takes about as long to run as this many rules.
_RULES_PER_STRATUM = 30
# Past this many pairs of clauses, their number stands in for the clauses that they would add.
_MOST_PAIRS_TRIED = 2_000
# networkx's min-fill looks at every label in every round.
MOST_LABELS_FOR_MIN_FILL = 300


def compact_order(clauses: Sequence[Clause], first: Sequence[int], budget: Budget) -> list[int]:
    """Orders the labels of the clauses, apart from the `first`."""
    labels = sorted({label_of(literal) for clause in clauses for literal in clause.literals}.difference(first))
    heuristics: list[Callable[[Budget], list[int]]] = [lambda _: labels, partial(_fewest_new_clauses, clauses, labels)]
    if len(labels) <= MOST_LABELS_FOR_MIN_FILL:
        scopes = {frozenset(map(label_of, clause.literals)) for clause in clauses}
        heuristics.insert(0, lambda _: min_fill(map(set, scopes), labels))
    trial = budget
    results = []
    for heuristic in heuristics:
        # Halving keeps all the trials together within one budget.
        trial = replace(trial, steps=trial.steps // 2)
        try:
            order = heuristic(trial)
            heads = resolve(clauses, [*first, *order], trial)
        except OverBudget:
            continue
        cost = sum(len(head.rules) for head in heads) + _RULES_PER_STRATUM * len(stratify(heads))
        results.append((cost, order))
        # A later trial that grows far past this one is hopeless.
        trial = replace(trial, rules=min(trial.rules, len(clauses) + 2 * cost))
    return min(results, default=(0, labels))[1]


def min_fill(scopes: Iterable[set[int]], labels: list[int]) -> list[int]:
    """Returns the reverse of a min-fill elimination order, of the graph in which each scope is a clique."""
    from networkx.algorithms.approximation.treewidth import min_fill_in_heuristic

    neighbours: dict[int, set[int]] = {label: set() for label in labels}

    def connect(clique: set[int]) -> None:
        for one, other in permutations(clique, 2):
            neighbours[one].add(other)

    for scope in scopes:
        connect(neighbours.keys() & scope)
    eliminated = []
    # None once the rest is a clique, where the order makes no difference.
    while (label := min_fill_in_heuristic(neighbours)) is not None:
        clique = neighbours.pop(label)
        connect(clique)
        for neighbour in clique:
            neighbours[neighbour].remove(label)
        eliminated.append(label)
    return [*neighbours, *reversed(eliminated)]


def _fewest_new_clauses(clauses: Sequence[Clause], labels: list[int], budget: Budget) -> list[int]:
    """Greedily eliminates the label that adds fewest clauses, then the one with fewest strata waiting on it."""
    pool = ClausePool(clauses, budget)
    waiting = dict.fromkeys(labels, 0)

    def cost(label: int) -> tuple[int, int, int]:
        raising, lowering = pool.occurrences(label)
        pairs = raising * lowering
        return pool.growth(label) if 0 < pairs <= _MOST_PAIRS_TRIED else pairs, waiting[label], -label

    current = {label: cost(label) for label in labels}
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
