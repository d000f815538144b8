"""Finds redundant rules, and labels that have the same value in every valid labelling."""

from collections.abc import Sequence

from ...runtime.stored.format_rules import format_lines
from ...runtime.stored.rules import is_negated, label_of, written_rules
from ..frontend.ir import Clause, RuleSet
from ..support.diagnostics import CompileError, Diagnostic
from ..support.limits import Budget
from .compact import compact, subsumed_by
from .normalise import clauses_of, normalise
from .sat import forced_literals

# Warnings by kind; a kind is the plural noun that a summary uses.
Lints = dict[str, list[Diagnostic]]

_MOST_COMPARED = 100_000


def tautologies(rules: RuleSet) -> list[Diagnostic]:
    always = {origin for origin, statement in enumerate(rules.statements) if statement.is_tautology}
    return [
        rules.at(parts.start, "this rule is always true, so it changes nothing", "warning")
        for parts in (written_rules(rules.statements) if always else ())
        if always.issuperset(parts)
    ]


def redundant_rules(rules: RuleSet) -> Lints:
    """Finds redundant rules for a repair that makes no clauses. With a large group, it finds only tautologies."""
    try:
        clauses = normalise(rules, Budget.of(_MOST_COMPARED))
    except CompileError:
        return {"tautologies": tautologies(rules)}
    return redundant_among(rules, clauses, compact(clauses))


def redundant_among(rules: RuleSet, normalised: Sequence[Clause], compacted: Sequence[Clause]) -> Lints:
    """Finds tautologies, duplicates and subsumed rules. A formula is redundant only if all its parts are."""
    lints: Lints = {"tautologies": tautologies(rules), "duplicate rules": [], "subsumed rules": []}
    statements, useful = rules.statements, {clause.origins[0] for clause in compacted}
    redundant = [
        parts for parts in written_rules(statements) if statements[parts.start].line and useful.isdisjoint(parts)
    ]
    if not redundant:
        return lints
    first_written = {clause.literals: clause.origins[0] for clause in normalised}
    shorter = subsumed_by(normalised)
    for parts in redundant:
        own = [literals for origin in parts for literals in clauses_of(statements[origin])]
        if not own:
            continue
        causes = [first_written[literals] for literals in own]
        kind, relation = "duplicate rules", "a duplicate of"
        if any(cause in parts for cause in causes):
            causes = [shorter[each].origins[0] if each in shorter else first_written[each] for each in own]
            kind, relation = "subsumed rules", "subsumed by"
        lines = format_lines((cause for cause in causes if cause not in parts), statements)
        lints[kind].append(rules.at(parts.start, f"this rule is {relation} {lines}", "warning"))
    return lints


def forced_labels(rules: RuleSet) -> Lints:
    rules = rules.with_softmax()
    first_mention: dict[int, int] = {}
    for origin, statement in enumerate(rules.statements):
        for label in statement.labels:
            first_mention.setdefault(label, origin)
    warnings = []
    for literal in forced_literals(rules.statements, rules.labels.count):
        label, state = label_of(literal), "off" if is_negated(literal) else "on"
        message = f"the rules force {rules.label_as_written(label)} always {state}"
        warnings.append(rules.at(first_mention[label], message, "warning"))
    return {"forced labels": warnings}
