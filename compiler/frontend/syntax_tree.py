"""Declarations and rules as they were written, before their names are looked up."""

from operator import itemgetter
from typing import Any, NamedTuple

from lark import Token, Transformer

from ..support.limits import MAX_FORMULA_DEPTH


class StatementError(Exception):
    def __init__(self, token: Token, message: str) -> None:
        super().__init__(message)
        self.token = token


class Range(Token):
    """`first..last`."""

    ends: list[Token]


class Declaration(NamedTuple):
    """Its `kind` is "labels", "ordering", "softmax" or "softmax of". `items` are its names, ranges and commas."""

    kind: str
    keyword: Token
    name: Token | None
    items: list[Token]

    @property
    def entries(self) -> list[Token]:
        return [item for item in self.items if item.type != "COMMA"]


class Tree(NamedTuple):
    """An "atom", a "group", literals that are "unseparated", or an operator, with its `args` in the order written.

    `token` is an atom's name or range, a group's first word, or the operator; for "and", a comma if it has one.
    """

    op: str
    token: Token
    args: tuple["Tree", ...] = ()
    counts: tuple[Token, ...] = ()
    is_enclosed: bool = False
    depth: int = 0

    def __str__(self) -> str:
        args = [
            f"({each})" if len(each.args) > 1 and "group" not in (each.op, self.op) else str(each) for each in self.args
        ]
        if self.op == "group":
            return " ".join([self.token, *" and ".join(self.counts).split(), f"of ({', '.join(args)})"])
        if len(args) > 1:
            return (" " if self.op == "unseparated" else f" {self.op} ").join(args)
        return f"{self.token if self.op == 'step' else self.op} {args[0]}" if args else str(self.token)


class Rule(NamedTuple):
    name: Token | None
    assume: Token | None
    tag: Token | None
    tree: Tree


class Define(NamedTuple):
    """Its keyword is `define` or `output`."""

    keyword: Token
    name: Token
    tree: Tree


def ambiguous(token: Token, what: str, first: object, second: object) -> StatementError:
    return StatementError(token, f"{what} is ambiguous; write `{first}` or `{second}`")


def _tree(op: str, token: Token, *args: Tree, counts: tuple[Token, ...] = ()) -> Tree:
    depth = 1 + max(arg.depth for arg in args)
    if depth > MAX_FORMULA_DEPTH:
        raise StatementError(token, f"this formula is nested past the limit of {MAX_FORMULA_DEPTH} levels")
    return Tree(op, token, args, counts, depth=depth)


class TreeBuilder(Transformer[Token, Any]):
    """Builds each rule of grammars/rules.lark from its parts. One with no method here is an operator of that name."""

    def __default__(self, op: str, parts: list[Any], meta: object) -> Any:
        if op.startswith("_"):  # lark splices these into their parents.
            return super().__default__(op, parts, meta)  # type: ignore[no-untyped-call]
        tokens = [each for each in parts if isinstance(each, Token)]
        args = [each for each in parts if isinstance(each, Tree)]
        token = next((each for each in tokens if each.type == "COMMA"), tokens[0] if tokens else args[1].token)
        if op == "group":
            members = [each for arg in args for each in (arg.args if arg.op == "unseparated" else [arg])]
            return _tree(op, tokens[0], *members, counts=tuple(tokens[1::2]))
        return _tree("->" if op == "conditional" else str(op), token, *args)

    rule, define, fact = Rule._make, Define._make, itemgetter(0)

    def declaration(self, parts: list[Token]) -> Declaration:
        keyword, *items = parts
        if keyword.type != "SOFTMAX":
            return Declaration(keyword.casefold(), keyword, None, items)
        name = None if items[0].type == "OF" else items.pop(0)
        return Declaration("softmax of" if items[0].type == "OF" else "softmax", keyword, name, items[1:])

    def range(self, ends: list[Token]) -> Range:
        token = Range.new_borrow_pos("RANGE", "..".join(ends), ends[0])
        token.ends = ends
        return token

    def atom(self, parts: list[Token]) -> Tree:
        return Tree("atom", parts[0])

    def enclosed(self, parts: list[Tree]) -> Tree:
        return parts[0]._replace(is_enclosed=True)

    def never(self, parts: list[Any]) -> Tree:
        token, tree = parts
        if tree.op == ":-" and not tree.is_enclosed:
            return _tree(":-", tree.token, _tree("not", token, tree.args[0]), tree.args[1])
        return _tree("not", token, tree)

    def equivalence(self, parts: list[Any]) -> Tree:
        left, token, right = parts
        if left.op == "<->" and not left.is_enclosed:
            both = _tree("and", token, left, _tree("<->", token, left.args[1], right))
            raise ambiguous(token, "a chain of `<->`", both, _tree("<->", token, left, right))
        return _tree("<->", token, left, right)

    def implies(self, parts: list[Any]) -> Tree:
        left, token, right = parts
        op = "->" if token.type in ("ARROW", "IMPLIES") else ":-"
        if left.op in ("->", ":-") and not left.is_enclosed:
            inner = _tree(left.op, token, left.args[0], _tree(op, token, left.args[1], right))
            raise ambiguous(token, "a chain of implications", inner, _tree(op, token, left, right))
        return _tree(op, token, left, right)
