"""The order `as-written`, in which the head that a rule was written with is what gets corrected."""

from __future__ import annotations

import networkx as nx

from ...runtime.stored.rules import label_of
from ..frontend.ir import RuleSet


def as_written(rules: RuleSet) -> list[int]:
    """Sorts topologically: bodies before heads, then by index. The labels of a cycle stay together, by index."""
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(range(rules.labels.count))
    for number, statement in enumerate(rules.statements, 1):
        if statement.condition and statement.literals and not statement.is_tautology:
            # A node for the statement keeps a conditional group linear in size.
            body = set(map(label_of, statement.condition))
            graph.add_edges_from((label, -number) for label in body)
            graph.add_edges_from((-number, label) for label in set(map(label_of, statement.literals)) - body)
    cycles = nx.condensation(graph)
    members = {cycle: sorted(node for node in cycles.nodes[cycle]["members"] if node >= 0) for cycle in cycles}
    ordered = nx.lexicographical_topological_sort(cycles, key=lambda cycle: min(members[cycle], default=-1))
    return [label for cycle in ordered for label in members[cycle]]
