"""Compiles statements to a plan: strata for the implications, and bounds and a diagram for the other rules."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from msgspec import UNSET, UnsetType, structs

from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import Nearest, Plan, Program
from ....runtime.stored.rules import Strata, is_negated, label_of
from ...circuit.nodes import Circuit
from ...diagrams.compiling import (
    Effort,
    check_wide_groups,
    compile_diagram,
    components,
    rules_on_cycles,
    smallest,
)
from ...diagrams.diagram import Compiled, Diagram
from ...diagrams.search import TooLarge
from ...frontend.ir import RuleSet, labels_in
from ..job import Job
from ..optimal.max_marginals import optimal_program
from ..ordered.compiling import programs_of
from ..refusals import check_fixed_inputs, check_satisfiable, explaining_contradiction
from .bounds import sweeps_of
from .deriving import deriving_program, implication_strata
from .exclusions import find_exclusions
from .forced_labels import forced_by_fixed
from .simplifying import only, simplify

_COUNTED_PAST = 15
# Only likelihoods need a diagram of the rest, so it may have a rule on a cycle for this many of --max-rules.
_BUDGET_PER_RULE = 500


def compile_nearest(job: Job) -> Manifest:
    """Raises `Oversized` if rules that must be weighed have no diagram."""
    rules, fixed = job.rules.with_softmax(), set(job.settings.fixed)
    check_wide_groups(rules.statements, job.budget)
    check_satisfiable(rules)
    classes = dict.fromkeys(column for column in rules.labels.classes if column in rules.mentioned)
    # Labels never overrule the object score, unless a class or a fixed label must imply it.
    keeps_detection = job.settings.detection_label and not (
        job.settings.detection_forced and (classes or fixed & rules.mentioned)
    )
    fixed.update([0] if keeps_detection else [])
    statements, facts = simplify(rules.statements, fixed)
    # The diagrams must know the facts too.
    statements += [
        structs.replace(rules.statements[origin], literals=(literal,), condition=(), bound=None, count=1)
        for literal, origin in facts.items()
    ]
    strata = implication_strata(statements[: len(rules.statements)], fixed, classes)
    job.after("stratify", strata)
    finished = {rule.origins[0] for stratum in strata for head in stratum for rule in head.rules}
    finished.update(origin for origin, each in enumerate(facts, len(rules.statements)) if label_of(each) not in classes)
    weighed = {origin for group in components(statements, fixed) if not finished.issuperset(group) for origin in group}
    exclusions = job.after("implications", find_exclusions(only(statements, weighed), {*classes, *fixed}))
    hard = {
        origin
        for group in components(only(statements, weighed), fixed)
        if not exclusions.wider.isdisjoint(group)
        for origin in group
    }

    simplified = replace(rules, statements=tuple(statements))
    decided = labels_in(statements[origin] for origin in hard)
    agreed = sorted(decided.difference(classes))
    decide = None
    if hard:
        groups, effort = (
            components(only(statements, hard)),
            Effort(job.budget, _COUNTED_PAST, is_hurried=job.may_fall_back),
        )
        # A refusal cites the first rule of a group, which should be one that needs the diagram.
        groups = [sorted(group, key=lambda origin: origin not in exclusions.wider) for group in groups]
        with explaining_contradiction(simplified):
            compiled = job.after("diagram", compile_diagram(simplified, groups, decided, effort))
        check_fixed_inputs(rules, compiled, sorted(fixed))
        decide = optimal_program(compiled, rules.labels.count, [*agreed, *classes])
    others = components(only(statements, set(range(len(statements))) - hard))
    rest, too_large = _for_likelihoods(simplified, others, Effort(job.budget, _COUNTED_PAST, is_brief=True))
    nearest = Nearest(0, (), (), (), (), decide, rest, too_large, keeps_detection=keeps_detection or UNSET)
    order = _order(strata, rules.labels.count)
    if not (weighed or facts or fixed & rules.mentioned):
        return job.manifest(Plan(*programs_of(job, strata), nearest), order, strata)

    forced = sorted(literal for literal in facts if label_of(literal) not in classes)
    plain = sorted(labels_in(statements[origin] for origin in weighed).union(fixed & rules.mentioned) - decided)
    columns = dict.fromkeys([*plain, *agreed, *map(label_of, forced), *sorted(rules.mentioned.difference(classes))])
    columns |= dict.fromkeys([*classes, *range(rules.labels.count)])
    lists = (members for members, _ in exclusions.lists)
    sweeps = sweeps_of(lists, list(columns), len(rules.mentioned), len(plain) + len(agreed))
    nearest = structs.replace(
        nearest,
        plain=len(plain),
        highest=sweeps.highest,
        lowest=sweeps.lowest,
        forced=tuple(forced),
        true_at_tie=tuple(label for label in plain if label in sweeps.true),
        derive=_settle_and_derive(simplified, facts, strata, fixed),
    )
    return job.manifest(Plan(job.after("schedule", sweeps.program), None, nearest), order, strata)


def _settle_and_derive(rules: RuleSet, facts: Collection[int], strata: Strata, fixed: set[int]) -> Program | UnsetType:
    circuit, width, classes = Circuit(), rules.labels.count, set(rules.labels.classes)
    rule_statements = rules.statements[: len(rules.statements) - len(facts)]
    forced = forced_by_fixed(circuit, rule_statements, fixed, width)
    forced |= {literal: circuit.leaf("score", width) for literal in facts if label_of(literal) in classes}
    # A class is only ever ruled out.
    forced = {each: node for each, node in forced.items() if is_negated(each) or label_of(each) not in classes}
    return deriving_program(circuit, forced, strata, width, fixed) if forced or strata else UNSET


def _order(strata: Strata, width: int) -> tuple[int, ...]:
    heads = dict.fromkeys(head.label for stratum in strata for head in stratum)
    return (*(label for label in range(width) if label not in heads), *heads)


def _for_likelihoods(
    rules: RuleSet, groups: Sequence[list[int]], effort: Effort
) -> tuple[Program | None, tuple[int, int] | None]:
    """The program for these components; or else the first statement of one that is too large, and its labels."""
    diagram, roots, covered, most_rules = Diagram(), [], set(), effort.budget.rules // _BUDGET_PER_RULE
    for origins in sorted(groups, key=len, reverse=True):
        statements = [rules.statements[origin] for origin in origins]
        labels = labels_in(statements)
        try:
            if len(origins) > most_rules and rules_on_cycles(statements) > most_rules:
                raise TooLarge
            roots.append(smallest(diagram, statements, effort))
        except TooLarge:
            return None, (origins[0], len(labels))
        covered |= labels
    if not roots:
        return None, None
    root = diagram.all_of([root for root in roots if root is not None])
    return optimal_program(Compiled(diagram, root), rules.labels.count, sorted(covered)), None
