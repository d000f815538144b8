"""Parses one statement with grammars/rules.lark, and explains its syntax errors."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from importlib import resources
from itertools import pairwise
from typing import Any

from lark import Lark, Token, UnexpectedCharacters, UnexpectedToken

from ...runtime.stored.format_rules import KEYWORDS
from .names import explain_character
from .syntax_tree import StatementError, TreeBuilder

NAMES = ("NAME", "QUOTED")
OPERAND_ENDS = (*NAMES, "RPAR", "DOT")
EXPECTED_OPERATOR = "expected an operator such as `and`, `or` or `:-`"

_QUOTED_OR_COMMENT = re.compile(r'"(?:[^"\\]|\\.)*+"?|(?:#|//).*')
_FORMS = {
    "LABELS": "`labels a, b, c`",
    "ORDERING": "`ordering a, b, c`",
    "SOFTMAX": "`softmax NAME: a, b, c`, with a space after the colon, or `softmax of a, b, c`",
}
_LINEAR = "linear constraints are not supported; rules relate true and false labels"
_ONLY_CHOICE = {"OF": "`of`", "EQUAL": "`=`", "NAME": "a count"}
_HINTS = {
    ";": "each statement goes on a line of its own",
    "%": "a comment starts with `#` or `//`",
    "-": "write `not` to negate, `:-` or `->` for an implication, and double quotes around a name with a hyphen",
    "=": "write a label alone or after `not`, `<->` for an equivalence, or `define NAME = ...` to name a formula",
    ":": "a rule's name comes first, in double quotes if it has spaces, and `:-` has no space in it",
    "..": "a range has two ends",
}


@cache
def _lark() -> Any:
    grammar = resources.files("shieldc.grammars").joinpath("rules.lark").read_text("utf-8")
    return Lark(grammar, start=["declaration", "rule"], parser="lalr", lexer="basic", transformer=TreeBuilder())


def code_of(text: str) -> str:
    """The line at the same length, with its comment blanked out and its quoted text masked."""
    return _QUOTED_OR_COMMENT.sub(lambda found: ('"' if found[0][0] == '"' else " ") * len(found[0]), text)


def tokenize(text: str, line: int, is_label: Callable[[str], bool] | None = None) -> list[Token]:
    """A keyword that is not reserved becomes a name if it is a label or names the rule.

    With no `is_label` they all do, for a declaration, whose keyword is known by its place.
    """
    try:
        tokens: list[Token] = list(_lark().parse_interactive(text, "rule").lexer_thread.lex(None))
    except UnexpectedCharacters as error:
        linear = re.search("[<>]=(?!>)", code_of(text))
        column, message = (linear.start() + 1, _LINEAR) if linear else (error.column, _unexpected(error.char))
        raise StatementError(Token("NAME", "", line=line, column=column), message) from None
    for at, token in enumerate(tokens):
        token.line = line
        if token.type != "NAME" and _is_contextual_keyword(token):
            after = [each.type for each in tokens[at + 1 : at + 2]]
            is_sure = token.type in ("QUANTIFIER", "BETWEEN") or (at == 0 and tokens[2:3] == ["="])
            is_new_name = after == ["COLON"] or (after == ["EQUAL"] and token.type in ("PREVIOUS", "NEXT", "OUTPUT"))
            if is_label is None or token.type == "SOFTMAX" or is_new_name or (is_label(token) and not is_sure):
                token.type = "NAME"
    return tokens


def _is_contextual_keyword(token: Token) -> bool:
    return token.isalpha() and token.type != "NAME" and token.casefold() not in KEYWORDS


def parse_declaration(tokens: Sequence[Token]) -> Any:
    tokens[0].type = tokens[0].upper()
    return _parse(tokens, "declaration")


def parse_rule(tokens: Sequence[Token]) -> Any:
    """A `Rule` or a `Define`."""
    depth = 0
    for token in reversed(tokens):
        if (depth := depth + (token.type == "LPAR") - (token.type == "RPAR")) > 0:
            raise StatementError(token, "this parenthesis is never closed")
    if _starts_with_tag(tokens):
        tokens[0].type = "TAG"
    # In `if a, b, then c`, the last comma joins nothing.
    kept = [token for token, after in pairwise(tokens) if token.type != "COMMA" or after.type != "THEN"]
    return _parse([*kept, tokens[-1]], "rule")


def _starts_with_tag(tokens: Sequence[Token]) -> bool:
    """A word before a literal or a group is a tag. So is a keyword that can mean nothing before `head :-`."""
    first, *after = (token.type for token in tokens[:4])
    if first == "NAME":
        return bool(after) and after[0] in (*NAMES, "NOT", "BOUND")
    may_be_tag = _is_contextual_keyword(tokens[0]) and first not in ("NEVER", "ALWAYS", "ASSUME", "PREVIOUS", "NEXT")
    return may_be_tag and [kind for kind in after if kind != "NOT"][1:2] == ["COLON_DASH"]


def _parse(tokens: Sequence[Token], start: str) -> Any:
    parser = _lark().parse_interactive("", start)
    end = Token("$END", "", line=tokens[-1].line, column=tokens[-1].end_column)
    for at, token in enumerate([*tokens, end]):
        try:
            result = parser.feed_token(token)
        except UnexpectedToken as error:
            raise StatementError(token, _explain(token, tokens[:at], error.expected)) from None
    return result


def _unexpected(text: str) -> str:
    return f"unexpected `{text}`; {_HINTS[text]}" if text in _HINTS else explain_character(text)


def _explain(token: Token, before: Sequence[Token], expected: set[str]) -> str:
    kinds = [each.type for each in before]
    where = f", found `{token}`" if token else " before the end of the line"
    wants_label = not kinds or kinds[-1] not in OPERAND_ENDS
    is_declaration = bool(kinds) and kinds[0] in _FORMS
    if is_declaration and token.type == "NOT":
        return "a label cannot be negated here; one named `not` needs double quotes"
    if token.casefold() in KEYWORDS and ((wants_label and "NAME" in expected) or is_declaration):
        return f"expected a label{where}; a label named like a keyword needs double quotes"
    if is_declaration:
        return f"{f'unexpected `{token}`' if token else f'expected a label{where}'}; write {_FORMS[kinds[0]]}"
    if wanted := _ONLY_CHOICE.get(" ".join(expected)):
        return f"expected {wanted}{where}"
    if token in _HINTS:
        return _unexpected(token)
    has_open_list = any(one == "OF" and other != "LPAR" for one, other in pairwise(kinds)) and "COLON_DASH" not in kinds
    if expected == {"LPAR"} or (has_open_list and not wants_label):
        return "inside a formula, a group's list goes in parentheses"
    if wants_label:
        return f"expected a label{where}"
    if "THEN" not in kinds and "IF" in kinds[: 3 if "COLON" in kinds else 1]:
        return f"expected `then`{where}"
    return EXPECTED_OPERATOR + where
