"""Prints the result of each pass, for --print-after."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ...runtime.stored.format_rules import (
    format_label,
    format_lines,
    format_literals,
    format_place,
    format_rule,
    format_statement,
    in_quotes,
)
from ...runtime.stored.plan import Program
from ...runtime.stored.rules import Head, Labels, Statement, Strata
from ...runtime.text import printable
from ..diagrams.diagram import Compiled
from ..frontend.ir import Clause, RuleSet
from ..repairs.nearest.exclusions import Exclusions


def print_pass(name: str, result: object, rules: RuleSet) -> str:
    return "\n".join([f"# after {name}", *_PRINTERS[name](result, rules)])


def _statements(statements: Sequence[Statement], rules: RuleSet) -> Iterator[str]:
    """Yields a line for each written rule, which parses back to the same statements with no definitions."""
    for keyword, listed in ("", replace(rules, statements=tuple(statements))), ("assume ", rules.assumptions()):
        for parts in listed.written:
            first = parts[0]
            name = f"{in_quotes(first.name)}: " if first.name else ""
            if not first.formula:
                yield f"{name}{keyword}{format_statement(first, rules.labels)}  # {format_place(first)}"
                continue
            texts = [_part(part, rules.labels) for part in parts]
            text = " & ".join(f"({each})" for each in texts) if len(texts) > 1 else texts[0]
            yield f"{name}{keyword}{text}  # {format_place(first)}: {printable(first.formula)}"


def _part(part: Statement, labels: Labels) -> str:
    """Formats one statement of a formula. It uses `&` and `->`, since a label may be named `and`."""
    condition = format_literals(part.condition, labels, " & ")
    if part.bound:
        claim = f"{part.bound} {part.count} of ({format_literals(part.literals, labels)})"
    elif part.literals:
        claim = format_literals(part.literals, labels, " or ")
    elif len(part.condition) == 1:
        return f"not ({condition} & {condition})"  # `not (a)` would be a claim with no condition.
    else:
        # The language has no word for false.
        return f"not ({condition})" if condition else f"at least 2 of ({format_label(0, labels)})"
    return f"{condition} -> {claim}" if condition else claim


def _clauses(clauses: Iterable[Clause], rules: RuleSet) -> Iterator[str]:
    for clause in clauses:
        yield _cited(format_literals(clause.literals, rules.labels, " or "), clause.origins, rules)


def _order(order: Iterable[int], rules: RuleSet) -> Iterator[str]:
    yield " ".join(["ordering", *(format_label(label, rules.labels) for label in order)])


def _heads(heads: Iterable[Head], rules: RuleSet) -> Iterator[str]:
    for head in heads:
        for rule in head.split_rules():
            yield _cited(format_rule(rule, rules.labels), rule.origins, rules)


def _strata(strata: Strata, rules: RuleSet) -> Iterator[str]:
    for number, heads in enumerate(strata, 1):
        yield f"# stratum {number}"
        yield from _heads(heads, rules)


def _implications(found: Exclusions, rules: RuleSet) -> Iterator[str]:
    for members, origin in found.lists:
        pair = format_literals([members[0], members[1] ^ 1], rules.labels, " -> ")
        yield _cited(
            pair if len(members) == 2 else f"at most 1 of {format_literals(members, rules.labels)}", [origin], rules
        )


def _diagram(compiled: Compiled, rules: RuleSet) -> Iterator[str]:
    parts = compiled.diagram.parts
    names: dict[int, str] = {}
    for number in compiled.diagram.below(compiled.root):
        kind, args = parts[number]
        names[number] = format_literals(args, rules.labels) if kind == "literal" else f"%{len(names)}"
        if kind != "literal":
            yield f"{names[number]} = {kind}({', '.join(names[arg] for arg in args)})"


def _program(program: Program, rules: RuleSet) -> Iterator[str]:
    for slot, column in enumerate(program.columns):
        yield f"%{slot} = {format_label(column, rules.labels) if column < rules.labels.count else 'true'}"
    for slot, value in enumerate(program.constants, len(program.columns)):
        yield f"%{slot} = {value}"
    for number, steps in enumerate(program.strata, 1):
        yield f"# stratum {number}"
        for step in steps:
            operands = [" ".join(f"%{slot}" for slot in arg) for arg in step.args]
            results = " ".join(f"%{slot}" for slot in range(step.out, step.out + step.size))
            yield f"{results} = {step.op}({', '.join(operands)})"


def _cited(text: str, origins: Iterable[int], rules: RuleSet) -> str:
    return f"{text}  # {format_lines(origins, rules.statements)}"


_PRINTERS: dict[str, Callable[[Any, RuleSet], Iterator[str]]] = {
    "parse": _statements,
    "normalise": _clauses,
    "compact": _clauses,
    "order": _order,
    "resolve": _heads,
    "coherency": _heads,
    "stratify": _strata,
    "implications": _implications,
    "diagram": _diagram,
    "schedule": _program,
}
