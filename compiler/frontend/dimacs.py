"""Reads DIMACS CNF and the hard clauses of WCNF, with a `p` header or in the `h` form without one."""

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from typing import NamedTuple

from ...runtime.stored.rules import Labels, Statement, literal_of
from ...runtime.text import counted
from ..support.diagnostics import Diagnostic, Warn, raise_if_any
from ..support.limits import MAX_LABELS
from .dimacs_names import comment_names, refuse_if_moved
from .ir import RuleSet
from .label_files import count_labels, settle_labels
from .names import read_number
from .source import Source

_OPENING = re.compile(r"\s*(?:p\s+w?cnf\b(?!\s*:-)|(?:h|-?[0-9]+)(?:\s+-?[0-9]+)*\s+0\s*$|h(?:\s+-?[0-9]+)+\s*$)", re.I)
_HEADER = re.compile(r"\s*p\s+(?:cnf|(wcnf))\s+([0-9]+)\s+([0-9]+)(?(1)(?:\s+([0-9]+))?)\s*", re.I)
_INTEGER = re.compile(r"([+-]?)([0-9]+)")
_ZERO = re.compile(r"[+-]?0+")
_SOFT = "this is a soft clause, and a shield enforces only hard ones; remove it or make it hard"
_NO_HEADER = " (if the file is plain CNF, it lacks its `p cnf` header)"
_TOKEN = re.compile(r"[^\s\x1a]+")


class _Token(NamedTuple):
    text: str
    line: int
    column: int


def is_dimacs(source: Source) -> bool:
    return any(_OPENING.match(text) for _, text in islice(_content(source), 1))


def read_dimacs(source: Source, names: tuple[str, ...], num_labels: int | None, warn: Warn) -> RuleSet:
    """`names` go before those in comments, which never change the number of columns."""
    lines = list(_content(source))
    first, text = lines[0]
    header = _HEADER.fullmatch(text)
    if not header and text.lstrip()[0] in "pP":
        raise source.error("expected `p cnf VARIABLES CLAUSES` or `p wcnf VARIABLES CLAUSES TOP`", first)
    variables = read_number(header[2]) if header else MAX_LABELS
    if header and variables > MAX_LABELS:
        raise source.error(f"this is past the limit of {MAX_LABELS:,} labels", first, header.start(2) + 1)
    count = count_labels(source, names, num_labels) or (variables if header else None)
    is_weighted, highest = not header or bool(header[1]), min(count or variables, variables)
    tokens = (
        _Token(found[0], number, found.start() + 1)
        for number, text in lines[1 if header else 0 :]
        for found in _TOKEN.finditer(text)
    )
    errors: list[Diagnostic] = []
    statements = []
    for clause in _clauses(tokens, is_weighted):
        start = clause[0]
        if is_weighted and not _is_hard(clause.pop(0).text, header[4] if header else None):
            errors.append(source.at(start.line, start.column, _SOFT if header else _SOFT + _NO_HEADER))
        elif not clause or not _ZERO.fullmatch(clause.pop().text):
            errors.append(source.at(start.line, start.column, "this clause has no closing 0; is the file cut short?"))
        else:
            literals = dict.fromkeys(_literal(source, token, highest, errors) for token in clause)
            statements.append(Statement(start.line, start.column, tuple(literals)))
    raise_if_any(errors)
    if header and (promised := read_number(header[3])) != len(statements):
        message = f"the header promises {counted(promised, 'clause')}, but there are {len(statements):,}"
        if len(statements) < promised:
            warn(source.at(first, 1, f"{message}; if the file is not cut short, correct the header"))
        else:
            warn(source.at(first, 1, message, "warning"))
    labels = settle_labels(source, names, count, statements)
    body = range(statements[0].line, statements[-1].line) if statements else ()
    own = comment_names(source, variables if header else labels.count, len(statements), body, None if names else warn)
    refuse_if_moved(source, own, names, warn)
    return RuleSet(source, Labels(labels.count, names or tuple(own[: labels.count])), tuple(statements))


def _content(source: Source) -> Iterator[tuple[int, str]]:
    for number, text in enumerate(source.lines, 1):
        first = text.lstrip()[:1]
        if first == "%":  # SATLIB closes its files with `%` and a stray 0.
            return
        if first not in ("", "c", "C", "#"):
            yield number, text


def _clauses(tokens: Iterator[_Token], weighted: bool) -> Iterator[list[_Token]]:
    clause: list[_Token] = []
    for token in tokens:
        clause.append(token)
        if _ZERO.fullmatch(token.text) and len(clause) > weighted:
            yield clause
            clause = []
    if clause:
        yield clause


def _is_hard(weight: str, top: str | None) -> bool:
    """A clause is hard from the weight `top` on, or if `h` marks it."""
    if top is None or not (weight.isascii() and weight.isdigit()):
        return weight in ("h", "H")
    return Decimal(weight) >= Decimal(top)  # int() refuses very long input.


def _literal(source: Source, token: _Token, highest: int, errors: list[Diagnostic]) -> int:
    found = _INTEGER.fullmatch(token.text)
    variable = read_number(found[2]) if found else 0
    if found and 1 <= variable <= highest:
        return literal_of(variable - 1, negated=found[1] == "-")
    error = f"variable {variable} is past the last, {highest}" if found else f"expected a number, found `{token.text}`"
    errors.append(source.at(token.line, token.column, error))
    return 0
