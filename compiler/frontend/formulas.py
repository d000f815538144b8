"""Gives formulas their meaning: looks up labels and definitions, and makes statements of the clauses."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from lark import Token

from ...runtime.stored.format_rules import INDEX, format_name
from ...runtime.stored.rules import Statement
from ..support.diagnostics import Warn
from ..support.limits import MAX_FORMULA_DEPTH, Budget
from .ambiguities import ambiguities
from .clauses import Clausifier, Node, Part, TooLarge
from .formula_syntax import KEYWORDS, StatementParser
from .includes import Joined
from .names import BadLabel, Columns, folded, place_of, read_name, read_number
from .near_misses import rewordings
from .syntax import Entry, Range
from .trees import Ambiguity, Define, Problem, Rule, Tree, ambiguity

ASSUMED = "assume"

_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_DEFINITION = re.compile(r'[\s\u200b\ufeff]*define\s+("(?:[^"\\]|\\.)*"|[^\s=]+)\s*=', re.IGNORECASE)
_SYMBOL = re.compile("[¬∧∨⊕→⇒←↔⇔]")  # noqa: RUF001
# As a rule's name, one of these would lose its meaning without a word.
_NO_NAMES = ("never", "no", "assume", "if", "unless", "define", "softmax", "option", "include")
_MOST_SUGGESTIONS = 20


class FormulaReader:
    """`literals_of` gives those of a label or a range, and raises `BadLabel`."""

    def __init__(
        self,
        source: Joined,
        columns: Columns,
        budget: Budget,
        literals_of: Callable[[Entry], Iterable[int]],
        warn: Warn,
    ) -> None:
        self._source, self._columns, self._literals_of, self._warn = source, columns, literals_of, warn
        self._clausifier = Clausifier(budget)
        self._defined: dict[str, Node | None] = {}
        self._defined_at: dict[str, int] = {}
        self._defining: dict[int, str] = {}
        self._suggestions_left = _MOST_SUGGESTIONS
        # A label that a formula's clauses lose still counts towards the number of labels.
        self.literals: dict[int, Node] = {}

    def expect(self, number: int, text: str) -> None:
        """Notes the name that a line defines, if it does, so that an early use gets a better error."""
        if found := _DEFINITION.match(text):
            with suppress(BadLabel):
                self._defining[number] = folded(read_name(found[1]))
                self._defined_at.setdefault(self._defining[number], number)

    def is_special(self, word: str) -> bool:
        """Whether a word in a plain statement makes it a formula."""
        if word.casefold() in KEYWORDS or (not word.isascii() and _SYMBOL.search(word) and word[0] != '"'):
            return not self._columns.knows(word)
        return bool(self._defined_at) and folded(word.strip('"')) in self._defined_at

    def parser(self, number: int) -> StatementParser:
        _, file, line = self._source.locate(number)
        return StatementParser(file.lines, line - 1, self._columns.knows)

    def read(self, number: int, parser: StatementParser) -> tuple[list[Statement], Token | None]:
        """The statements, and their tag. Raises `Problem`."""
        try:
            parsed = parser.parse()
            node = self._meaning(parsed)
        except Problem as problem:
            if number in self._defining:  # Or its uses would be reported too.
                self._defined.setdefault(self._defining[number], None)
            if parser.taken == 1 and not isinstance(problem, Ambiguity) and (reworded := self.reworded(number)):
                raise Problem(problem.token, suggesting(str(problem), reworded)) from None
            raise
        for tree, doubt in ambiguities(parsed.tree):
            self._warn(self._source.at(*place_of(number, tree.token), doubt))
        if isinstance(parsed, Define):
            self._define(parsed.name, node, number)
            return [], None
        try:
            parts = self._clausifier.parts(node)
        except TooLarge as error:
            advice = "split it into smaller rules, or give a part of it a label of its own"
            place = Token("NAME", "", line=1, column=parser.column)
            raise Problem(place, f"spelling out this formula as clauses passes {error}; {advice}") from None
        parts = parts or [_always_true(node)]
        key, _, line = self._source.locate(number)
        tag, name = ASSUMED if parsed.assume else str(parsed.tag or ""), _rule_name(parsed.name)
        return [
            Statement(line, parser.column, *part, tag, name, key, "" if at else parser.text, continues=at > 0)
            for at, part in enumerate(parts)
        ], parsed.tag

    def _meaning(self, parsed: Rule | Define) -> Node:
        if isinstance(parsed, Rule) and parsed.name:
            self._check_name(parsed.name, parsed.tree)
        return self._node(parsed.tree, parsed.tree, is_body=False)

    def _check_name(self, name: Token, tree: Tree) -> None:
        """Refuses a rule's name that may have been meant as a part of the rule."""
        is_label = self._columns.knows(name) or (name.isdigit() and not self._columns.has_names)
        if is_label and tree.op not in ("->", ":-", "<->"):
            raise ambiguity(name, f"`{name}:`, since {name} is a label,", f"{name} :- {tree}", f'"{name}": {tree}')
        if name.casefold() in _NO_NAMES and not is_label:
            raise Ambiguity(name, f'`{name}:` would only name the rule; drop the colon, or write `"{name}":`')

    def _define(self, token: Token, node: Node, number: int) -> None:
        try:
            name = folded(read_name(token))
        except BadLabel as error:
            raise Problem(token, str(error)) from None
        if self._columns.knows(name):
            raise Problem(token, f"{format_name(name)} is a label; to tie it to a formula, write `{token} <-> ...`")
        if name in self._defined:
            raise Problem(
                token, f"{format_name(name)} is already defined, at {self._source.cite(self._defined_at[name])}"
            )
        self._defined[name] = node
        self._defined_at.setdefault(name, number)

    def _node(self, tree: Tree, whole: Tree, is_body: bool) -> Node:
        if tree.op == "atom":
            nodes = self._atom(tree.token)
            if len(nodes) > 1 and not is_body:
                raise ambiguity(
                    tree.token,
                    "a range stands in a list or a body, and here it",
                    f"all of ({tree})",
                    f"any of ({tree})",
                )
            return nodes[0] if len(nodes) == 1 else Node("and", tuple(nodes), depth=1)
        if tree.op == "group":
            return self._group(tree, whole)
        if isinstance(tree.token, Token) and tree.token.type == "COMMA" and not is_body:
            readings = (_with_commas_as(op, whole, tree) for op in ("and", "or"))
            raise ambiguity(tree.token, "a comma outside a body", *readings)
        if tree.op == "not" and isinstance(tree.args[0].token, Range):
            raise Ambiguity(
                tree.args[0].token, "`not` before a range could mean none of it or not all of it; write `none of`"
            )
        if tree.op in ("->", ":-"):
            body_at = 0 if tree.op == "->" else 1
            args = [self._node(arg, whole, is_body=at == body_at) for at, arg in enumerate(tree.args)]
            return _node_of(tree, "implies", args[body_at], args[1 - body_at])
        is_denial = tree.op == "not" and tree.token == ":-"
        args = [self._node(arg, whole, is_body or is_denial) for arg in tree.args]
        if tree.op == "not" and args[0].op == "literal":
            return Node("literal", literal=args[0].literal ^ 1)
        if tree.op == "<->":
            left, right = args
            return _node_of(tree, "and", _node_of(tree, "implies", left, right), _node_of(tree, "implies", right, left))
        return _node_of(tree, tree.op, *args)

    def _atom(self, entry: Entry) -> list[Node]:
        try:
            if not isinstance(entry, Range) and not INDEX.fullmatch(entry):
                name = folded(read_name(entry))
                if name in self._defined:
                    return [self._defined[name] or Node("literal")]
                if name in self._defined_at and not self._columns.knows(name):
                    place = self._source.cite(self._defined_at[name])
                    raise BadLabel(f"{format_name(name)} is used before its definition, at {place}, is complete")
            literals = list(self._literals_of(entry))
        except BadLabel as error:
            raise Problem(entry, str(error)) from None
        self.literals.update((each, Node("literal", literal=each)) for each in literals if each not in self.literals)
        return [self.literals[each] for each in literals]

    def _group(self, tree: Tree, whole: Tree) -> Node:
        members: list[Node] = []
        seen: set[object] = set()
        for arg in tree.args:
            for node in self._atom(arg.token) if arg.op == "atom" else [self._node(arg, whole, is_body=False)]:
                if (key := node.literal if node.op == "literal" else node) in seen:
                    raise Problem(arg.token, f"{arg} is in the group twice, so it is unclear how often it counts")
                seen.add(key)
                members.append(node)
        counts, size = list(map(_count, tree.counts)), len(members)
        fewest, most = counts[0] if counts else 0, counts[-1] if counts else 0
        if fewest > most:
            raise Problem(tree.counts[0], "these counts run backwards; swap them")
        spans = {"at most": (0, most), "at least": (fewest, max(size, fewest)), "any": (1, size), "all": (size, size)}
        fewest, most = spans.get(" ".join(str(tree.token).casefold().split()), (fewest, most))
        return _node_of(tree, "count", *members, allowed=range(fewest, most + 1))

    def reworded(self, number: int) -> str | None:
        """A bad line as it may have been meant."""
        self._suggestions_left -= 1
        _, file, line = self._source.locate(number)
        for text in rewordings(file.lines[line - 1], self._columns.knows) if self._suggestions_left >= 0 else ():
            with suppress(Problem):
                parsed = StatementParser([text], 0, self._columns.knows).parse()
                self._meaning(parsed)
                if not any(ambiguities(parsed.tree)):
                    return text
        return None


def suggesting(message: str, line: str) -> str:
    return f"{message.partition('; ')[0]}; did you mean `{line}`?"


def _node_of(tree: Tree, op: str, *args: Node, allowed: range = range(0)) -> Node:
    depth = 1 + max(arg.depth for arg in args)
    if depth > MAX_FORMULA_DEPTH:
        raise Problem(
            tree.token, f"with its definitions, this formula is nested past the limit of {MAX_FORMULA_DEPTH} levels"
        )
    return Node(op, args, allowed=allowed, depth=depth)  # type: ignore[arg-type]


def _always_true(node: Node) -> Part:
    return _always_true(node.args[0]) if node.args else Part((node.literal, node.literal ^ 1))


def _count(token: Token) -> int:
    if token.isascii() and token.isdigit():
        return read_number(token)
    if token.casefold() not in _NUMBERS:
        raise Problem(token, f"expected a whole number, in digits or as a word up to ten, found `{token}`")
    return _NUMBERS.index(token.casefold())


def _rule_name(token: Token | None) -> str:
    try:
        return "" if token is None else read_name(token) if token.type == "QUOTED" else str(token)
    except BadLabel as error:
        assert token is not None
        raise Problem(token, str(error)) from None


def _with_commas_as(op: str, tree: Tree, listed: Tree) -> Tree:
    args: Sequence[Tree] = [_with_commas_as(op, arg, listed) for arg in tree.args]
    return tree._replace(op=op if tree is listed else tree.op, args=tuple(args))
