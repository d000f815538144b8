"""Reads a rule file in whichever format its content shows."""

from ..diagnostics import Warn
from ..ir import RuleSet
from .dimacs import is_dimacs, read_dimacs
from .source import Source
from .statements import read_statements


def read_rules(source: Source, names: tuple[str, ...], num_labels: int | None, warn: Warn) -> RuleSet:
    read = read_dimacs if is_dimacs(source) else read_statements
    rules = read(source, names, num_labels, warn)
    if not rules.statements:
        warn(source.at(0, 1, "there are no rules, so the shield changes nothing", "warning"))
    return rules
