"""Parses one statement of the whole language, which may run over several lines.

The grammar is LALR(1), so what depends on context is settled here, token by token: which words are keywords, what a
comma separates, where a list without parentheses ends, and whether the statement goes on.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from lark import Lark, Token, UnexpectedCharacters, UnexpectedToken

from .layout import is_before_operator, is_indented_body, next_line
from .syntax import LINEAR, code_of, explain_character, grammar, indent_of
from .trees import Define, Problem, Rule, Trees

KEYWORDS = {
    "and": "AND",
    "xor": "XOR",
    "if": "WHEN",
    "then": "_THEN",
    "implies": "ARROW",
    "iff": "IFF",
    "never": "NEVER",
    "always": "_ALWAYS",
    "assume": "ASSUME",
    "define": "_DEFINE",
}
_QUANTIFIERS = ("none", "any", "all")
_ATOMS = ("NAME", "QUOTED")
_IN_LISTS = (*_ATOMS, "NOT", "NEGATION", "COMMA", "_TO")
_COMPLETE = (*_ATOMS, "_CLOSE", "_DOT", "IF")
_PREFIXES = (*_ATOMS, "_COLON", "ASSUME", "DECIMAL", "NEVER", "_ALWAYS")
_STRAY = {";": "each statement goes on a line of its own", "%": "a comment starts with `#` or `//`"}
_ENCLOSE = "inside a formula, a group's list goes in parentheses"


@cache
def _parser() -> Lark:
    return Lark(grammar("formulas.lark"), start="rule", parser="lalr", lexer="basic", transformer=Trees())


class StatementParser:
    """For the statement that starts on `lines[first]`. A token's `line` counts from 1 there.

    Afterwards, whether or not it was well formed, it took `taken` lines, and `text` is the rule without its name.
    """

    def __init__(self, lines: Sequence[str], first: int, is_name: Callable[[str], bool]) -> None:
        self._lines, self._first, self._is_name = lines, first, is_name
        self._parser: Any = _parser().parse_interactive("")
        self._tokens: list[Token] = []
        self._words: list[str] = []
        # For each open parenthesis: its token, and whether it holds a list. A bare list's token is its `of`.
        self._open: list[tuple[Token, bool]] = []
        self._has_body = False
        self.taken = 1

    @property
    def text(self) -> str:
        return "".join(self._words).strip().removesuffix(".").rstrip()

    @property
    def column(self) -> int:
        return self._tokens[0].column or 1

    def parse(self) -> Rule | Define:
        """Raises `Problem`."""
        index: int | None = self._first
        while index is not None:
            before, self.taken = self.taken, index - self._first + 1
            tokens = self._lexed(index)
            for number, token in enumerate(tokens):
                try:
                    self._take(token)
                except UnexpectedToken as error:
                    if number or index == self._first:
                        raise Problem(token, self._explain(error, f", found `{token}`")) from None
                    self.taken = before  # That line may be a good statement of its own.
                    raise self._unfinished(error) from None
            index = self._next_line(index)
        try:
            self._before(None)
            result: Rule | Define = self._parser.feed_eof()
        except UnexpectedToken as error:
            raise self._unfinished(error) from None
        return result

    def _lexed(self, index: int) -> list[Token]:
        text, line = self._lines[index], index - self._first + 1
        try:
            tokens = list(_parser().parse_interactive(text).lexer_thread.lex(None))  # type: ignore[no-untyped-call]
        except UnexpectedCharacters as error:
            linear = re.search("[<>]=(?!>)", code_of(text))
            place = Token("NAME", "", line=line, column=linear.start() + 1 if linear else error.column)
            if error.char in _STRAY and not linear:
                raise Problem(place, f"unexpected `{error.char}`; {_STRAY[error.char]}") from None
            raise Problem(place, LINEAR if linear else explain_character(error.char)) from None
        for number, token in enumerate(tokens):
            token.line = line
            if token.type == "NAME":
                token.type = self._kind(token, tokens[max(number - 2, 0) : number], tokens[number + 1 : number + 5])
        return tokens

    def _kind(self, word: Token, before: Sequence[Token], after: Sequence[Token]) -> str:
        folded, following = word.casefold(), [each.type for each in after]
        if folded in _QUANTIFIERS and following[:1] == ["_OF"] and not (before and before[-1].type == "BOUND"):
            return "QUANTIFIER"
        if folded == "between" and following[3:] == ["_OF"] and after[1].casefold() in ("and", "&"):
            return "BETWEEN"
        if folded == "and" and len(before) == 2 and before[0].type == "BETWEEN":
            return "AND"
        return (
            "NAME" if folded not in KEYWORDS or following[:1] == ["_COLON"] or self._is_name(word) else KEYWORDS[folded]
        )

    def _take(self, token: Token) -> None:
        last = self._tokens[-1] if self._tokens else None
        self._before(token)
        is_apart = last is not None and (last.line != token.line or last.end_pos != token.start_pos)
        self._words.append((" " if is_apart and token.type != "_CLOSE" and last != "(" else "") + token)
        self._tokens.append(token)
        if token.type == "_COLON":
            self._words.clear()
        elif token.type == "_OPEN":
            self._open.append((token, last is not None and last.type == "_OF"))
        elif token.type == "_CLOSE" and self._open:
            self._open.pop()
        self._has_body |= token.type == "IF"
        # These two wait for the next token, since `a :-` is a fact, and `if a, then b` has a comma to spare.
        if token.type not in ("IF", "COMMA") or last is None:
            self._parser.feed_token(token)

    def _before(self, token: Token | None) -> None:
        """Feeds the parser what is implied between the last token and this one, or the end."""
        if not self._tokens:
            return
        last, kind = self._tokens[-1], token.type if token else "_DOT"
        is_in_list = bool(self._open) and self._open[-1][1]
        is_spare = (last.type, kind) in (("IF", "_DOT"), ("COMMA", "_THEN"))
        if last.type in ("IF", "COMMA") and len(self._tokens) > 1 and not is_spare:
            self._feed("_NEXT" if is_in_list and last.type == "COMMA" else last.type, last)
        elif last.type == "_OF" and kind != "_OPEN":
            self._open_bare_list(token or last)
        elif token and last.type in _ATOMS and kind in (*_ATOMS, "NOT", "NEGATION"):
            # Between the literals of a list or a body, the comma is optional.
            if is_in_list:
                self._feed("_NEXT", token)
            elif self._has_body and token.line == last.line:
                self._feed("COMMA", token)
        if self._open and self._open[-1][0].type == "_OF" and kind not in _IN_LISTS:
            self._close_bare_list(token or last, kind)

    def _open_bare_list(self, place: Token) -> None:
        """A list needs no parentheses if its group opens the statement."""
        starts = (at for at, each in enumerate(self._tokens) if each.type in ("BOUND", "QUANTIFIER", "BETWEEN"))
        if self._open or any(each.type not in _PREFIXES for each in self._tokens[: max(starts, default=0)]):
            raise Problem(place, _ENCLOSE)
        self._open.append((self._tokens[-1], True))
        self._feed("_OPEN", self._tokens[-1])

    def _close_bare_list(self, place: Token, kind: str) -> None:
        """Only the end of the statement or its condition may follow."""
        if kind not in ("_DOT", "IF", "BACK", "WHEN"):
            raise Problem(place, _ENCLOSE)
        self._open.pop()
        self._feed("_CLOSE", self._tokens[-1])

    def _feed(self, kind: str, place: Token) -> None:
        self._parser.feed_token(Token.new_borrow_pos(kind, place.value, place))

    def _next_line(self, index: int) -> int | None:
        """The line that the statement goes on at, if it does."""
        is_enclosed, last = any(token.type == "_OPEN" for token, _ in self._open[:1]), self._tokens[-1].type
        following = next_line(self._lines, index, skips_blanks=is_enclosed)
        if following is None:
            return None
        text = self._lines[following]
        if is_enclosed:
            return following
        if last not in _COMPLETE:
            # A whole rule at the same depth is more likely to follow an unfinished one than to finish it.
            is_own_rule = ":-" in code_of(text) and indent_of(text) <= indent_of(self._lines[self._first])
            return None if is_own_rule else following
        if last == "IF":
            return following if is_indented_body(self._lines, self._first, index) else None
        return following if is_before_operator(self._lines, index, self._is_name) else None

    def _unfinished(self, error: UnexpectedToken) -> Problem:
        if self._open and self._open[-1][0].type == "_OPEN":
            return Problem(self._open[-1][0], "this parenthesis is never closed")
        last = self._tokens[-1]
        end = Token("NAME", "", line=last.line, column=last.end_column)
        return Problem(end, self._explain(error, " before the end of the line"))

    def _explain(self, error: UnexpectedToken, where: str) -> str:
        # LALR merges states, so `expected` lists tokens that could not really come next.
        accepted, token = self._parser.choices(), error.token
        if "NAME" in accepted or "QUOTED" in accepted:
            is_keyword = token.isalpha() and token.type in ("NOT", "OR", "_OF", "BOUND")
            return f"expected a label{where}" + (
                "; a label named like a keyword needs double quotes" if is_keyword else ""
            )
        for kind, words in ("_OF", "`of`"), ("_EQUALS", "`=`"):
            if set(accepted) == {kind}:
                return f"expected {words}{where}"
        if token.type in ("_COLON", "_EQUALS"):
            return explain_character(token)
        if token.type == "_TO":
            return f"expected the end of the range{where}; a range has two ends"
        kinds = [each.type for each in self._tokens]
        if "_THEN" not in kinds and "WHEN" in kinds[: 1 + 2 * ("_COLON" in kinds)]:
            return f"expected `then`{where}"
        return f"expected an operator such as `and`, `or` or `:-`{where}"
