"""PiShield's centralities: networkx's measures on the bipartite graph of labels and clauses.

Labels that tie in theory differ in their last digits, and PiShield orders them by those. So the graph is built in its
order, and no value is rounded, except the eigenvector's, whose last digits differ from run to run.
"""

from collections.abc import Callable, Hashable
from typing import Any

import networkx as nx
import numpy as np

from shieldc.runtime.errors import ShieldError

Values = dict[Any, float]


def _eigenvector(graph: "nx.Graph[Hashable]") -> Values:
    """Computed for each connected component, since a disconnected graph has no unique answer."""
    values: Values = {}
    for nodes in nx.connected_components(graph):
        is_tiny = len(nodes) < 3  # Too small for the solver, and its nodes are alike.
        part = graph.subgraph(nodes)
        values |= dict.fromkeys(nodes, len(nodes) ** -0.5) if is_tiny else nx.eigenvector_centrality_numpy(part)
    return {node: round(float(values[node]), 9) for node in graph}


MEASURES: dict[str, Callable[[Any], Values]] = {
    "degree": nx.degree_centrality,
    "eigenvector": _eigenvector,
    "katz": nx.katz_centrality_numpy,
    "closeness": nx.closeness_centrality,
    "betweenness": nx.betweenness_centrality,
}


def centrality_of(graph: "nx.Graph[Hashable]", name: str) -> Values:
    measure = MEASURES.get(name.removeprefix("rev-")) if isinstance(name, str) else None
    if measure is None:
        raise ShieldError(f"expected a centrality among {', '.join(MEASURES)}, with or without rev-; found {name!r}")
    try:
        values = measure(graph)
    except np.linalg.LinAlgError:
        raise ShieldError("katz centrality is undefined for these rules: their graph has the eigenvalue 10") from None
    if name in MEASURES:
        return values
    least, most = min(values.values(), default=0), max(values.values(), default=0)
    return {node: most - (value - least) for node, value in values.items()}
