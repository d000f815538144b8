"""Orders labels by their centrality in the bipartite graph of labels and clauses, a component at a time.

Work is counted in steps, each about as long as one of resolution, so that every machine refuses the same files.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, cast

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, csgraph, linalg

from ...runtime.stored.rules import label_of
from ..frontend.ir import Clause
from ..support.limits import CostlyOrder

_DECIMALS = 9
_KATZ_ALPHA = 0.1
_TOLERANCE = 1e-14
_MOST_ITERATIONS = 10_000
_LANCZOS_VECTORS = 64
# Up to this many nodes, networkx finds all shortest paths sooner than scipy's calls start.
_MOST_NETWORKX_NODES = 300
# How many nodes and edges a step covers: in networkx, and in scipy's search or its solvers.
_NETWORKX_RATE = {"closeness": 8, "betweenness": 2}
_SCIPY_RATE = {"closeness": 40, "betweenness": 12}
_SOLVER_RATE = 20


def by_centrality(clauses: Sequence[Clause], measure: str, most_steps: int) -> list[int]:
    """Returns the labels of the clauses, by ascending centrality."""
    graph: nx.Graph[int] = nx.Graph()
    for number, clause in enumerate(clauses, 1):
        graph.add_edges_from((label_of(literal), -number) for literal in clause.literals)
    components = [nx.Graph(graph.edges(sorted(nodes))) for nodes in nx.connected_components(graph)]

    def too_costly(cause: str) -> CostlyOrder:
        first_clause = clauses[-max(node for node in max(components, key=len) if node < 0) - 1]
        limit = f"the limit of {most_steps:,} steps (it grows with --max-rules)"
        message = f"the {measure} centrality of the rules linked to this one {cause} {limit}"
        return CostlyOrder(message, first_clause.origins[0])

    if measure in _NETWORKX_RATE and (steps := sum(_steps(each, measure) for each in components)) > most_steps:
        raise too_costly(f"takes {steps:,} steps, past")
    scores: dict[int, float] = {}
    try:
        for component in components:
            scores.update(_centrality(component, measure, most_steps * len(component) // len(graph)))
    except (linalg.ArpackNoConvergence, nx.PowerIterationFailedConvergence):
        raise too_costly("does not converge within") from None
    return sorted((node for node in graph if node >= 0), key=lambda label: (round(scores[label], _DECIMALS), label))


def _size(graph: nx.Graph[int]) -> int:
    return len(graph) + 2 * graph.number_of_edges()


def _steps(graph: nx.Graph[int], measure: str) -> int:
    """Counts the steps of a breadth-first search from every label, and for betweenness from every clause too."""
    sources = len(graph) if measure == "betweenness" else sum(node >= 0 for node in graph)
    return sources * _size(graph) // (_NETWORKX_RATE if len(graph) <= _MOST_NETWORKX_NODES else _SCIPY_RATE)[measure]


def _centrality(graph: nx.Graph[int], measure: str, most_steps: int) -> dict[int, float]:
    is_small = len(graph) <= _MOST_NETWORKX_NODES
    if measure == "degree":
        return nx.degree_centrality(graph)
    if measure == "betweenness":
        return nx.betweenness_centrality(graph) if is_small else _betweenness(graph)
    if measure == "closeness":
        if is_small:
            return {node: cast(float, nx.closeness_centrality(graph, node)) for node in graph if node >= 0}
        labels = [(place, node) for place, node in enumerate(graph) if node >= 0]
        distances = _distances(_adjacency(graph), [place for place, _ in labels])
        return {node: (len(graph) - 1) / float(each.sum()) for (_, node), each in zip(labels, distances, strict=True)}
    # A small component is cheap however long it takes to converge. Half of the steps go to each of two iterations.
    passes = _MOST_ITERATIONS * _LANCZOS_VECTORS if is_small else most_steps // (2 * _size(graph))
    restarts = passes * _SOLVER_RATE // _LANCZOS_VECTORS + 1
    most = min(_MOST_ITERATIONS, passes * _NETWORKX_RATE["closeness"])
    if measure == "eigenvector":
        return nx.eigenvector_centrality(graph, most, _TOLERANCE, nstart=_principal_eigenpair(graph, restarts)[1])
    # Katz's series diverges from 1 / the largest eigenvalue on, which is at most the largest degree.
    value: float = max(len(graph[node]) for node in graph)
    value = value if 0.9 / value >= _KATZ_ALPHA else _principal_eigenpair(graph, restarts)[0]
    return nx.katz_centrality(graph, min(_KATZ_ALPHA, 0.9 / value), max_iter=most, tol=_TOLERANCE * 10)


def _adjacency(graph: nx.Graph[int]) -> Any:
    return nx.to_scipy_sparse_array(graph).astype(float)


def _principal_eigenpair(graph: nx.Graph[int], most_restarts: int) -> tuple[float, dict[int, float]]:
    """Uses Lanczos iteration: networkx's own solver starts at random, and its power method is slow on long paths."""
    start, kept = [1.0] * len(graph), min(len(graph), _LANCZOS_VECTORS)
    values, vectors = linalg.eigsh(_adjacency(graph), k=1, which="LA", v0=start, ncv=kept, maxiter=most_restarts)
    return float(values[0]), dict(zip(graph, abs(vectors[:, 0]).tolist(), strict=True))


def _distances(adjacency: Any, sources: Sequence[int]) -> Iterator[NDArray[np.float64]]:
    at_once = max(1, (1 << 22) // adjacency.shape[0])
    for first in range(0, len(sources), at_once):
        yield from csgraph.dijkstra(adjacency, unweighted=True, indices=sources[first : first + at_once])


def _betweenness(graph: nx.Graph[int]) -> dict[int, float]:
    """Brandes's two sweeps (2001). With the nodes in order of distance, each solves a triangular system."""
    adjacency, count = _adjacency(graph), len(graph)
    starts, ends = (each.astype(np.intc) for each in adjacency.nonzero())
    total, nodes = np.zeros(count), np.arange(count, dtype=np.intc)
    for distances in _distances(adjacency, range(count)):
        levels = distances.astype(np.min_scalar_type(count))
        order = np.argsort(levels, kind="stable")
        place = np.empty_like(nodes)
        place[order] = nodes
        onward = np.flatnonzero(levels[ends] > levels[starts])
        rows, columns = (np.concatenate([nodes, place[each[onward]]]) for each in (ends, starts))
        system = csc_array((np.repeat([1.0, -1.0], [count, len(onward)]), (rows, columns)), (count, count))
        solve = partial(linalg.spsolve_triangular, unit_diagonal=True, overwrite_b=True)
        paths = solve(system, (nodes == 0).astype(float))
        total[order[1:]] += (paths * solve(system.T, 1 / paths, lower=False) - 1)[1:]
    return dict(zip(graph, (total / ((count - 1) * (count - 2))).tolist(), strict=True))
