"""Reads a rule file in whichever format its content shows."""

from collections.abc import Iterator, Mapping

from ...runtime.errors import ShieldError
from ..support.diagnostics import CompileError, Diagnostic, Warn
from ..support.limits import DEFAULT_MAX_RULES, Budget
from .declarations import is_labels_line
from .dimacs import is_dimacs, read_dimacs
from .includes import Joined
from .ir import RuleSet
from .other_formats import refuse_other_formats
from .source import Source
from .statements import read_statements
from .syntax import Include, Line, OptionLine, SoftmaxLine, parse_lines

_DEFAULT_BUDGET = Budget.of(DEFAULT_MAX_RULES)


class RuleFile:
    """Parsed as far as it can be with no name looked up: its `option` lines may say where the names are.

    It opens the files that it includes, unless their texts are `stored`. A text from a shield of the first format
    `is_plain`: it has no formulas, any word before a rule is a tag, and DIMACS comments name nothing.
    """

    def __init__(self, source: Source, stored: Mapping[str, str] | None = None, is_plain: bool = False) -> None:
        self.source, self._is_plain = Joined.of(source, stored), is_plain
        self.syntax_errors: list[Diagnostic] = []
        self._is_dimacs = is_dimacs(source)
        self._lines = [] if self._is_dimacs else list(self._parsed(source, 0, ("",)))

    def _parsed(self, source: Source, offset: int, within: tuple[str, ...]) -> Iterator[tuple[int, Line]]:
        if self.source.stored is None:
            refuse_other_formats(source, "rules")
        for number, line in parse_lines(source, self.syntax_errors, self._is_plain):
            if not isinstance(line, Include):
                yield offset + number, line
                continue
            try:
                part = self.source.include(line.path, within)
            except ShieldError as error:
                # Reading on would report every name that the file declares.
                found = error.diagnostics if isinstance(error, CompileError) else ()
                here = source.at(
                    number, line.column, "included here" if found else str(error), "note" if found else "error"
                )
                raise CompileError(*self.syntax_errors, *found, here) from None
            if part:
                yield from self._parsed(part.source, part.offset, (*within, part.key))

    @property
    def option_lines(self) -> list[tuple[int, OptionLine]]:
        return [(number, line) for number, line in self._lines if isinstance(line, OptionLine)]

    @property
    def declares_labels(self) -> bool:
        return any(is_labels_line(line) for _, line in self._lines)

    @property
    def declares_classes(self) -> bool:
        return any(isinstance(line, SoftmaxLine) and line.declares for _, line in self._lines)

    def rules(
        self, names: tuple[str, ...], num_labels: int | None, warn: Warn, budget: Budget = _DEFAULT_BUDGET
    ) -> RuleSet:
        if self._is_dimacs:
            rules = read_dimacs(self.source.separate, names, num_labels, warn, reads_names=not self._is_plain)
        else:
            formulas = None if self._is_plain else budget
            rules = read_statements(self.source, self._lines, self.syntax_errors, names, num_labels, warn, formulas)
        if not rules.statements and not rules.labels.softmax:
            warn(self.source.at(0, 1, "there are no rules, so the shield changes nothing", "warning"))
        return rules


def read_rules(source: Source, names: tuple[str, ...], num_labels: int | None, warn: Warn) -> RuleSet:
    """Takes no notice of `option` lines."""
    return RuleFile(source).rules(names, num_labels, warn)
