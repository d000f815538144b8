"""Parses each line of a rule file with grammars/rules.lark, and words the errors."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from importlib import resources
from operator import itemgetter
from typing import Any, NamedTuple

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken

from ...runtime.stored.format_rules import INDEX
from ..support.diagnostics import Diagnostic
from .source import Source


class Range(NamedTuple):
    """`first..last` in a list."""

    first: Token
    last: Token

    @property
    def column(self) -> int | None:
        return self.first.column

    @property
    def line(self) -> int | None:
        return self.first.line


# An index, a name or a range. Its `line` counts from 1 at the start of its statement.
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


class Include(NamedTuple):
    path: str
    column: int


class Unparsed(NamedTuple):
    """It may be a formula or a part of one, which only the labels' names can tell."""

    text: str


Line = Declaration | SoftmaxLine | OptionLine | Claim | Unparsed

LINEAR = "linear constraints are not supported; rules relate true and false labels"

_DECLARATION = re.compile(r"[\s\u200b\ufeff]*(?:labels|ordering)(?!:?\w)", re.IGNORECASE)
# The second form is a path without its quotes.
_INCLUDE = re.compile(
    r"""([\s\u200b\ufeff]*include\s+)(?:"([^"]+)"|('?[\w./\\-]+\.[a-z]\w*'?))\s*+\.?\s*(?:(?:#|//).*)?""", re.IGNORECASE
)

_QUOTED_OR_COMMENT = re.compile(r'"(?:[^"\\]|\\.)*+"?|(?:#|//).*')
_OPTION = re.compile(r"\W*option[\s\u200b\ufeff]*([^\s=:]*)\s*[=:]?\s*(.*)", re.IGNORECASE)

# The part of rules.lark that large files are made of: `head :- body` and `a or b`, with no range or odd space.
_NAME = r'(?:(?!(?:labels|ordering|softmax|option|at|exactly|not|of|or)\b|[0-9]+e)\w++(?::\w++)*+|"[^"\\]*+")'
_LITERAL = rf"(?:not ++)?{_NAME}"
_COMMON = re.compile(
    rf" *+(?:(?P<decimal>[0-9]++\.[0-9]++) ++|(?P<word>[a-z][0-9]++) ++)?(?P<first>{_LITERAL})"
    rf"(?:(?P<arrow> *+:- *+){_LITERAL}(?:(?:, *+| ++){_LITERAL})*+|(?: ++or ++{_LITERAL})*+)(?P<end>)\.? *+(?:#.*)?",
    re.IGNORECASE,
)
_COMMON_ATOM = re.compile(r'(?<!\w)(?!or\b)(?:(not) +)?(\w+(?::\w+)*|"[^"]*")', re.IGNORECASE)
# Neighbouring lines mostly share a tag, and a head or a body.
_RECENT_TOKENS = 256


class _Lines(Transformer[Token, Line | None]):
    """The rules of grammars/rules.lark. Each takes a list, since `v_args` would add a tenth to the time."""

    def start(self, parts: list[Line | None]) -> Line | None:
        return parts[0] if parts else None

    def labels(self, parts: list[Any]) -> Declaration:
        return Declaration(parts[0], tuple(parts[1:]))

    ordering = labels

    def softmax(self, parts: list[Any]) -> SoftmaxLine:
        return SoftmaxLine(parts[1], tuple(parts[2:]), declares=True)

    def softmax_of(self, parts: list[Any]) -> SoftmaxLine:
        return SoftmaxLine(parts[1], tuple(parts[2:]), declares=False)

    def option(self, parts: list[Token]) -> OptionLine:
        found = _OPTION.match(re.sub(r"\s//.*", "", parts[0]).rstrip().rstrip("\x1a").removesuffix(".").rstrip())
        assert found is not None
        return OptionLine(found[1], found[2], found.start(1) + 1, found.start(2) + 1)

    def statement(self, parts: list[Any]) -> Claim:
        tag, claim = parts
        return Claim._make((*claim[:-1], tag))

    def clause(self, atoms: list[Atom]) -> Claim:
        return Claim(atoms[0].column, tuple(atoms))

    def implication(self, parts: list[Any]) -> Claim:
        head, _, body = parts
        return Claim(head.column, (head,), body or (), has_head=True)

    def denial(self, parts: list[Any]) -> Claim:
        arrow, body = parts
        return Claim(arrow.column, (), body)

    def group(self, parts: list[Any]) -> Claim:
        bound, number, atoms, body = parts
        return Claim(bound.column, atoms, body or (), bound=bound, number=number)

    condition = itemgetter(1)
    more = literals = tuple
    literal = Atom._make
    range = Range._make


def grammar(name: str) -> str:
    return "".join(
        resources.files("shieldc.grammars").joinpath(each).read_text("utf-8") for each in (name, "words.lark")
    )


@cache
def _parser() -> Lark:
    return Lark(grammar("rules.lark"), start=["start", "more"], parser="lalr", lexer="basic", transformer=_Lines())


def parse_lines(source: Source, errors: list[Diagnostic], is_plain: bool) -> Iterator[tuple[int, Line | Include]]:
    """Each statement with its line number. A bad declaration is added to `errors`, and parsing goes on."""
    taken = 0
    for number, text in enumerate(source.lines, 1):
        if number <= taken:
            continue
        if not is_plain and (found := _INCLUDE.fullmatch(text)):
            path = found[2] or found[3].strip("'")
            if found[3]:
                errors.append(source.at(number, found.end(1) + 1, f'write `include "{path}"`'))
            yield number, Include(path, found.end(1) + 1)
            continue
        if found := _COMMON.fullmatch(text):
            yield number, _common_claim(found)
            continue
        try:
            line: object = _parser().parse(text, start="start")
        except (UnexpectedCharacters, UnexpectedToken) as error:
            if is_plain or _DECLARATION.match(text) or _opens_softmax(error):
                errors.append(source.at(number, *_explain(error, text)))
            else:
                yield number, Unparsed(text)
            continue
        if isinstance(line, (Declaration, SoftmaxLine)) and not is_plain:
            line, taken = _continued(line, source.lines, number)
        if isinstance(line, Line):
            yield number, line


def _common_claim(found: re.Match[str]) -> Claim:
    """What lark would make of the line, in a fraction of the time."""
    start, (decimal, word, _, arrow, _) = found.start("first"), found.groups()
    atoms = [
        _atom(each[1], each[2], *each.span()) for each in _COMMON_ATOM.finditer(found.string, start, found.start("end"))
    ]
    kind = "DECIMAL" if decimal else "WORD"
    tag = _token(kind, decimal or word, found.start("decimal" if decimal else "word")) if decimal or word else None
    if arrow:
        return Claim(start + 1, (atoms[0],), tuple(atoms[1:]), True, None, None, tag)
    return Claim(start + 1, tuple(atoms), tag=tag)


@lru_cache(_RECENT_TOKENS)
def _atom(negation: str | None, name: str, start: int, end: int) -> Atom:
    at = end - len(name)
    token = Token("QUOTED" if name[0] == '"' else "WORD", name, at, 1, at + 1)
    return Atom(_token("NOT", negation, start) if negation else None, token)


@lru_cache(_RECENT_TOKENS)
def _token(kind: str, text: str, start: int) -> Token:
    return Token(kind, text, start, 1, start + 1)


def _continued(line: Declaration | SoftmaxLine, lines: Sequence[str], first: int) -> tuple[Line, int]:
    """After a closing comma, with the lists on the next lines; and the number of the last."""
    last, entries = first, list(line.entries)
    indent = indent_of(lines[first - 1])
    while last < len(lines) and code_of(lines[last - 1]).rstrip().endswith(","):
        try:
            more: tuple[Entry, ...] = _parser().parse(lines[last], start="more")  # type: ignore[assignment]
        except (UnexpectedCharacters, UnexpectedToken):
            break
        commas, is_indented = code_of(lines[last]).count(","), indent_of(lines[last]) > indent
        if not is_indented and commas < len(more) - 1:
            break  # It is a rule, such as `never a`.
        if not commas and last == first and isinstance(line, Declaration):
            # It is a fact, unless it can only go on with the list.
            is_new = line.keyword.type == "LABELS" and more[-1] not in entries and not INDEX.fullmatch(str(more[-1]))
            if not (is_new and is_indented):
                break
        last += 1
        for token in (token for entry in more for token in (entry if isinstance(entry, Range) else [entry])):
            token.line = last - first + 1
        entries += more
    return line._replace(entries=tuple(entries)), last


def code_of(text: str) -> str:
    """Of the same length, with its comment blanked out and nothing that could be syntax in its quotes."""
    return _QUOTED_OR_COMMENT.sub(lambda found: ('"' if found[0][0] == '"' else " ") * len(found[0]), text)


def indent_of(text: str) -> int:
    expanded = text.expandtabs()
    return len(expanded) - len(expanded.lstrip())


_EXPECTED = {"WORD": "a label", "_OR": "`or`", "IF": "`:-`", "_OF": "`of`", "$END": "the end of the line"}
_BEFORE_LIST = re.compile(r"(?ai)\s*+(labels|ordering|softmax)(?:(?<=softmax)\s++[\w:]++)?\s*+([:=\[({])")
_FORMS = {"labels": "labels a, b, c", "ordering": "ordering a, b, c", "softmax": "softmax NAME: a, b, c"}
_CURLY_QUOTES = "\u201c\u201d\u201e\u2018\u2019"


def _explain(error: UnexpectedCharacters | UnexpectedToken, text: str) -> tuple[int, str]:
    code = code_of(text)
    if linear := re.search("[<>]=", code):
        return linear.start() + 1, LINEAR
    if curly := re.search(f"[{_CURLY_QUOTES}]", code):
        return curly.start() + 1, explain_character(curly[0])
    if stray := _BEFORE_LIST.match(code):
        return stray.start(2) + 1, f"unexpected `{stray[2]}`; write `{_FORMS[stray[1].casefold()]}`"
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
    if token.type == "_TO":
        message += "; a range has two ends, and stands in a list such as a group or a body"
    elif token.isalpha() and token.type != "WORD" and "WORD" in accepted:
        message += "; a label named like a keyword needs double quotes"
    return error.column, message


def _opens_softmax(error: UnexpectedCharacters | UnexpectedToken) -> bool:
    return any(isinstance(each, Token) and each.type == "SOFTMAX" for each in error.state.value_stack[:1])


def _explain_softmax(error: UnexpectedToken) -> str:
    if not _opens_softmax(error):
        return ""
    if not any(isinstance(each, Token) and each.type in ("_COLON", "_OF") for each in error.state.value_stack):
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
    return f"unexpected `{char}`; a name that holds it needs double quotes"
