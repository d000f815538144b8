"""Parses each line of a rule file with grammars/rules.lark, and words the errors."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from importlib import resources
from typing import NamedTuple

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args

from ..diagnostics import Diagnostic
from .source import Source


class Range(NamedTuple):
    """`first..last` in a list."""

    first: Token
    last: Token

    @property
    def column(self) -> int | None:
        return self.first.column


# An index, a name or a range.
Entry = Token | Range


class Atom(NamedTuple):
    """A literal as written. Only in a list can `token` be a range."""

    negation: Token | None
    token: Entry

    @property
    def column(self) -> int:
        return (self.negation or self.token).column or 1


class Declaration(NamedTuple):
    """A `labels` or `ordering` line."""

    keyword: Token
    entries: tuple[Entry, ...]


class SoftmaxLine(NamedTuple):
    """A softmax head. Its entries are new columns if it `declares`, and else columns declared elsewhere."""

    name: Token | None
    entries: tuple[Entry, ...]
    declares: bool


class OptionLine(NamedTuple):
    """An `option` line, with the columns where its name and its value start."""

    name: str
    value: str
    column: int
    value_column: int


class Claim(NamedTuple):
    """Any other statement, before its names are looked up."""

    column: int
    atoms: tuple[Atom, ...]
    condition: tuple[Atom, ...] = ()
    has_head: bool = False
    bound: Token | None = None
    number: Token | None = None
    tag: Token | None = None


Line = Declaration | SoftmaxLine | OptionLine | Claim

_OPTION = re.compile(r"\W*option[\s\u200b\ufeff]*([^\s=:]*)\s*[=:]?\s*(.*)", re.IGNORECASE)


@v_args(inline=True)
class _Lines(Transformer[Token, Line | None]):
    def start(self, line: Line | None = None) -> Line | None:
        return line

    def labels(self, keyword: Token, *entries: Entry) -> Declaration:
        return Declaration(keyword, entries)

    ordering = labels

    def softmax(self, _: Token, name: Token, *entries: Entry) -> SoftmaxLine:
        return SoftmaxLine(name, entries, declares=True)

    def softmax_of(self, _: Token, name: Token | None, *entries: Entry) -> SoftmaxLine:
        return SoftmaxLine(name, entries, declares=False)

    def option(self, text: Token) -> OptionLine:
        found = _OPTION.match(text.rstrip().rstrip("\x1a").removesuffix(".").rstrip())
        assert found is not None
        return OptionLine(found[1], found[2], found.start(1) + 1, found.start(2) + 1)

    def statement(self, tag: Token | None, claim: Claim) -> Claim:
        return claim if tag is None else claim._replace(tag=tag)

    def clause(self, *atoms: Atom) -> Claim:
        return Claim(atoms[0].column, atoms)

    def implication(self, head: Atom, _: Token, body: tuple[Atom, ...] | None) -> Claim:
        return Claim(head.column, (head,), body or (), has_head=True)

    def denial(self, arrow: Token, body: tuple[Atom, ...]) -> Claim:
        return Claim(arrow.column or 1, (), body)

    def group(self, bound: Token, number: Token, atoms: tuple[Atom, ...], body: tuple[Atom, ...] | None) -> Claim:
        return Claim(bound.column or 1, atoms, body or (), bound=bound, number=number)

    def condition(self, _: Token, body: tuple[Atom, ...]) -> tuple[Atom, ...]:
        return body

    def literals(self, *atoms: Atom) -> tuple[Atom, ...]:
        return atoms

    def literal(self, negation: Token | None, token: Entry) -> Atom:
        return Atom(negation, token)

    def range(self, first: Token, last: Token) -> Range:
        return Range(first, last)


@cache
def _parser() -> Lark:
    grammar = resources.files("shieldc.grammars").joinpath("rules.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", lexer="basic", transformer=_Lines())


def parse_lines(source: Source, errors: list[Diagnostic]) -> Iterator[tuple[int, Line]]:
    """The statements with their line numbers. A bad line is added to `errors`, and parsing goes on."""
    for number, text in enumerate(source.lines, 1):
        try:
            line: object = _parser().parse(text)
        except (UnexpectedCharacters, UnexpectedToken) as error:
            errors.append(source.at(number, *_explain(error, text)))
        else:
            if isinstance(line, Line):
                yield number, line


_QUOTED_OR_COMMENT = re.compile(r'"(?:[^"\\]|\\.)*"|#.*')
_EXPECTED = {"WORD": "a label", "_OR": "`or`", "IF": "`:-`", "_OF": "`of`", "$END": "the end of the line"}
_CURLY_QUOTES = "\u201c\u201d\u201e\u2018\u2019"


def _explain(error: UnexpectedCharacters | UnexpectedToken, text: str) -> tuple[int, str]:
    code = _QUOTED_OR_COMMENT.sub(lambda found: " " * len(found[0]), text)
    if linear := re.search("[<>]=", code):
        return linear.start() + 1, "linear constraints are not supported; rules relate true and false labels"
    if curly := re.search(f"[{_CURLY_QUOTES}]", code):
        return curly.start() + 1, explain_character(curly[0])
    if isinstance(error, UnexpectedCharacters):
        return error.column, explain_character(error.char)
    token = error.token
    if advice := _explain_softmax(error):
        return (token.end_column or 1) if token.type == "$END" else error.column, advice
    if token.type == "_COLON":
        return error.column, explain_character(":")
    # LALR merges states, so `expected` lists tokens that could not really come next.
    accepted = error.accepts or error.expected
    expected = " or ".join(words for kind, words in _EXPECTED.items() if kind in accepted)
    if token.type == "$END":
        return token.end_column or 1, f"expected {expected} before the end of the line"
    message = f"expected {expected}, found `{token}`"
    if ":-" in code and (token.type == "_OR" or (token.type == "IF" and "_OR" in accepted)):
        message += "; a rule has one head, and `or` does not mix with `:-`"
    elif token.type == "_TO":
        message += "; a range has two ends, and stands in a list such as a group or a body"
    elif token.isalpha() and token.type != "WORD" and "WORD" in accepted:
        message += "; a label named like a keyword needs double quotes"
    return error.column, message


def _explain_softmax(error: UnexpectedToken) -> str:
    opening, *rest = error.state.value_stack or [None]
    if not (isinstance(opening, Token) and opening.type == "SOFTMAX"):
        return ""
    if not any(isinstance(each, Token) and each.type in ("_COLON", "_OF") for each in rest):
        return "expected `softmax NAME: a, b, c`, with a space after the colon, or `softmax of a, b, c`"
    return "a class of a softmax head cannot be negated" if error.token.type == "NOT" else ""


def explain_character(char: str) -> str:
    if char == '"':
        return "this quote is never closed"
    if char in _CURLY_QUOTES + "'":
        return 'names are quoted with straight double quotes (")'
    if not char.isascii() or not char.isprintable():
        shown = f"U+{ord(char):04X} {unicodedata.name(char, '')}".rstrip()
        return f"unexpected character {shown}; a name that holds it needs double quotes"
    hint = "negate with `not`; " if char in "-~!" else ""
    return f"unexpected `{char}`; {hint}a name that holds it needs double quotes"
