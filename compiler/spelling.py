"""Rules as text in the rule language. Whatever a name holds, the result is one printable line."""

import json
import re
from collections.abc import Iterable, Sequence

from ..runtime.stored.rules import Labels, Rule, Softmax, Statement, is_negated, label_of

KEYWORDS = frozenset({"at", "exactly", "labels", "least", "most", "not", "of", "or", "ordering"})
INDEX = re.compile(r"(n|y_)?([0-9]+)")
# Not str.splitlines, which also breaks at form feeds and so numbers lines differently from editors.
LINE_BREAK = re.compile(r"\r\n|\r|\n")


def printable(text: str) -> str:
    """Escape line breaks, terminal controls and characters that hide or reorder their neighbours."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)


def is_word(text: str) -> bool:
    first, *others = text.split(":")
    return text.isprintable() and first.isidentifier() and all(part and f"_{part}".isidentifier() for part in others)


def spell_name(name: str) -> str:
    if is_word(name) and name.casefold() not in KEYWORDS and not INDEX.fullmatch(name):
        return name
    return printable(json.dumps(name, ensure_ascii=False))


def spell_label(label: int, labels: Labels) -> str:
    name = labels.name(label)
    return spell_name(name) if name else f"y_{label}"


def spell_literal(literal: int, labels: Labels) -> str:
    return ("not " if is_negated(literal) else "") + spell_label(label_of(literal), labels)


def spell_literals(literals: Iterable[int], labels: Labels, separator: str = ", ") -> str:
    return separator.join(spell_literal(literal, labels) for literal in literals)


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


def spell_softmax(head: Softmax, labels: Labels) -> str:
    name = f"{spell_name(head.name)} " if head.name else ""
    return f"softmax {name}of {', '.join(spell_label(label, labels) for label in head.classes)}"


def spell_lines(origins: Iterable[int], statements: Sequence[Statement]) -> str:
    """For example "line 3" or "lines 3, 7-9". A statement that an option added has line 0."""
    lines = sorted({statements[origin].line for origin in origins})
    runs: list[list[int]] = []
    for line in filter(None, lines):
        if runs and line == runs[-1][1] + 1:
            runs[-1][1] = line
        else:
            runs.append([line, line])
    spans = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
    written = [f"{'line' if spans.isdigit() else 'lines'} {spans}"] if runs else []
    return " and ".join(written + ["--detection-forced"] * (0 in lines))


def abridged(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def counted(number: int, singular: str, plural: str = "") -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"
