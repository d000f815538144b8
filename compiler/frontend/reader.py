"""Reads a rule file in whichever format its content shows."""

from ..diagnostics import Diagnostic, Warn
from ..ir import RuleSet
from .declarations import is_labels_line
from .dimacs import is_dimacs, read_dimacs
from .source import Source
from .statements import read_statements
from .syntax import OptionLine, SoftmaxLine, parse_lines


class RuleFile:
    """Parsed, but with no name looked up: its `option` lines may say where the names are. It opens no file."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.syntax_errors: list[Diagnostic] = []
        self._is_dimacs = is_dimacs(source)
        self._lines = [] if self._is_dimacs else list(parse_lines(source, self.syntax_errors))

    @property
    def option_lines(self) -> list[tuple[int, OptionLine]]:
        return [(number, line) for number, line in self._lines if isinstance(line, OptionLine)]

    @property
    def declares_labels(self) -> bool:
        return any(is_labels_line(line) for _, line in self._lines)

    @property
    def declares_classes(self) -> bool:
        return any(isinstance(line, SoftmaxLine) and line.declares for _, line in self._lines)

    def rules(self, names: tuple[str, ...], num_labels: int | None, warn: Warn) -> RuleSet:
        if self._is_dimacs:
            rules = read_dimacs(self.source, names, num_labels, warn)
        else:
            rules = read_statements(self.source, self._lines, self.syntax_errors, names, num_labels, warn)
        if not rules.statements and not rules.labels.softmax:
            warn(self.source.at(0, 1, "there are no rules, so the shield changes nothing", "warning"))
        return rules


def read_rules(source: Source, names: tuple[str, ...], num_labels: int | None, warn: Warn) -> RuleSet:
    """Takes no notice of `option` lines."""
    return RuleFile(source).rules(names, num_labels, warn)
