"""Turns the rules of a file into statements over numbered labels.

A plain statement is one clause, `head :- body` or group, on one line, with no name, parenthesis or operator but `not`,
`or` and `:-`. It keeps its literals in the order written. Any other rule is a formula, which formulas.py converts.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import cast

from lark import Token

from ...runtime.stored.format_rules import INDEX
from ...runtime.stored.rules import Bound, Statement
from ..support.diagnostics import Diagnostic, Warn
from ..support.limits import Budget
from .clauses import Node
from .formulas import FormulaReader
from .includes import JoinedSource
from .line_breaks import is_before_operator, is_part_of_a_block, rule_tokens, seems_to_continue
from .names import BadLabel, Columns, error_at, place_of, read_number
from .parser import EXPECTED_OPERATOR, NAMES, parse_rule
from .syntax_tree import Define, Rule, StatementError
from .tags import check_tag

_PLAIN_TOKENS = {*NAMES, "NOT", "OR", "COLON_DASH", "COMMA", "BOUND", "OF", "_TO", "DOT"}
_UNCLEAR_BREAK = (
    "this could be a statement of its own, or a part of the line above; join the two, or end that one with a full stop"
)
_BROKEN_BLOCK = (
    "the next line is indented as a part of this statement; end this one with a comma or an operator, or unindent it"
)

# Large files are mostly plain statements, which these read several times faster than the grammar.
_NAME = r'(?:\w++(?::\w++)*+|"[^"\\]*+")'
_LITERAL = rf"(?:not[ \t]++)?+{_NAME}"
_LIST = rf"{_LITERAL}(?:(?:,[ \t]*+|[ \t]++){_LITERAL})*+"
_COMMON_LINE = re.compile(
    rf"[ \t]*+(?:([0-9]++\.[0-9]++|[a-z][0-9]++(?![ \t]++:-))[ \t]++)?(?P<start>)(?=[\w\":])"
    rf"(?:(at most|at least|exactly) ([0-9]{{1,9}}) of ({_LIST})|({_LITERAL}(?:[ \t]++or[ \t]++{_LITERAL})*+))?"
    rf"(?:[ \t]*+:-[ \t]*+({_LIST}))?\.?[ \t]*+(?:#.*)?",
    re.IGNORECASE,
)
_COMMON_LITERAL = re.compile(rf"(not[ \t]+)?({_NAME})", re.IGNORECASE)


class StatementReader:
    """Adds an error to `errors` for each bad rule, and reads on."""

    def __init__(
        self, source: JoinedSource, columns: Columns, budget: Budget, errors: list[Diagnostic], warn: Warn
    ) -> None:
        self._source, self._columns, self._errors, self._warn = source, columns, errors, warn
        self._literal_or_none = cache(self._look_up)
        self.formulas = FormulaReader(source, columns, budget, warn)

    def read(self, numbers: Sequence[int], ready: Mapping[int, list[Statement]]) -> Iterator[Statement]:
        """`numbers` are the lines that hold rules, or parts of them. Those of some lines are `ready`."""
        first = last = 0
        for number in numbers:
            if first < number <= last:
                continue
            first = last = number
            key, file, line = self._source.locate(number)
            lines, index = file.lines, line - 1
            try:
                if number in ready:
                    yield from ready[number]
                elif statement := self._common_line(lines, index, key):
                    yield statement
                else:
                    tokens = rule_tokens(lines, index, number - line, self._is_name)
                    last, _ = place_of(tokens[-1])
                    yield from self._statements(tokens, line, key)
            except StatementError as error:
                self._errors.append(error_at(self._source, error.token, str(error)))
                self.formulas.skip_definition(lines[index])
                last = max(last, place_of(error.token)[0])
                continue
            if last == first and seems_to_continue(lines, index):
                self._warn(file.at(line + 1, len(lines[line]) - len(lines[line].lstrip()) + 1, _UNCLEAR_BREAK))
            elif last > first and is_part_of_a_block(lines, index, index + last - first):
                self._errors.append(self._source.at(last, place_of(tokens[0])[1], _BROKEN_BLOCK))

    def _is_name(self, word: str) -> bool:
        return self._columns.knows(word) or self.formulas.defined(word) is not None

    def _common_line(self, lines: Sequence[str], index: int, key: str) -> Statement | None:
        """None if the grammar must read it: it has another shape, a word that is no label, or something to report."""
        found = _COMMON_LINE.fullmatch(lines[index])
        if not found or is_before_operator(lines, index, self._columns.knows):
            return None
        tag, _, bound, count, members, clause, body = found.groups("")
        claimed = _COMMON_LITERAL.findall(members or clause)[:: 2 if clause else 1]
        words, literals = claimed + _COMMON_LITERAL.findall(body), []
        for negation, word in words:
            if (literal := self._literal_or_none(word)) is None:
                return None
            literals.append(literal ^ bool(negation))
        claim, condition = _distinct(literals[: len(claimed)]), _distinct(literals[len(claimed) :])
        has_head = bool(clause and body)
        if (has_head and len(claimed) > 1) or (bound and len(claim) < len(claimed)):
            return None
        if tag and check_tag(tag, has_head, self._uses_names(word for _, word in words), self._columns):
            return None
        column = found.start("start") + 1
        return Statement(index + 1, column, claim, condition, _bound(bound), int(count or 1), tag, file=key)

    def _look_up(self, word: str) -> int | None:
        with suppress(BadLabel):
            if INDEX.fullmatch(word) or self._columns.knows(word.strip('"')):
                return self._columns.literal(word)
        return None

    def _statements(self, tokens: Sequence[Token], line: int, key: str) -> list[Statement]:
        rule: Rule | Define = parse_rule(tokens)
        if isinstance(rule, Define):
            self.formulas.define(rule, tokens, line, key)
            return []
        # Before `head :- body`, `assume` and `always` are kept as tags.
        keyword = tokens[0].casefold() if tokens[0].type in ("ASSUME", "ALWAYS") else ""
        rest = tokens[1:] if keyword or rule.tag else tokens
        kinds = [token.type for token in rest]
        has_head = "COLON_DASH" in kinds[1:] and "BOUND" not in kinds
        if rule.tree.op != "unseparated" and (has_head or not keyword) and self._is_plain(rest, kinds, tokens[0]):
            claim, condition = _claim_and_condition(self.formulas.meaning(rule.tree))
            self._check_tag(rule.tag, has_head, self._uses_names(each for each in rest if each.type in NAMES))
            bound, count = (_bound(rest[0]), read_number(rest[1])) if "BOUND" in kinds else (None, 1)
            tag = keyword or str(rule.tag or "")
            return [Statement(line, place_of(rest[0])[1], claim, condition, bound, count, tag, file=key)]
        if rule.tag and rule.tag.type == "TAG":
            raise StatementError(rest[0], f"{EXPECTED_OPERATOR} after `{rule.tag}`, found `{rest[0]}`")
        self._check_tag(rule.tag, True, self._columns.has_names)
        return self.formulas.statements(rule, tokens, line, key)

    def _is_plain(self, tokens: Sequence[Token], kinds: Sequence[str], first: Token) -> bool:
        return (
            first.line == tokens[-1].line
            and set(kinds) <= _PLAIN_TOKENS
            and kinds.count("COLON_DASH") <= (0 if "OR" in kinds else 1)
            and ("NOT", "NOT") not in pairwise(kinds)
            and ("BOUND" not in kinds or (tokens[1].isascii() and tokens[1].isdigit()))
            and not any(map(self.formulas.defined, tokens))
        )

    def _uses_names(self, words: Iterable[str]) -> bool:
        return self._columns.has_names and not all(map(INDEX.fullmatch, words))

    def _check_tag(self, tag: Token | None, has_head: bool, uses_names: bool) -> None:
        if tag and (found := check_tag(tag, has_head, uses_names, self._columns)):
            message, kind = found
            if kind == "error":
                raise StatementError(tag, message)
            self._warn(self._source.at(*place_of(tag), message, "warning" if kind == "warning" else "error"))


def _bound(words: str) -> Bound | None:
    return cast(Bound, " ".join(words.casefold().split())) or None


def _claim_and_condition(node: Node) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if node.op == "implies":
        return _distinct(node.args[1].literals()), _distinct(node.args[0].literals())
    return ((), _distinct(node.literals())) if node.op == "not" else (_distinct(node.literals()), ())


def _distinct(literals: Iterable[int]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(literals))
