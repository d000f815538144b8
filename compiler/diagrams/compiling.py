"""Splits the rules into independent components, and keeps the smallest diagram found for each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...runtime.stored.rules import Statement, literal_of
from ..ir import RuleSet
from ..limits import Budget
from ..passes.resolve import Contradiction
from ..spelling import counted
from .diagram import Diagram
from .search import Search, TooLarge
from .trees import candidate_orders, children_of

# A level takes about as long to run as this many parts.
_PARTS_PER_LEVEL = 10
_SHORT_SHARE = 100
_MOST_NAMED = 5


@dataclass(frozen=True)
class Compiled:
    """`root` covers every label that a statement mentions."""

    diagram: Diagram
    root: int


def compile_diagram(rules: RuleSet, budget: Budget) -> Compiled:
    """There must be at least one statement."""
    diagram = Diagram()
    roots = []
    bound: set[int] = set()
    for origins in _components(rules.statements):
        statements = [rules.statements[origin] for origin in origins]
        labels = sorted(set().union(*(statement.labels for statement in statements)))
        try:
            root = _smallest(diagram, statements, budget)
        except TooLarge as error:
            written = [rules.label_as_written(label) for label in labels if label or not rules.has_detection_column]
            named = ", ".join(written[:_MOST_NAMED]) + ", ..." * (len(written) > _MOST_NAMED)
            message = (
                f"the component of {counted(len(written), 'label')} ({named}) "
                f"and {counted(len(origins), 'rule')} that starts here passes {error}; try --repair ordered"
            )
            raise rules.error(message, origins[:1], "") from None
        if root is None:
            raise Contradiction(tuple(origins))
        roots.append(root)
        bound.update(labels)
    for label in sorted(rules.mentioned - bound):
        roots.append(diagram.either(*(diagram.literal(literal_of(label, negated)) for negated in (True, False))))
    return Compiled(diagram, diagram.all_of(roots))


def _components(statements: Sequence[Statement]) -> Iterator[list[int]]:
    """The numbers of the statements that are linked by shared labels, tautologies aside."""
    import networkx as nx

    graph: nx.Graph[int] = nx.Graph()
    for origin, statement in enumerate(statements):
        if not statement.is_tautology:
            graph.add_edges_from((~origin, label) for label in statement.labels)
    for nodes in nx.connected_components(graph):
        yield sorted(~node for node in nodes if node < 0)


def _smallest(diagram: Diagram, statements: Sequence[Statement], budget: Budget) -> int | None:
    scopes = [statement.labels for statement in statements]
    trees = {tuple(order): children_of(order, scopes) for order in candidate_orders(scopes)}
    # Every order gets a short try first, so that a good one does not wait behind a bad one.
    roots = _attempts(diagram, statements, trees, budget.steps // _SHORT_SHARE, is_shared=False)
    roots = roots or _attempts(diagram, statements, trees, budget.steps // 2, is_shared=True)
    if not roots:
        raise TooLarge(f"the limit of {budget.steps:,} steps of search (it grows with --max-rules)")
    sizes = {root: len(diagram.below(root)) for root in roots if root is not None}
    if not sizes:
        return None
    best = min(sizes, key=lambda root: sizes[root] + _PARTS_PER_LEVEL * diagram.depths[root])
    if sizes[best] > budget.rules:
        raise TooLarge(f"the limit of {budget.rules:,} nodes (--max-rules)")
    return best


def _attempts(
    diagram: Diagram,
    statements: Sequence[Statement],
    trees: Mapping[tuple[int, ...], Mapping[int, list[int]]],
    most_steps: int,
    is_shared: bool,
) -> list[int | None]:
    """The results of the searches that finish. If `is_shared`, each that fails halves what the next may take."""
    roots = []
    for order, children in trees.items():
        try:
            roots.append(Search(statements, order, children).run(diagram, most_steps))
        except TooLarge:
            most_steps = most_steps // 2 if is_shared else most_steps
    return roots
