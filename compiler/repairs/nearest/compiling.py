"""Statements to implications and diagrams, and those to a plan."""

from collections.abc import Sequence

from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import Nearest, Plan, Program
from ....runtime.stored.rules import label_of
from ...diagrams.compiling import (
    Compiled,
    Effort,
    check_wide_groups,
    compile_diagram,
    components,
    is_tree,
    smallest,
)
from ...diagrams.diagram import Diagram
from ...diagrams.search import TooLarge
from ...ir import RuleSet, labels_in
from ...job import Job
from ...refusals import check_fixed_inputs, check_satisfiable, explaining_contradiction, explaining_diagram
from ..optimal.regrets import optimal_program
from .implications import find_implications
from .sweeps import sweeps_of

_COUNTED_PAST = 15
# Only likelihoods need a diagram of the rest, so one that is no tree may have a rule for this many of --max-rules.
_BUDGET_PER_RULE = 500


def compile_nearest(job: Job) -> Manifest:
    rules, width = job.rules.with_softmax(), job.rules.labels.count
    with explaining_diagram(job):
        check_wide_groups(rules.statements, job.budget)
    check_satisfiable(rules)
    classes = [column for column in rules.labels.classes if column in rules.mentioned]
    implied = job.after("implications", find_implications(rules.statements, {*classes, *job.settings.fixed}))
    groups = components(rules.statements)
    hard = [origins for origins in groups if not implied.unsettled.isdisjoint(origins)]
    decided = labels_in(rules.statements[origin] for origins in hard for origin in origins)

    forced = {label_of(literal): literal for literal in implied.forced}
    plain = sorted(rules.mentioned.difference(decided, forced))
    agreed = sorted(decided.difference(classes, forced))
    given, elsewhere = sorted(decided.intersection(forced)), sorted(forced.keys() - decided)
    columns = [*plain, *agreed, *given, *elsewhere, *classes, *sorted(set(range(width)) - rules.mentioned)]

    decide = None
    if hard:
        with explaining_contradiction(rules), explaining_diagram(job):
            compiled = job.after("diagram", compile_diagram(rules, hard, decided, Effort(job.budget, _COUNTED_PAST)))
        check_fixed_inputs(rules, compiled, job.settings.fixed)
        decide = optimal_program(compiled, width, agreed + given + classes)
    exclusions = (members for members, _ in implied.exclusions)
    sweeps = sweeps_of(exclusions, columns, len(rules.mentioned), len(plain) + len(agreed))
    easy = [origins for origins in groups if implied.unsettled.isdisjoint(origins)]
    rest, too_large = _for_likelihoods(rules, easy, Effort(job.budget, _COUNTED_PAST, is_brief=True))
    nearest = Nearest(
        plain=len(plain),
        highest=sweeps.highest,
        lowest=sweeps.lowest,
        forced=tuple(forced[label] for label in given + elsewhere),
        true_at_tie=tuple(label for label in plain if label in sweeps.true),
        decide=decide,
        rest=rest,
        too_large=too_large,
    )
    return job.manifest(Plan(job.after("schedule", sweeps.program), None, nearest))


def _for_likelihoods(
    rules: RuleSet, groups: Sequence[list[int]], effort: Effort
) -> tuple[Program | None, tuple[int, int] | None]:
    """The program for these components; or else the first statement of one that is too large, and its labels."""
    diagram, roots, covered = Diagram(), [], set()
    for origins in sorted(groups, key=len, reverse=True):
        statements = [rules.statements[origin] for origin in origins]
        labels = labels_in(statements)
        try:
            if len(origins) > effort.budget.rules // _BUDGET_PER_RULE and not is_tree(statements):
                raise TooLarge
            roots.append(smallest(diagram, statements, effort))
        except TooLarge:
            return None, (origins[0], len(labels))
        covered |= labels
    if not roots:
        return None, None
    root = diagram.all_of([root for root in roots if root is not None])
    return optimal_program(Compiled(diagram, root), rules.labels.count, sorted(covered)), None
