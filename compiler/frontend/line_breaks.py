"""Finds where a statement ends, from its last token, the next line and the indentation. Lines are indexed from 0."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from lark import Token

from ...runtime.stored.format_rules import INDEX
from .parser import NAMES, OPERAND_ENDS, code_of, tokenize
from .syntax_tree import StatementError

SPACE = r"[\s\u200b\ufeff\x1a]"
NO_CODE = re.compile(rf"{SPACE}*+(?:#|//|$)")

_DECLARATION = re.compile(r'\s*(?:labels|ordering|option|softmax|include|define|output)\s+["\w]', re.IGNORECASE)
_OPERATOR = re.compile(r"\s*+(?:(then|and|or|xor|implies|iff)(?![\w:])|[&|∧∨⊕→⇒←↔⇔]|[-=]>|<-|<=>)", re.IGNORECASE)  # noqa: RUF001
_FACT = r'(?:not\s++)?+(?!(?:not|exactly)\b)(\w++(?::\w++)*+|"[^"]*+")[\s.]*+'
_DENIAL = r':-(?:(?!\bor\b)[\w\s,:."])*[\w."](?<!\bnot)\s*+'
_FACT_OR_DENIAL = re.compile(rf"\s*+(?:{_FACT}|{_DENIAL})(?:#|//|$)", re.IGNORECASE)


def rule_tokens(lines: Sequence[str], first: int, offset: int, is_label: Callable[[str], bool]) -> list[Token]:
    """Of the rule that starts at `first`. `offset` is added to their line numbers."""
    index, tokens, depth = first, list[Token](), 0
    while True:
        more = tokenize(lines[index], offset + index + 1, is_label)
        tokens += more
        depth += sum((token.type == "LPAR") - (token.type == "RPAR") for token in more)
        following = _next_code(lines, index, skips_blanks=depth > 0)
        if following is None:
            return tokens
        if tokens[-1].type == "COLON_DASH":
            continues = _has_indented_body(lines, first, index)
        elif tokens[-1].type in OPERAND_ENDS:
            continues = is_before_operator(lines, index, is_label)
        else:
            # A whole rule at the same depth is more likely to follow an unfinished one than to finish it.
            continues = ":-" not in code_of(lines[following]) or _indent(lines[following]) > _indent(lines[first])
        if not (continues or depth > 0):
            return tokens
        index = following


def is_before_operator(lines: Sequence[str], index: int, is_label: Callable[[str], bool]) -> bool:
    """Whether the line after `index` starts with an operator, and so continues it."""
    following = _next_code(lines, index)
    if following is None or not (found := _OPERATOR.match(lines[following])) or _ends_with(lines[index], "."):
        return False
    # Before a `:-` rule, any word is a tag.
    return ":-" not in code_of(lines[following]) and not (found[1] and is_label(found[1]))


def declaration_tokens(lines: Sequence[str], first: int, offset: int) -> list[Token]:
    """After a closing comma, the list continues on the next line, unless that looks like a rule."""
    tokens = tokenize(lines[first], offset + first + 1)
    keyword = tokens[0].casefold()
    for index in range(first + 1, len(lines)):
        more: list[Token] = []
        with suppress(StatementError):
            more = tokenize(lines[index], offset + index + 1) if tokens[-1].type == "COMMA" else []
        kinds, is_indented = [token.type for token in more], _indent(lines[index]) > _indent(lines[first])
        names = [token for token in more if token.type in NAMES]
        if not names or not set(kinds) <= {*NAMES, "COMMA", "_TO", "DOT"}:
            break
        if not is_indented and kinds.count("COMMA") + kinds.count("_TO") < len(names) - 1:
            break  # A rule such as `never a`.
        if "COMMA" not in kinds and index == first + 1 and keyword != "softmax":
            is_new = keyword == "labels" and names[-1] not in map(str, tokens) and not INDEX.fullmatch(names[-1])
            if not (is_new and is_indented):
                break  # A fact.
        tokens += more
    return tokens


def is_part_of_a_block(lines: Sequence[str], first: int, last: int) -> bool:
    """Whether a rule of several lines ends inside its indented block. A name alone on a line may head several rules."""
    return last > first and not _ends_with(lines[first], ":") and _has_indented_body(lines, first, last)


def seems_to_continue(lines: Sequence[str], index: int) -> bool:
    """Whether the next line is a fact or a `:-` denial that is laid out as the rest of this one."""
    line, found = lines[index], index + 1 < len(lines) and _FACT_OR_DENIAL.match(lines[index + 1])
    if not found:
        return False
    if _indent(found.string) > _indent(line) and not _ends_with(line, "."):
        return True
    if not (found[1] and _ends_with(line, ":-")):
        return False
    # No rule has its own head as its body.
    head = code_of(line).rstrip().removesuffix(":-").split()[-1]
    return INDEX.sub(r"\2", head) != INDEX.sub(r"\2", found[1])


def _has_indented_body(lines: Sequence[str], first: int, index: int) -> bool:
    """Whether the line after `index` is indented further than `first`, and is no `:-` rule or declaration itself."""
    following = _next_code(lines, index)
    if following is None or _indent(lines[following]) <= _indent(lines[first]):
        return False
    return ":-" not in code_of(lines[following]) and not _DECLARATION.match(lines[following])


def _next_code(lines: Sequence[str], index: int, skips_blanks: bool = False) -> int | None:
    """The next line that holds more than a comment."""
    for following in range(index + 1, len(lines)):
        if not NO_CODE.match(lines[following]):
            return following
        if not lines[following].strip() and not skips_blanks:
            break
    return None


def _ends_with(line: str, ending: str) -> bool:
    return code_of(line).rstrip().endswith(ending)


def _indent(line: str) -> int:
    expanded = line.expandtabs()
    return len(expanded) - len(expanded.lstrip())
