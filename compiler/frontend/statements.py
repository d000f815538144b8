"""Turns the rules of a file into statements over numbered labels.

A plain statement is one clause, `head :- body` or group, on one line, with no name, parenthesis or operator but `not`,
`or` and `:-`. It keeps its literals in the order written. Any other rule is a formula, which formulas.py converts.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import cast

from lark import Token

from ...runtime.stored.format_rules import INDEX
from ...runtime.stored.rules import Bound, Statement
from ..support.diagnostics import Diagnostic, Warn
from ..support.limits import Budget
from .formulas import FormulaReader
from .includes import Joined
from .line_breaks import is_before_operator, is_part_of_a_block, rule_lines, seems_to_continue
from .names import BadLabel, Columns, error_at, place_of, read_number
from .parser import NAMES, parse_rule
from .syntax_tree import Define, Range, Rule, StatementError, Tree, flattened
from .tags import check_tag

_PLAIN_TOKENS = {*NAMES, "NOT", "OR", "COLON_DASH", "COMMA", "BOUND", "OF", "_TO", "DOT"}

# Large files are mostly `head :- body`, `a or b` and groups, which these read several times faster than the grammar.
_NAME = r'(?:\w++(?::\w++)*+|"[^"\\]*+")'
_LITERAL = rf"(?:not ++)?+{_NAME}"
_LIST = rf"{_LITERAL}(?:(?:, *+| ++){_LITERAL})*+"
_COMMON_LINE = re.compile(
    rf" *+(?:([0-9]++\.[0-9]++|[a-z][0-9]++) ++)?(?:(at most|at least|exactly) ([0-9]{{1,9}}) of ({_LIST})"
    rf"|({_LITERAL}) *+:- *+({_LIST})|({_LITERAL}(?: ++or ++{_LITERAL})*+))\.? *+(?:#.*)?",
    re.IGNORECASE,
)
_COMMON_LITERAL = re.compile(rf"(not +)?({_NAME})", re.IGNORECASE)


class StatementReader:
    """Adds an error to `errors` for each bad rule, and reads on."""

    def __init__(self, source: Joined, columns: Columns, budget: Budget, errors: list[Diagnostic], warn: Warn) -> None:
        self._source, self._columns, self._errors, self._warn = source, columns, errors, warn
        self._literal_or_none = cache(self._look_up)
        self.formulas = FormulaReader(source, columns, budget, warn)

    def read(self, numbers: Sequence[int]) -> Iterator[Statement]:
        """`numbers` are the lines that hold rules, or parts of them."""
        taken = range(0)
        for number in numbers:
            if number in taken:
                continue
            key, file, line = self._source.locate(number)
            lines, index, tokens = file.lines, line - 1, list[Token]()
            if statement := self._common_line(lines, index, key):
                yield statement
            else:
                try:
                    for more in rule_lines(lines, index, number - line, self._columns.knows):
                        tokens += more
                        taken = range(number, place_of(more[0])[0] + 1)
                    yield from self._statements(tokens, line, key)
                except StatementError as error:
                    self._errors.append(error_at(self._source, error.token, str(error)))
                    self.formulas.skip_definition(lines[index])
                    taken = range(number, max(taken.stop if tokens else 0, place_of(error.token)[0] + 1))
                    continue
            if not tokens or len(taken) == 1:
                if seems_to_continue(lines, index):
                    message = "this could be a statement of its own, or a part of the line above"
                    column = len(lines[line]) - len(lines[line].lstrip()) + 1
                    self._warn(file.at(line + 1, column, f"{message}; join the two, or end that one with a full stop"))
            elif is_part_of_a_block(lines, index, index + len(taken) - 1):
                message = (
                    "the next line is indented as a part of this statement; end this one with a comma or an operator"
                )
                self._errors.append(self._source.at(taken[-1], place_of(tokens[0])[1], f"{message}, or unindent it"))

    def _common_line(self, lines: Sequence[str], index: int, key: str) -> Statement | None:
        """None if the grammar must read it: it has another shape, a word that is no label, or something to report."""
        found = _COMMON_LINE.fullmatch(lines[index])
        if not found or is_before_operator(lines, index, self._columns.knows):
            return None
        tag, bound, count, members, head, body, clause = found.groups("")
        words, literals = _COMMON_LITERAL.findall(f"{members}{head} {body}{clause}")[:: 2 if clause else 1], []
        for negation, word in words:
            if (literal := self._literal_or_none(word)) is None:
                return None
            literals.append(literal ^ bool(negation))
        claim, condition = _distinct(literals[:1] if head else literals), _distinct(literals[1:] if head else [])
        has_bad_tag = tag and check_tag(tag, bool(head), self._uses_names(word for _, word in words), self._columns)
        if has_bad_tag or (bound and len(claim) < len(literals)):
            return None
        column = found.start(2 if bound else 5 if head else 7) + 1
        return Statement(index + 1, column, claim, condition, _bound(bound), int(count or 1), tag, file=key)

    def _look_up(self, word: str) -> int | None:
        with suppress(BadLabel):
            if INDEX.fullmatch(word) or self._columns.knows(word.strip('"')):
                return self._columns.literal(word)
        return None

    def _statements(self, tokens: Sequence[Token], line: int, key: str) -> list[Statement]:
        rule: Rule | Define = parse_rule(tokens)
        if isinstance(rule, Define):
            self.formulas.define(rule)
            return []
        if statement := self._plain(rule, tokens, line, key):
            return [statement]
        if rule.tag and rule.tag.type == "TAG":
            raise StatementError(
                tokens[1], f"expected an operator such as `and`, `or` or `:-` after `{rule.tag}`, found `{tokens[1]}`"
            )
        self._check_tag(rule.tag, True, self._columns.has_names)
        return self.formulas.statements(rule, tokens, line, key)

    def _plain(self, rule: Rule, tokens: Sequence[Token], line: int, key: str) -> Statement | None:
        """None if it is a formula."""
        # Before `head :- body`, these two words are kept as tags.
        keyword = tokens[0].casefold() if tokens[0].type in ("ASSUME", "ALWAYS") else ""
        rest = tokens[1:] if keyword or rule.tag else tokens
        if tokens[0].line != tokens[-1].line or not {token.type for token in rest} <= _PLAIN_TOKENS:
            return None
        head, body = rule.tree.args if rule.tree.op == ":-" else (rule.tree, None)
        is_group, has_arrow = head.op == "group", any(token.type == "COLON_DASH" for token in rest)
        claim = head.args if is_group or (head.op == "or" and not has_arrow) else (head,)
        if head.token.type == "COLON_DASH":
            claim, body = (), head.args[0]
        condition = flattened(body.args if body.op == "and" else (body,)) if body else []
        has_head = has_arrow and bool(claim) and not is_group
        atoms = [each.args[0] if each.op == "not" else each for each in (*claim, *condition)]
        if (
            any(each.op != "atom" or self.formulas.defined(each.token) for each in atoms)
            or (not is_group and any(isinstance(each.token, Range) for each in atoms[: len(claim)]))
            or (is_group and not (head.counts[0].isascii() and head.counts[0].isdigit()))
            or (keyword and not has_head)
        ):
            return None
        literals, escapes = self._literals(claim, is_group), self._literals(condition, False)
        self._check_tag(rule.tag, has_head, self._uses_names(each.token for each in atoms))
        bound, count = (_bound(head.token), read_number(head.counts[0])) if is_group else (None, 1)
        tag = keyword or str(rule.tag or "")
        return Statement(line, place_of(rest[0])[1], literals, escapes, bound, count, tag, file=key)

    def _literals(self, trees: Sequence[Tree], is_group: bool) -> tuple[int, ...]:
        listed = self.formulas.members(trees) if is_group else self.formulas.listed(trees)
        return _distinct([node.literal for node in listed])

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


def _distinct(literals: list[int]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(literals))
