"""Rules as text in the rule language. Whatever a name holds, the result is one printable line."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from ..text import printable, shortened
from .rules import EXISTS, NEXT, PREVIOUS, Labels, Rule, Softmax, Statement, first_parts, is_negated, label_of

KEYWORDS = frozenset({"at", "exactly", "labels", "least", "most", "not", "of", "or", "ordering"})
INDEX = re.compile(r"(n|y_)?([0-9]+)")
# Not str.splitlines, which also breaks at form feeds and so numbers lines differently from editors.
LINE_BREAK = re.compile(r"\r\n|\r|\n")
# A rule is cited by each compiled rule that follows from it.
_LONGEST_NAME = 80
# A name is formatted again for each rule that has it.
_RECENT_NAMES = 1 << 16


def is_word(text: str) -> bool:
    first, *others = text.split(":")
    return text.isprintable() and first.isidentifier() and all(part and f"_{part}".isidentifier() for part in others)


@lru_cache(_RECENT_NAMES)
def format_name(name: str) -> str:
    if is_word(name) and name.casefold() not in KEYWORDS and not INDEX.fullmatch(name):
        return name
    return in_quotes(name)


def in_quotes(name: str) -> str:
    return printable(json.dumps(name, ensure_ascii=False))


def format_label(label: int, labels: Labels) -> str:
    if label >= PREVIOUS:
        own = "(y_0 or not y_0)" if label % PREVIOUS == EXISTS else format_label(label % PREVIOUS, labels)
        return f"{'next' if label // PREVIOUS == NEXT // PREVIOUS else 'previous'} {own}"
    name = labels.names and labels.unique_name(label)
    return format_name(name) if name else f"y_{label}"


def format_literal(literal: int, labels: Labels) -> str:
    return ("not " if is_negated(literal) else "") + format_label(label_of(literal), labels)


def format_literals(literals: Iterable[int], labels: Labels, separator: str = ", ") -> str:
    return separator.join([format_literal(literal, labels) for literal in literals])


def format_rule(rule: Rule, labels: Labels) -> str:
    return f"{format_literal(rule.head, labels)} :- {format_literals(rule.body, labels)}".rstrip()


def format_statement(statement: Statement, labels: Labels) -> str:
    literals, condition = statement.literals, statement.condition
    if statement.bound:
        claim = f"{statement.bound} {statement.count} of {format_literals(literals, labels)}"
    elif len(literals) > 1:
        # The language has no `a or b :- c`.
        claim, condition = format_literals(literals + statement.escapes, labels, " or "), ()
    else:
        claim = format_literals(literals, labels)
    return f"{claim} :- {format_literals(condition, labels)}".lstrip() if condition or not claim else claim


def format_written(first: Statement, labels: Labels) -> str:
    """Formats the whole rule that starts with this statement, without its name."""
    return printable(first.formula) or format_statement(first, labels)


def format_named(first: Statement, labels: Labels) -> str:
    return (f"{format_rule_name(first)}: " if first.name else "") + format_written(first, labels)


def format_rule_name(statement: Statement) -> str:
    return format_name(shortened(statement.name, _LONGEST_NAME))


def label_names(labels: Labels) -> list[str]:
    """Returns `shield.labels`. Names are as they were given, so they need not be printable."""
    return [labels.name(label) or f"y_{label}" for label in range(labels.count)]


def rule_names(statements: Sequence[Statement], labels: Labels) -> list[str]:
    """Returns `shield.rules`, which need not be printable either."""
    return [first.name or first.formula or format_statement(first, labels) for first in first_parts(statements)]


def fits_on(line: str, first: Statement) -> bool:
    """Whether the line on which a rule starts holds all of it."""
    return "".join(first.formula.split()) in "".join(line.split())


def format_softmax(head: Softmax, labels: Labels) -> str:
    name = f"{format_name(head.name)} " if head.name else ""
    return f"softmax {name}of {', '.join(format_label(label, labels) for label in head.classes)}"


def format_place(statement: Statement) -> str:
    return format_lines([0], [statement])


def format_lines(origins: Iterable[int], statements: Sequence[Statement]) -> str:
    """For example "line 3", "lines 3, 7-9" or "aml, line 7; common.txt line 3". An option's statement has line 0."""
    cited = [statements[origin] for origin in origins]
    if len(cited) == 1 and cited[0].line and not (cited[0].name or cited[0].file):
        return f"line {cited[0].line}"
    cited.sort(key=lambda each: (each.file, each.line))
    lines: defaultdict[str, list[int]] = defaultdict(list)
    for each in cited:
        if each.line:
            name = f"{format_rule_name(each)}, " if each.name else ""
            lines[name + (f"{printable(each.file)} " if each.file else "")].append(each.line)
    written = "; ".join(prefix + _format_runs(numbers) for prefix, numbers in lines.items())
    return " and ".join(
        ([written] if written else []) + (["--detection-forced"] if any(not each.line for each in cited) else [])
    )


def _format_runs(ascending: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for line in ascending:
        if runs and line <= runs[-1][1] + 1:
            runs[-1][1] = line
        else:
            runs.append([line, line])
    spans = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
    return f"{'line' if spans.isdigit() else 'lines'} {spans}"
