"""Looks up the labels and definitions in a formula, and makes statements of its clauses."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

from lark import Token

from ...runtime.stored.format_rules import INDEX
from ...runtime.stored.rules import NEXT, PREVIOUS, Statement, label_of
from ..support.diagnostics import Warn
from ..support.limits import MAX_FORMULA_DEPTH, Budget
from .ambiguities import ambiguities
from .clauses import Clausifier, Node, Part, TooLarge
from .gates import GateList
from .includes import JoinedSource
from .line_breaks import SPACE
from .names import BadLabel, Columns, error_at, folded, place_of, read_name, read_number, unquoted
from .parser import EXPECTED_OPERATOR
from .steps import shifted
from .syntax_tree import Define, Range, Rule, StatementError, Tree, ambiguous

ASSUMED = "assume"

_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_DEFINITION = re.compile(rf'{SPACE}*+(?:define|output)\s+("[^"]*"|[^\s=]+)\s*=', re.IGNORECASE)
# As a rule's name, one of these would silently lose its meaning.
_NO_NAMES = ("never", "no", "assume", "if", "unless", "define", "softmax", "option", "include")


class FormulaReader:
    """Its methods raise `StatementError`."""

    def __init__(self, source: JoinedSource, columns: Columns, budget: Budget, warn: Warn) -> None:
        self._source, self._columns, self._warn = source, columns, warn
        self._clausifier = Clausifier(budget)
        self._definitions: dict[str, Node] = {}
        self.outputs = GateList()
        # A label that drops out of a formula's clauses still counts towards the number of labels.
        self.labels: set[int] = set()

    @cached_property
    def _definition_lines(self) -> dict[str, int]:
        """For error messages: the first line that defines each name."""
        lines = enumerate((text for part in self._source.parts for text in part.source.lines), 1)
        found = [(folded(unquoted(match[1])), number) for number, text in lines if (match := _DEFINITION.match(text))]
        return dict(reversed(found))

    def skip_definition(self, text: str) -> None:
        """After an error on this line, so that the uses of a name that it defines are not reported too."""
        if (found := _DEFINITION.match(text)) and not self._columns.knows(unquoted(found[1])):
            self._definitions.setdefault(folded(unquoted(found[1])), Node("literal"))

    def defined(self, token: str) -> Node | None:
        return (
            self._definitions.get(folded(unquoted(token))) if self._definitions and not INDEX.fullmatch(token) else None
        )

    def define(self, definition: Define, tokens: Sequence[Token], line: int, key: str) -> None:
        token, node = definition.name, self.meaning(definition.tree)
        is_output = definition.keyword.type == "OUTPUT"
        if self._columns.knows(_name(token)):
            advice = "choose another name" if is_output else f"to tie it to a formula, write `{token} <-> ...`"
            raise StatementError(token, f"{token} is a label; {advice}")
        if self.defined(token):
            raise StatementError(token, f"{token} is already defined, at {self._place_of_definition(token)}")
        try:
            node = (
                self.outputs.add_output(node, str(_name(token)), _one_line(tokens[3:]), line, key)
                if is_output
                else node
            )
        except BadLabel as error:
            raise StatementError(token, str(error)) from None
        except TooLarge as error:
            raise StatementError(token, f"the outputs up to this one pass {error}") from None
        self._definitions[folded(unquoted(token))] = node

    def _place_of_definition(self, token: Token) -> str:
        number = self._definition_lines.get(folded(unquoted(token)))
        return self._source.cite(number) if number else ""

    def statements(self, rule: Rule, tokens: Sequence[Token], line: int, key: str) -> list[Statement]:
        name, node = self._rule_name(rule.name, rule.tree) if rule.name else "", self.meaning(rule.tree)
        try:
            parts = self._clausifier.parts(node) or [_always_true(node)]
        except TooLarge as error:
            advice = "split it into smaller rules, or give a part of it a label of its own"
            raise StatementError(tokens[0], f"expanding this formula to clauses passes {error}; {advice}") from None
        tag, text = ASSUMED if rule.assume else str(rule.tag or ""), _one_line(tokens[2:] if rule.name else tokens)
        return [
            Statement(line, place_of(tokens[0])[1], *part, tag, name, key, "" if at else text, continues=at > 0)
            for at, part in enumerate(parts)
        ]

    def _rule_name(self, name: Token, tree: Tree) -> str:
        """Refuses one that may have been meant as a part of the rule."""
        is_label = self._columns.knows(name) or (name.isdigit() and not self._columns.has_names)
        if is_label and tree.op not in ("->", ":-", "<->"):
            raise ambiguous(name, f"`{name}:`, since {name} is a label,", f"{name} :- {tree}", f'"{name}": {tree}')
        if name.casefold() in _NO_NAMES and not is_label:
            raise StatementError(name, f'`{name}:` would only name the rule; drop the colon, or write `"{name}":`')
        return _name(name) if name.type == "QUOTED" else str(name)

    def meaning(self, tree: Tree) -> Node:
        self._whole = tree
        node = self._node(tree)
        for part, message in ambiguities(tree):
            self._warn(error_at(self._source, part.token, message))
        return node

    def _node(self, tree: Tree, body_of: Token | None = None) -> Node:
        """`body_of` is the operator whose body the tree is in. Only there does a list mean `and`."""
        op, token = tree.op, tree.token
        if op == "atom":
            nodes = self._atom(token)
            if len(nodes) > 1 and not body_of:
                what = "a range stands in a list or a body, and here it"
                raise ambiguous(token, what, f"all of ({tree})", f"any of ({tree})")
            return nodes[0] if len(nodes) == 1 else Node("and", tuple(nodes), depth=1)
        if op == "group":
            return self._group(tree)
        if op == "step":
            try:
                return shifted(self._node(tree.args[0]), PREVIOUS if token.type == "PREVIOUS" else NEXT)
            except BadLabel as error:
                raise StatementError(token, str(error)) from None
        if token.type == "COMMA" and not body_of:
            readings = (_with_commas_as(each, self._whole, tree) for each in ("and", "or"))
            raise ambiguous(token, "a comma outside a body", *readings)
        is_negation = op == "not" and token.type != "COLON_DASH"
        if is_negation and tree.args[0].op == "atom" and isinstance(listed := tree.args[0].token, Range):
            raise StatementError(listed, "`not` before a range could mean none of it or not all of it; write `none of`")
        if op == "->":
            return _node_of(tree, "implies", self._node(tree.args[0], token), self._node(tree.args[1]))
        if op == ":-":
            head = self._node(tree.args[0])
            return _node_of(tree, "implies", self._node(tree.args[1], token), head)
        args = [self._node(arg, token if token.type == "COLON_DASH" else body_of) for arg in tree.args]
        if op == "unseparated" and (str(body_of) != ":-" or _spans_lines(tree)):
            raise StatementError(token, f"{EXPECTED_OPERATOR}, found `{token}`")
        if is_negation and args[0].op == "literal":
            return Node("literal", literal=args[0].literal ^ 1)
        if op == "<->":
            return _node_of(tree, "and", _node_of(tree, "implies", *args), _node_of(tree, "implies", *args[::-1]))
        return _node_of(tree, "and" if op == "unseparated" else op, *args)

    def _atom(self, token: Token) -> list[Node]:
        if node := self.defined(token):
            return [node]
        try:
            literals = self._columns.literals(token)
        except BadLabel as error:
            place = self._place_of_definition(token)
            message = f"{token} is used before its definition, at {place}" if place else str(error)
            raise StatementError(token, message) from None
        self.labels.update(map(label_of, literals))
        return [Node("literal", literal=each) for each in literals]

    def _group(self, tree: Tree) -> Node:
        members: dict[object, Node] = {}
        for arg in tree.args:
            for node in self._atom(arg.token) if arg.op == "atom" else [self._node(arg)]:
                if (key := node.literal if node.op == "literal" else node) in members:
                    what = self._columns.spelled([label_of(node.literal)]) if isinstance(arg.token, Range) else arg
                    raise StatementError(arg.token, f"{what} is in the group twice, so its count is unclear")
                members[key] = node
        counts = list(map(_count, tree.counts)) or [0]
        fewest, most, size = counts[0], counts[-1], len(members)
        if fewest > most:
            raise StatementError(tree.counts[0], "these counts run backwards; swap them")
        spans = {"at most": (0, most), "at least": (fewest, max(size, fewest)), "any": (1, size), "all": (size, size)}
        fewest, most = spans.get(" ".join(tree.token.casefold().split()), (fewest, most))
        return _node_of(tree, "count", *members.values(), allowed=range(fewest, most + 1))


def _spans_lines(literals: Tree) -> bool:
    """Whether only a line break separates two of them."""
    return any((left.args or [left])[0].token.line != right.token.line for left, right in pairwise(literals.args))


def _name(token: Token) -> str:
    try:
        return read_name(token)
    except BadLabel as error:
        raise StatementError(token, str(error)) from None


def _one_line(tokens: Sequence[Token]) -> str:
    """The rule as it was written, without its comments, line breaks and full stop."""
    words = [str(tokens[0])]
    for last, token in pairwise(tokens):
        is_apart = last.line != token.line or last.end_pos != token.start_pos
        words.append(f" {token}" if is_apart and token.type != "RPAR" and last.type != "LPAR" else token)
    return "".join(words).removesuffix(".").rstrip()


def _node_of(tree: Tree, op: str, *args: Node, allowed: range = range(0)) -> Node:
    depth = 1 + max(arg.depth for arg in args)
    if depth > MAX_FORMULA_DEPTH:
        message = f"with its definitions, this formula is nested past the limit of {MAX_FORMULA_DEPTH} levels"
        raise StatementError(tree.token, message)
    return Node(op, args, allowed=allowed, depth=depth)  # type: ignore[arg-type]


def _always_true(node: Node) -> Part:
    return _always_true(node.args[0]) if node.args else Part((node.literal, node.literal ^ 1))


def _count(token: Token) -> int:
    if token.isascii() and token.isdigit():
        return read_number(token)
    if token.casefold() not in _NUMBERS:
        raise StatementError(token, f"expected a whole number, in digits or as a word up to ten, found `{token}`")
    return _NUMBERS.index(token.casefold())


def _with_commas_as(op: str, tree: Tree, listed: Tree) -> Tree:
    args = tuple(_with_commas_as(op, arg, listed) for arg in tree.args)
    return tree._replace(op=op if tree is listed else tree.op, args=args)
