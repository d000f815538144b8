"""Groups a circuit's nodes into batches: independent nodes of one op, which run as one wide step.

    b = min(b, a)
    c = min(c, a)           ->      [b, c, d] = min([b, c, d], [a, a, a], [b, c, e])
    d = min(d, a, e)

An op costs microseconds however small it is, so narrow nodes are padded with a repeated operand to join
wider ones, as long as the padding costs less than a step of their own.
"""

from collections import defaultdict, deque
from collections.abc import Iterable
from itertools import chain

from .nodes import Circuit

Batch = list[int]

# The fixed cost of a step, in slots read.
STEP_COST = 24
# How many earlier steps a partial result may try to join.
_MOST_HOSTS = 8


def batch_nodes(circuit: Circuit) -> list[list[Batch]]:
    """For each stratum, its batches in the order in which they run. Nodes that no head needs are left out."""
    negations = [number for number, node in enumerate(circuit.nodes) if node.op == "not"]
    negations = negations and sorted(set(negations).intersection(circuit.live_nodes()))
    negation_of = {circuit.nodes[number].args[0]: number for number in negations}
    placed = {number for number, node in enumerate(circuit.nodes) if node.is_leaf or node.op == "not"}
    strata = []
    for corrected in circuit.strata:
        batches = _batch_stratum(circuit, corrected.values(), placed)
        if negated := [negation_of[node] for batch in batches for node in batch if node in negation_of]:
            batches.append(negated)
        strata.append(batches)
    if core := sorted(negation_of[node] for node in negation_of if circuit.nodes[node].is_leaf):
        strata[0].insert(0, core)
    return _hoisted(circuit, strata)


def _hoisted(circuit: Circuit, strata: list[list[Batch]]) -> list[list[Batch]]:
    """A partial result that is ready long before it is needed joins an earlier step, if that saves its own."""
    roots = {root for corrected in circuit.strata for root in corrected.values()}
    position: dict[int, int] = {}
    hosts: defaultdict[str, deque[Batch]] = defaultdict(lambda: deque(maxlen=_MOST_HOSTS))
    for number, batch in enumerate(chain.from_iterable(strata)):
        op = circuit.nodes[batch[0]].op
        if op not in ("min", "max") or batch[0] in roots:
            position.update(dict.fromkeys(batch, number))
            continue
        ready = max(position.get(arg, -1) for node in batch for arg in circuit.nodes[node].args)
        later = (each for each in hosts[op] if position[each[0]] > ready)
        if host := next((each for each in later if len(split_by_width(circuit, each + batch)) == 1), None):
            position.update(dict.fromkeys(batch, position[host[0]]))
            host += batch
            batch.clear()
        else:
            position.update(dict.fromkeys(batch, number))
            hosts[op].append(batch)
    return [list(filter(None, batches)) for batches in strata]


def _batch_stratum(circuit: Circuit, roots: Iterable[int], placed: set[int]) -> list[Batch]:
    needed = list(roots)
    is_root = set(needed)
    placed.update(needed)
    for number in needed:
        if not placed.issuperset(args := circuit.nodes[number].args):
            needed += [arg for arg in args if arg not in placed]
            placed.update(args)

    # Each node runs as late as it can, minima at even distances from the end and maxima at odd ones.
    # That lines up the like steps of different heads.
    distance = dict.fromkeys(needed, 0)
    levels: defaultdict[tuple[int, bool, bool], Batch] = defaultdict(list)
    for number in sorted(needed, reverse=True):
        node = circuit.nodes[number]
        level = distance[number] + (distance[number] + (node.op == "max")) % 2
        # Roots overwrite their labels' slots, so they cannot share a step with partial results.
        levels[level, number not in is_root, node.op == "exclude"].append(number)
        for arg in node.args[:1] if node.op == "exclude" else node.args:
            if arg in distance:
                distance[arg] = max(distance[arg], level + 1)
    return [
        batch
        for (*_, is_clique), nodes in sorted(levels.items(), reverse=True)
        for batch in ([sorted(nodes)] if is_clique else split_by_width(circuit, nodes))
    ]


def split_by_width(circuit: Circuit, nodes: Batch) -> list[Batch]:
    """The cheapest cut of the nodes, sorted by width, into batches."""
    by_width: defaultdict[int, Batch] = defaultdict(list)
    for node in nodes:
        by_width[len(circuit.nodes[node].args)].append(node)
    widths = sorted(by_width)
    # best[i] is the cost of the first i widths, and where their last batch starts.
    best = [(0, 0)]
    for stop, width in enumerate(widths, 1):
        options = []
        size = 0
        for start in reversed(range(stop)):
            size += len(by_width[widths[start]])
            options.append((best[start][0] + STEP_COST + size * width, start))
        best.append(min(options))
    batches = []
    stop = len(widths)
    while stop:
        start = best[stop][1]
        batches.append(sorted(node for width in widths[start:stop] for node in by_width[width]))
        stop = start
    return batches
