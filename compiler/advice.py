"""What the default repair does that its user may not expect, and what to try instead."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import starmap
from operator import gt, lt

from msgspec import structs

from ..runtime.stored.manifest import Manifest, Repair
from ..runtime.stored.rules import Statement, is_negated, label_of
from .diagnostics import CompileError, Diagnostic
from .frontend.dimacs import is_dimacs
from .job import Job, Observer
from .repairs import repair_named

# An alternative is compiled before it is advised, but briefly: advice must not make a compilation much slower.
_TRIAL_STEPS = 2_000_000
_TRIAL_STEPS_PER_RULE = 30


def advice(job: Job, manifest: Manifest) -> Diagnostic | None:
    """A note at the first group or exclusion, or else at the first rule whose body is corrected."""
    if not job.is_by_default:
        return None
    rules, given = job.rules, _given_columns(job)
    options = []
    origin = next((origin for origin, each in enumerate(rules.statements) if _is_contest(each, given)), None)
    if origin is not None:
        meaning = "by default the earlier of these labels overrules the later, however unsure it is"
    elif found := next(_corrected_bodies(job, manifest.order), None):
        origin, label = found
        head = label_of(rules.statements[origin].literals[0])
        meaning = (
            f"by default this rule corrects {rules.label_as_written(label)} in its body, "
            f"not its head {rules.label_as_written(head)}"
        )
        options += ["`--order as-written` to correct heads"] * _suits_as_written(job, manifest)
    else:
        return None
    if _suits_nearest(job, manifest):
        spelled = "`--repair nearest`" if is_dimacs(rules.source) else "the line `option repair nearest`"
        options.insert(0, f"{spelled} to weigh the scores")
    options.append("`shieldc evaluate` to compare repairs on your data")
    return rules.at(origin, f"{meaning}; try {', or '.join(options)}", "note")


def _given_columns(job: Job) -> set[int]:
    return {*job.settings.fixed, *range(job.settings.has_detection_column)}


def _is_contest(statement: Statement, given: set[int]) -> bool:
    """Whether it is a group or an exclusion, between labels that may be corrected."""
    free = 0
    for literal in statement.literals if statement.bound else statement.literals + statement.escapes:
        if label_of(literal) not in given:
            if not (statement.bound or is_negated(literal)):
                return False
            free += 1
    return free > 1 and not statement.is_tautology


def _rules_with_heads(job: Job) -> Iterator[tuple[int, Statement]]:
    """Those written as `head :- body` whose head may be corrected."""
    given = _given_columns(job)
    for origin, each in enumerate(job.rules.statements):
        has_head = len(each.literals) == 1 and not each.bound and label_of(each.literals[0]) not in given
        if has_head and not each.is_tautology:
            yield origin, each


def _corrected_bodies(job: Job, order: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Each rule whose latest label is not its head, with that label."""
    position = {label: index for index, label in enumerate(order)}
    for origin, statement in _rules_with_heads(job):
        latest = max(statement.labels, key=position.__getitem__)
        if latest != label_of(statement.literals[0]):
            yield origin, latest


def _suits_as_written(job: Job, manifest: Manifest) -> bool:
    statements = [statement for _, statement in _rules_with_heads(job)]
    heads = {statement.literals[0] for statement in statements}
    if len(statements) < len(job.rules.statements) or any(head ^ 1 in heads for head in heads):
        trial = _trial(job, manifest, "ordered", "as-written")
        return trial is not None and not any(_corrected_bodies(job, trial.order))
    # Each label is only raised or only lowered, so there is nothing to resolve. Only a cycle can be in the way.
    return _is_acyclic(statements)


def _is_acyclic(statements: Sequence[Statement]) -> bool:
    """Whether no label's rules lead back to it."""
    edges = [(label_of(each.literals[0]), label_of(literal)) for each in statements for literal in each.condition]
    if all(starmap(lt, edges)) or all(starmap(gt, edges)):
        return True  # Most hierarchies are numbered parents first or children first.
    graph: TopologicalSorter[int] = TopologicalSorter()
    for edge in edges:
        graph.add(*edge)
    try:
        graph.prepare()
    except CycleError:
        return False
    return True


def _suits_nearest(job: Job, manifest: Manifest) -> bool:
    needs_no_diagram = not job.settings.fixed and all(len(each.labels) <= 2 for each in job.rules.statements)
    return needs_no_diagram or _trial(job, manifest, "nearest", "given") is not None


def _trial(job: Job, manifest: Manifest, repair: Repair, order: str) -> Manifest | None:
    steps = min(job.budget.steps, _TRIAL_STEPS + _TRIAL_STEPS_PER_RULE * manifest.num_rules)
    settings = structs.replace(job.settings, repair=repair, order=order)
    trial = Job(job.rules, settings, order, replace(job.budget, steps=steps), Observer(lambda warning: None))
    try:
        return repair_named(repair).compile(trial)
    except CompileError:
        return None
