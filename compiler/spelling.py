"""Rules as text in the rule language. Whatever a name holds, the result is one printable line."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from ..runtime.stored.rules import Labels, Rule, Softmax, Statement, first_parts, is_negated, label_of

KEYWORDS = frozenset({"at", "exactly", "labels", "least", "most", "not", "of", "or", "ordering"})
INDEX = re.compile(r"(n|y_)?([0-9]+)")
# Not str.splitlines, which also breaks at form feeds and so numbers lines differently from editors.
LINE_BREAK = re.compile(r"\r\n|\r|\n")
# A rule is cited by each compiled rule that follows from it.
_LONGEST_NAME = 80
# A name is spelled again for each rule that has it.
_RECENT_NAMES = 1 << 16


def printable(text: str) -> str:
    """Escape line breaks, terminal controls and characters that hide or reorder their neighbours."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)


def is_word(text: str) -> bool:
    first, *others = text.split(":")
    return text.isprintable() and first.isidentifier() and all(part and f"_{part}".isidentifier() for part in others)


@lru_cache(_RECENT_NAMES)
def spell_name(name: str) -> str:
    if is_word(name) and name.casefold() not in KEYWORDS and not INDEX.fullmatch(name):
        return name
    return in_quotes(name)


def in_quotes(name: str) -> str:
    return printable(json.dumps(name, ensure_ascii=False))


def spell_label(label: int, labels: Labels) -> str:
    name = labels.names and labels.unique_name(label)
    return spell_name(name) if name else f"y_{label}"


def spell_literal(literal: int, labels: Labels) -> str:
    return "not " * is_negated(literal) + spell_label(label_of(literal), labels)


def spell_literals(literals: Iterable[int], labels: Labels, separator: str = ", ") -> str:
    return separator.join([spell_literal(literal, labels) for literal in literals])


def spell_rule(rule: Rule, labels: Labels) -> str:
    return f"{spell_literal(rule.head, labels)} :- {spell_literals(rule.body, labels)}".rstrip()


def spell_statement(statement: Statement, labels: Labels) -> str:
    literals, condition = statement.literals, statement.condition
    if statement.bound:
        claim = f"{statement.bound} {statement.count} of {spell_literals(literals, labels)}"
    elif len(literals) > 1:
        # The language has no `a or b :- c`.
        claim, condition = spell_literals(literals + statement.escapes, labels, " or "), ()
    else:
        claim = spell_literals(literals, labels)
    return f"{claim} :- {spell_literals(condition, labels)}".lstrip() if condition or not claim else claim


def spell_written(first: Statement, labels: Labels) -> str:
    """The whole rule that starts with this part, without its name."""
    return printable(first.formula) or spell_statement(first, labels)


def spell_named(first: Statement, labels: Labels) -> str:
    return f"{spell_rule_name(first)}: " * bool(first.name) + spell_written(first, labels)


def spell_rule_name(statement: Statement) -> str:
    return spell_name(shortened(statement.name, _LONGEST_NAME))


def label_names(labels: Labels) -> list[str]:
    """`shield.labels`. Names are as they were given, so they need not be printable."""
    return [labels.name(label) or f"y_{label}" for label in range(labels.count)]


def rule_names(statements: Sequence[Statement], labels: Labels) -> list[str]:
    """`shield.rules`, likewise."""
    return [first.name or first.formula or spell_statement(first, labels) for first in first_parts(statements)]


def fits_on(line: str, first: Statement) -> bool:
    """Whether the line on which a rule starts holds all of it."""
    return "".join(first.formula.split()) in "".join(line.split())


def spell_softmax(head: Softmax, labels: Labels) -> str:
    name = f"{spell_name(head.name)} " if head.name else ""
    return f"softmax {name}of {', '.join(spell_label(label, labels) for label in head.classes)}"


def spell_place(statement: Statement) -> str:
    return spell_lines([0], [statement])


def spell_lines(origins: Iterable[int], statements: Sequence[Statement]) -> str:
    """For example "line 3", "lines 3, 7-9" or "aml, line 7; common.txt line 3". An option's statement has line 0."""
    cited = [statements[origin] for origin in origins]
    if len(cited) == 1 and cited[0].line and not (cited[0].name or cited[0].file):
        return f"line {cited[0].line}"
    cited.sort(key=lambda each: (each.file, each.line))
    lines: defaultdict[str, list[int]] = defaultdict(list)
    for each in cited:
        if each.line:
            name = f"{spell_rule_name(each)}, " if each.name else ""
            lines[name + (f"{printable(each.file)} " if each.file else "")].append(each.line)
    written = "; ".join(prefix + _spell_runs(numbers) for prefix, numbers in lines.items())
    return " and ".join([written] * bool(written) + ["--detection-forced"] * any(not each.line for each in cited))


def _spell_runs(ascending: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for line in ascending:
        if runs and line <= runs[-1][1] + 1:
            runs[-1][1] = line
        else:
            runs.append([line, line])
    spans = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
    return f"{'line' if spans.isdigit() else 'lines'} {spans}"


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}..."


def abridged(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def counted(number: int, singular: str, plural: str = "") -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"
