"""Finds the labels that a row's fixed labels force, directly and then along two-literal clauses.

With u and v fixed:

    not a :- u, v           ->      not a is forced where min(u, v) is true
    a :- b                          and so is not b
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from ....runtime.stored.rules import Statement, is_negated, label_of
from ...circuit.nodes import Circuit
from .bounds import ImplicationGraph
from .cardinality import Limit, limits_of
from .exclusions import find_exclusions


def forced_by_fixed(
    circuit: Circuit, statements: Sequence[Statement], fixed: Collection[int], width: int
) -> dict[int, int]:
    """Of simplified statements. For each literal that can be forced, a node of fixed labels that says when."""
    causes: defaultdict[int, list[int]] = defaultdict(list)
    for limit in limits_of(statements) if fixed else ():
        for literal, node in _forced_by(circuit, limit, fixed):
            causes[literal].append(node)
    if not causes:
        return {}
    graph = ImplicationGraph((members for members, _ in find_exclusions(statements, fixed).lists), width)
    return graph.sweep(circuit, "max", range(2 * width), causes.__getitem__)


def _forced_by(circuit: Circuit, limit: Limit, fixed: Collection[int]) -> Iterator[tuple[int, int]]:
    def node(literal: int) -> int:
        leaf = circuit.leaf("score", label_of(literal))
        return circuit.negation(leaf) if is_negated(literal) else leaf

    escapes = [each for each in limit.escapes if label_of(each) not in fixed]
    given = [each for each in limit.members if label_of(each) in fixed]
    # With no other way out, `most` true members make the others false. One more makes the last escape true.
    needed = limit.most + len(escapes)
    literals = escapes or [each ^ 1 for each in limit.members if label_of(each) not in fixed]
    if literals and len(escapes) <= 1 and needed <= len(given):
        condition = [node(each ^ 1) for each in limit.escapes if label_of(each) in fixed]
        cause = circuit.combine("min", condition + _at_least(circuit, needed, list(map(node, given))))
        yield from ((literal, cause) for literal in literals)


def _at_least(circuit: Circuit, count: int, nodes: list[int]) -> list[int]:
    """Nodes that are all true where that many of these are."""
    if count <= 0 or count == len(nodes):
        return nodes[: max(count, 0)]
    if count == 1:
        return [circuit.combine("max", nodes)]
    # reached[k] says that more than k of the nodes so far are true.
    reached: list[int] = []
    for node in nodes:
        more = [node, *(circuit.combine("min", (each, node)) for each in reached)]
        reached = [circuit.combine("max", (each, *reached[k : k + 1])) for k, each in enumerate(more[:count])]
    return reached[-1:]
