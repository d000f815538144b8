"""Finds statements that add nothing, and labels that the rules leave no choice for."""

from collections.abc import Sequence

from msgspec import structs

from ..runtime.stored.rules import Statement, is_negated, label_of
from .diagnostics import Diagnostic
from .ir import Clause, RuleSet
from .passes.compact import subsumed_by
from .passes.normalise import clauses_of
from .passes.sat import forced_literals
from .spelling import spell_lines

# Warnings by kind; a kind is the plural noun that a summary uses.
Lints = dict[str, list[Diagnostic]]

_LARGEST_EXACT_HEAD = 1000


def tautologies(rules: RuleSet) -> list[Diagnostic]:
    return [
        rules.at(origin, "this rule is always true, so it changes nothing", "warning")
        for origin, statement in enumerate(rules.statements)
        if statement.is_tautology
    ]


def idle_statements(rules: RuleSet, normalised: Sequence[Clause], compacted: Sequence[Clause]) -> Lints:
    lints: Lints = {"tautologies": tautologies(rules), "duplicate rules": [], "subsumed rules": []}
    useful = {clause.origins[0] for clause in compacted}
    idle = [origin for origin, statement in enumerate(rules.statements) if statement.line and origin not in useful]
    if not idle:
        return lints
    first_written = {clause.literals: clause.origins[0] for clause in normalised}
    shorter = subsumed_by(normalised)
    for origin in idle:
        own = list(clauses_of(rules.statements[origin]))
        if not own:
            continue
        if all(first_written[literals] != origin for literals in own):
            lines = spell_lines((first_written[literals] for literals in own), rules.statements)
            kind, message = "duplicate rules", f"this rule is a duplicate of {lines}"
        else:
            causes = (shorter[each].origins[0] if each in shorter else first_written[each] for each in own)
            kind, message = (
                "subsumed rules",
                f"this rule is subsumed by {spell_lines(causes, rules.statements)}",
            )
        lints[kind].append(rules.at(origin, message, "warning"))
    return lints


def forced_labels(rules: RuleSet) -> Lints:
    written, rules = len(rules.statements), rules.with_softmax()
    statements = [*rules.statements[:written], *map(_loosened, rules.statements[written:])]
    first_mention: dict[int, int] = {}
    for origin, statement in enumerate(rules.statements):
        for label in statement.labels:
            first_mention.setdefault(label, origin)
    warnings = []
    for literal in forced_literals(statements, rules.labels.count):
        label, state = label_of(literal), "off" if is_negated(literal) else "on"
        message = f"the rules force {rules.label_as_written(label)} always {state}"
        warnings.append(rules.at(first_mention[label], message, "warning"))
    return {"forced labels": warnings}


def _loosened(head: Statement) -> Statement:
    """Each class takes a SAT question of its own, unless many may be true at once. What is then forced still is."""
    return structs.replace(head, bound="at least") if len(head.literals) > _LARGEST_EXACT_HEAD else head
