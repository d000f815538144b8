"""The orders that are read off a graph: `as-written` and the centralities."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import networkx as nx

from ...runtime.stored.rules import label_of
from ..ir import Clause, RuleSet

_DECIMALS = 9
_KATZ_ALPHA = 0.1
_TOLERANCE = 1e-14
_MOST_ITERATIONS = 10_000


def as_written(rules: RuleSet) -> list[int]:
    """Each body before its head, lowest index first. The labels of a cycle stay together, by index."""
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


def central_last(clauses: Sequence[Clause], measure: str) -> list[int]:
    """The labels of the clauses, by ascending centrality in the bipartite graph of labels and clauses."""
    graph: nx.Graph[int] = nx.Graph()
    for number, clause in enumerate(clauses, 1):
        graph.add_edges_from((label_of(literal), -number) for literal in clause.literals)
    scores: dict[int, float] = {}
    for nodes in nx.connected_components(graph):
        scores.update(_centrality(nx.Graph(graph.edges(sorted(nodes))), measure))
    return sorted((node for node in graph if node >= 0), key=lambda label: (round(scores[label], _DECIMALS), label))


def _centrality(graph: nx.Graph[int], measure: str) -> dict[int, float]:
    if measure == "degree":
        return nx.degree_centrality(graph)
    if measure == "betweenness":
        return nx.betweenness_centrality(graph)
    if measure == "closeness":
        return {node: cast(float, nx.closeness_centrality(graph, node)) for node in graph if node >= 0}
    value, vector = _principal_eigenpair(graph)
    if measure == "eigenvector":
        return nx.eigenvector_centrality(graph, _MOST_ITERATIONS, _TOLERANCE, nstart=vector)
    # Katz's series diverges from 1 / value on.
    return nx.katz_centrality(graph, min(_KATZ_ALPHA, 0.9 / value), max_iter=_MOST_ITERATIONS, tol=_TOLERANCE * 10)


def _principal_eigenpair(graph: nx.Graph[int]) -> tuple[float, dict[int, float]]:
    """networkx's own solver starts from a random vector, and its power method alone crawls on long paths."""
    from scipy.sparse.linalg import eigsh

    adjacency = nx.to_scipy_sparse_array(graph).astype(float)
    values, vectors = eigsh(adjacency, k=1, which="LA", v0=[1.0] * len(graph), ncv=min(len(graph), 64))
    return float(values[0]), dict(zip(graph, abs(vectors[:, 0]).tolist(), strict=True))
