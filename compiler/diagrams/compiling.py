"""Splits the rules into independent components, and keeps the smallest diagram found for each."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

from ...runtime.stored.rules import Statement, literal_of
from ...runtime.text import counted
from ..frontend.ir import RuleSet, labels_in
from ..passes.compact_order import MOST_LABELS_FOR_MIN_FILL
from ..passes.resolve import Contradiction
from ..support.limits import Budget
from .counting import is_countable, with_counted
from .diagram import Compiled, Diagram
from .search import Search, TooLarge
from .trees import candidate_orders, children_of

# A level takes about as long to run as this many parts.
_PARTS_PER_LEVEL = 10
_SHORT_SHARE = 100
_HURRIED_SHARE, _MOST_LABELS_IN_A_HURRY = 4, 500
# A short try gets this many more steps for each label that it has passed, so a diagram that stays narrow always fits.
_STEPS_PER_LABEL = 1000
_MOST_NAMED = 5
# Past this many labels, a statement is not worth a search if it can be counted.
LONGEST_SEARCHED = 1000


@dataclass
class Oversized(Exception):
    """Of the component around the statement `origin`."""

    message: str
    origin: int


@dataclass(frozen=True)
class Effort:
    budget: Budget
    # A statement with more labels than this may be counted.
    counted_past: int = LONGEST_SEARCHED
    # Whether every order gets only a short try.
    is_brief: bool = False
    # Whether there is another way to compile, so that a long search is cut short, and skipped for many labels.
    is_hurried: bool = False


def compile_diagram(rules: RuleSet, groups: Iterable[list[int]], labels: Iterable[int], effort: Effort) -> Compiled:
    """Of some components, each as the numbers of its statements. It covers `labels`, which include all of theirs."""
    diagram, roots, loose = Diagram(), [], set(labels)
    for origins in groups:
        statements = [rules.statements[origin] for origin in origins]
        try:
            root = smallest(diagram, statements, effort)
        except TooLarge as error:
            columns = sorted(labels_in(statements) - ({0} if rules.has_detection_column else set()))
            named = ", ".join(map(rules.label_as_written, columns[:_MOST_NAMED])) + (
                ", ..." if len(columns) > _MOST_NAMED else ""
            )
            message = (
                f"the component of {counted(len(columns), 'label')} ({named}) "
                f"and {counted(len(origins), 'rule')} around this one passes {error}"
            )
            raise Oversized(message, origins[0]) from None
        if root is None:
            raise Contradiction(tuple(origins))
        roots.append(root)
        loose -= labels_in(statements)
    return Compiled(diagram, diagram.all_of(roots + free(diagram, loose)))


def check_wide_groups(statements: Sequence[Statement], budget: Budget) -> None:
    """A search of `at most k of` n meets each count at each label that no other rule has a say in."""
    wide = [(origin, each) for origin, each in enumerate(statements) if each.bound and not each.condition]
    uses = Counter(label for each in statements for label in each.labels) if wide else {}
    for origin, each in wide:
        size, shared = len(each.labels), sum(uses[label] > 1 for label in each.labels)
        edges = each.allowed.start, each.allowed.stop - 1
        nodes = max(max(edge - shared, 0) * max(size - edge - shared, 0) for edge in edges)
        if nodes > budget.rules and size == len(each.literals):
            limit = f"the limit of {budget.rules:,} nodes (--max-rules)"
            raise Oversized(f"this group takes at least {nodes:,} nodes, past {limit}", origin)


def free(diagram: Diagram, labels: Iterable[int]) -> list[int]:
    """For each label, the part that leaves it open."""
    return [
        diagram.either(*(diagram.literal(literal_of(label, negated)) for negated in (True, False)))
        for label in sorted(labels)
    ]


def components(statements: Sequence[Statement], given: Set[int] = frozenset()) -> list[list[int]]:
    """The numbers of the statements that are linked by shared labels other than the `given`, tautologies aside."""
    from scipy.sparse import coo_array, csgraph

    scopes = {
        origin: list(each.labels - given or each.labels)
        for origin, each in enumerate(statements)
        if not each.is_tautology
    }
    ends = list(chain.from_iterable(scopes.values()))
    starts = [scope[0] for scope in scopes.values() for _ in scope]
    graph = coo_array(([True] * len(ends), (starts, ends)), shape=(max(ends, default=0) + 1,) * 2)
    component_of = csgraph.connected_components(graph, directed=False)[1].tolist()
    found: dict[int, list[int]] = {}
    for origin, scope in scopes.items():
        found.setdefault(component_of[scope[0]], []).append(origin)
    return list(found.values())


def is_tree(statements: Sequence[Statement]) -> bool:
    """For a component."""
    scopes = {frozenset(statement.labels) for statement in statements}
    return max(map(len, scopes)) <= 2 and sum(len(scope) - 1 for scope in scopes) < len(frozenset().union(*scopes))


def rules_on_cycles(statements: Sequence[Statement]) -> int:
    """The most in one biconnected component, less those of its busiest label: a family of a tree then counts little."""
    import networkx

    edges = ((~origin, label) for origin, each in enumerate(statements) for label in each.labels)
    blocks: Iterable[Any] = networkx.biconnected_components(networkx.Graph(edges))
    uses = ([statements[~node].labels for node in block if node < 0] for block in blocks if len(block) > 2)
    return max((len(scopes) - max(Counter(chain(*scopes)).values()) for scopes in uses), default=0)


def smallest(diagram: Diagram, statements: Sequence[Statement], effort: Effort) -> int | None:
    """The root for one component; None if no labelling is valid."""
    budget, roots = effort.budget, list[int | None]()
    if effort.is_hurried and len(labels_in(statements)) > _MOST_LABELS_IN_A_HURRY:
        effort = replace(effort, is_brief=True)
    long = [
        each for each in statements if len(each.literals + each.condition) > effort.counted_past and is_countable(each)
    ]
    longest = max((len(each.labels) for each in long), default=0)
    if long:
        with suppress(TooLarge):
            steps = budget.steps // (1 if longest > LONGEST_SEARCHED else _SHORT_SHARE)
            roots.append(_by_counting(diagram, statements, long, steps, effort))
    if not roots or (longest <= LONGEST_SEARCHED and len(labels_in(statements)) <= MOST_LABELS_FOR_MIN_FILL):
        roots += _by_search(diagram, statements, replace(effort, is_brief=effort.is_brief or bool(roots)))
    if not roots:
        limit = "a short" if effort.is_hurried else f"{budget.steps:,} steps of"
        raise TooLarge(f"the limit of {limit} search (it grows with --max-rules)")
    sizes = {root: len(diagram.below(root)) for root in roots if root is not None}
    if not sizes:
        return None
    best = min(sizes, key=lambda root: sizes[root] + _PARTS_PER_LEVEL * diagram.depths[root])
    if sizes[best] > budget.rules:
        raise TooLarge(f"the limit of {budget.rules:,} nodes (--max-rules)")
    return best


def _by_counting(
    diagram: Diagram, statements: Sequence[Statement], long: Sequence[Statement], most_steps: int, effort: Effort
) -> int | None:
    is_long = set(map(id, long))
    short = [each for each in statements if id(each) not in is_long]
    groups = [[short[origin] for origin in origins] for origins in components(short)]
    roots = []
    for group in groups:
        found = _by_search(diagram, group, effort, is_one_of_many=True)
        if not found:
            raise TooLarge
        if None in found:
            return None
        roots.append(min((root for root in found if root is not None), key=diagram.depths.__getitem__))
    loose = labels_in(statements) - labels_in(chain.from_iterable(groups))
    return with_counted(diagram, diagram.all_of(roots + free(diagram, loose)), long, most_steps)


def _by_search(
    diagram: Diagram, statements: Sequence[Statement], effort: Effort, is_one_of_many: bool = False
) -> list[int | None]:
    """The results of the searches that finish."""
    scopes, steps, is_brief = [statement.labels for statement in statements], effort.budget.steps, effort.is_brief
    orders = candidate_orders(scopes)
    if (is_brief or is_one_of_many or len(scopes) > MOST_LABELS_FOR_MIN_FILL) and is_tree(statements):
        orders, is_brief = islice(orders, 1), False  # The first order makes a tree's diagram linear.
    trees: dict[tuple[int, ...], Mapping[int, list[int]]] = {}
    roots = []
    # Every order gets a short try first, so that a good one does not wait behind a bad one.
    for order in map(tuple, orders):
        if order not in trees:
            search = Search(statements, order, trees.setdefault(order, children_of(order, scopes)))
            with suppress(TooLarge):
                roots.append(search.run(diagram, steps // _SHORT_SHARE, _STEPS_PER_LABEL))
                if search.steps > steps // _SHORT_SHARE:
                    break
    steps //= 2 * (_HURRIED_SHARE if effort.is_hurried else 1)
    for order, children in trees.items() if not (roots or is_brief) else ():
        try:
            roots.append(Search(statements, order, children).run(diagram, steps))
        except TooLarge:
            steps //= 2
    return roots
