"""Errors for well-formed rules that cannot compile: a contradiction, a fixed label to correct, or their size."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from ...runtime.stored.rules import Head, Statement
from ...runtime.text import counted
from ..diagrams.compiling import Oversized
from ..diagrams.diagram import Compiled
from ..diagrams.fixed_labels import impossible_values
from ..frontend.ir import Clause, RuleSet
from ..passes.compact import compact
from ..passes.normalise import normalise
from ..passes.order import order_labels
from ..passes.resolve import Contradiction, OverBudget, resolve
from ..passes.sat import first_unproved, minimal_conflict
from ..support.diagnostics import CompileError
from ..support.limits import DEFAULT_MAX_RULES, Budget, CostlyOrder
from .job import Job

_ORDERS_TO_SUGGEST = ("compact", "rev-given", "given")
# Looking for an order that fits must not make a refusal much slower.
_SUGGESTION_SHARE = 8
_MOST_BLAMED = 5
_ASSUME = "; if the input always obeys that, say so with `assume`"


def check_satisfiable(rules: RuleSet) -> None:
    if conflict := minimal_conflict(rules.statements, rules.labels.count):
        raise _contradiction(rules, conflict)


def check_assumptions(rules: RuleSet) -> None:
    """Refuses assumptions that contradict the rules, since every guarantee would then hold vacuously."""
    if rules.assumed:
        check_satisfiable(replace(rules, statements=rules.statements + rules.assumed).with_softmax())


def _contradiction(rules: RuleSet, origins: Sequence[int]) -> CompileError:
    origins = rules.distinct(origins)
    message = f"these {len(origins):,} rules contradict each other" if len(origins) > 1 else "this rule can never hold"
    return rules.error(f"{message}: no labelling obeys the file", origins, "part of the contradiction")


def check_fixed(rules: RuleSet, heads: Sequence[Head], fixed: Sequence[int]) -> tuple[Head, ...]:
    """Drops the fixed heads, after checking that their rules follow from the assumptions."""
    labels = set(fixed)
    for head in heads:
        if head.label in labels and (rule := first_unproved(rules.assumed, rules.labels.count, head.rules)):
            message = (
                f"{rules.label_as_written(head.label)} is fixed, but would have to be corrected: "
                f"the rules imply `{rules.rule_as_written(rule)}`, which no free label can make true"
            )
            advice = _ASSUME
            if any(not rules.statements[origin].line for origin in rule.origins):
                advice = "; --detection-forced makes every label in a rule imply the detection score"
            raise rules.error(message + advice, rule.origins, "that follows from this rule too")
    return tuple(head for head in heads if head.label not in labels)


def check_fixed_inputs(rules: RuleSet, compiled: Compiled, fixed: Sequence[int]) -> None:
    """Checks on the diagram that any values of the fixed labels extend to a valid labelling."""
    labels = rules.mentioned.intersection(fixed)
    heads = [head.statement for head in rules.labels.softmax if set(fixed).issuperset(head.classes)]
    values = impossible_values(compiled.diagram, compiled.root, labels, [*heads, *rules.assumed])
    if values:
        count = len(rules.statements)
        conflict = minimal_conflict(
            [*rules.statements, *(Statement(0, 1, (each,)) for each in values)], rules.labels.count
        )
        culprits = [values[origin - count] for origin in conflict if origin >= count] or values
        message = (
            "a fixed label would have to be corrected: "
            f"the rules imply `:- {rules.literals_as_written(culprits)}`, which no free label can make true{_ASSUME}"
        )
        raise rules.error(
            message, [origin for origin in conflict if origin < count] or [0], "that follows from this rule too"
        )


@contextmanager
def explaining_contradiction(rules: RuleSet) -> Iterator[None]:
    """Reports a contradiction that the SAT solver ran out of budget to find."""
    try:
        yield
    except Contradiction as contradiction:
        raise _contradiction(rules, contradiction.origins) from None


@contextmanager
def explaining_diagram(job: Job) -> Iterator[None]:
    try:
        yield
    except Oversized as oversized:
        oversized.__traceback__ = oversized.__context__ = None  # They keep the whole search alive.
        raise job.rules.with_softmax().error(
            oversized.message + _ordered_repair_advice(job), [oversized.origin], ""
        ) from None


def _ordered_repair_advice(job: Job) -> str:
    """Tries ordered repair briefly, so that it is advised only if it fits."""
    rules, budget = job.rules, Budget.of(max(job.budget.rules, DEFAULT_MAX_RULES))
    if rules.labels.softmax:
        return ""
    try:
        clauses = compact(normalise(rules, budget))
    except CompileError:
        return "; it is too large for ordered repair too"
    # One order, with the steps of two.
    fitting = _fitting_order(rules, clauses, ["given"], job.first, replace(budget, steps=2 * budget.steps))
    if fitting is None:
        return "; a short trial of ordered repair did not fit either"
    return f"; try --repair ordered --order {fitting}" + (
        ", with the default --max-rules" if budget != job.budget else ""
    )


@contextmanager
def explaining_resolution(
    rules: RuleSet,
    clauses: Sequence[Clause],
    choice: str | tuple[int, ...],
    first: tuple[int, ...],
    budget: Budget,
) -> Iterator[None]:
    def advice() -> str:
        fitting = _fitting_order(rules, clauses, [name for name in _ORDERS_TO_SUGGEST if name != choice], first, budget)
        return f"--order {fitting} fits" if fitting else "a quick search found no order that fits"

    try:
        yield
    except CostlyOrder as costly:
        raise rules.error(f"{costly.message}; {advice()}", [costly.origin], "") from None
    except OverBudget as over:
        over.__traceback__ = None  # It keeps the whole clause pool alive.
        message = (
            f"resolution passes {over.limit} at {rules.label_as_written(over.label)}, which has "
            f"{counted(len(over.raising), 'raising rule')} and {counted(len(over.lowering), 'lowering rule')}; "
            + advice()
        )
        uses = Counter(origin for clause in over.raising + over.lowering for origin in clause.origins)
        own = [origin for origin in uses if over.label in rules.statements[origin].labels]
        raise rules.error(message, own or [0], "another of its rules", _MOST_BLAMED) from None


def _fitting_order(
    rules: RuleSet,
    clauses: Sequence[Clause],
    names: Sequence[str],
    first: tuple[int, ...],
    budget: Budget,
) -> str | None:
    quick = replace(budget, steps=budget.steps // _SUGGESTION_SHARE)
    for name in names:
        with suppress(OverBudget, Contradiction):
            resolve(clauses, order_labels(rules, clauses, name, first, 0, quick), quick)
            return name
    return None
