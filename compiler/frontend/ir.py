"""What the passes hand to each other. The forms that outlive compilation are in runtime/stored/rules.py."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from msgspec import Struct

from ...runtime.stored.format_rules import format_label, format_rule_name
from ...runtime.stored.outputs import Gate
from ...runtime.stored.rules import (
    EXISTS,
    PREVIOUS,
    Labels,
    Rule,
    Statement,
    is_negated,
    label_of,
    rule_numbers,
    written_rules,
)
from ...runtime.stored.sequences import SequenceRules
from ..support.diagnostics import CompileError, Diagnostic, Severity
from .source import Source

_MAX_CITED = 20
# A label of this name would be spelled in quotes.
_DETECTION = "<detection score>"


def labels_in(statements: Iterable[Statement]) -> set[int]:
    return set(map(label_of, {literal for each in statements for literal in each.literals + each.condition}))


def columns_in(statements: Iterable[Statement]) -> set[int]:
    """Those that are read at any step."""
    return {label % PREVIOUS for label in labels_in(statements)} - {EXISTS}


@dataclass(frozen=True)
class RuleSet:
    source: Source
    labels: Labels
    statements: tuple[Statement, ...]
    ordering: tuple[int, ...] = ()
    has_detection_column: bool = False
    # Assumptions about the fixed labels. A row that breaks one is refused, and not corrected.
    assumed: tuple[Statement, ...] = ()
    outputs: tuple[Gate, ...] = ()
    # Once this is set, `statements` has only the rules that hold step by step.
    sequence: SequenceRules | None = None

    @cached_property
    def mentioned(self) -> set[int]:
        return labels_in(self.statements)

    @cached_property
    def written(self) -> list[tuple[Statement, ...]]:
        """The parts of each rule as it was written."""
        return [self.statements[parts.start : parts.stop] for parts in written_rules(self.statements)]

    def distinct(self, origins: Iterable[int]) -> list[int]:
        """One of the origins for each written rule among them, in order."""
        numbers = rule_numbers(self.statements)
        return list({numbers[origin]: origin for origin in sorted(origins)}.values())

    def assumptions(self) -> "RuleSet":
        """The assumptions in the place of the rules."""
        return replace(self, statements=self.assumed, assumed=())

    def with_softmax(self) -> "RuleSet":
        """After the statements, one for each softmax head that they mention: exactly one of its classes is true."""
        heads = [head.statement for head in self.labels.softmax if not self.mentioned.isdisjoint(head.classes)]
        return replace(self, statements=(*self.statements, *heads)) if heads else self

    def label_as_written(self, column: int) -> str:
        """For diagnostics, which number labels as the rule file does and not by their columns."""
        if not self.has_detection_column or self.labels.unique_name(column):
            return format_label(column, self.labels)
        return f"y_{column - 1}" if column else _DETECTION

    def literals_as_written(self, literals: Iterable[int]) -> str:
        return ", ".join(
            ("not " if is_negated(each) else "") + self.label_as_written(label_of(each)) for each in literals
        )

    def rule_as_written(self, rule: Rule) -> str:
        return f"{self.literals_as_written([rule.head])} :- {self.literals_as_written(rule.body)}".rstrip()

    def at(self, origin: int, message: str, severity: Severity = "error") -> Diagnostic:
        statement = self.statements[origin]
        if statement.name:
            message = f"{format_rule_name(statement)}: {message}"
        return self.source.file(statement.file).at(statement.line, statement.column, message, severity)

    def error(self, message: str, origins: Iterable[int], note: str, most: int = _MAX_CITED) -> CompileError:
        """An error at the first of some rules, with a `note` at each of the others."""
        first, *others = self.distinct(origins)
        notes = [self.at(origin, note, "note") for origin in others[:most]]
        if len(others) > most:
            notes.append(self.source.at(0, 1, f"and {len(others) - most:,} more", "note"))
        return CompileError(self.at(first, message), *notes)


class Clause(Struct, frozen=True, gc=False):
    """One of `literals`, which are sorted, is true. `origins` numbers the statements that it follows from."""

    literals: tuple[int, ...]
    origins: tuple[int, ...]
