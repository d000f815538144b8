"""A formula as it was written, before its names are looked up; and its printer."""

from typing import NamedTuple

from lark import Token, Transformer, v_args

from ..support.limits import MAX_FORMULA_DEPTH
from .syntax import Entry, Range


class Problem(Exception):
    """What is wrong, at a token."""

    def __init__(self, token: Entry, message: str) -> None:
        super().__init__(message)
        self.token = token


class Tree(NamedTuple):
    """An "atom", a "group", or an operator in its usual spelling, with its `args` in the order written.

    `token` is an atom's name or range, a group's first word, or an operator; for "and", a comma if it has one.
    """

    op: str
    token: Entry
    args: tuple["Tree", ...] = ()
    counts: tuple[Token, ...] = ()
    is_enclosed: bool = False
    depth: int = 0

    def __str__(self) -> str:
        args = [
            f"({each})" if len(each.args) > 1 and "group" not in (each.op, self.op) else str(each) for each in self.args
        ]
        if self.op == "atom":
            return "..".join(self.token) if isinstance(self.token, Range) else str(self.token)
        if self.op == "group":
            return " ".join([str(self.token), *" and ".join(self.counts).split(), f"of ({', '.join(args)})"])
        return f"not {args[0]}" if self.op == "not" else f" {self.op} ".join(args)


class Rule(NamedTuple):
    tree: Tree
    name: Token | None
    assume: Token | None
    tag: Token | None


class Define(NamedTuple):
    name: Token
    tree: Tree


class Ambiguity(Problem):
    """Its message already shows how to write each reading."""


def tree_of(op: str, token: Entry, *args: Tree, counts: tuple[Token, ...] = ()) -> Tree:
    depth = 1 + max(arg.depth for arg in args)
    if depth > MAX_FORMULA_DEPTH:
        raise Problem(token, f"this formula is nested past the limit of {MAX_FORMULA_DEPTH} levels")
    return Tree(op, token, args, counts, depth=depth)


def ambiguity(token: Entry, what: str, first: object, second: object) -> Problem:
    return Ambiguity(token, f"{what} is ambiguous; write `{first}` or `{second}`")


@v_args(inline=True)
class Trees(Transformer[Token, Rule | Define]):
    """The rules of grammars/formulas.lark."""

    def rule(self, name: Token | None, assume: Token | None, tag: Token | None, tree: Tree) -> Rule:
        return Rule(tree, name, assume, tag)

    def define(self, name: Token, tree: Tree) -> Define:
        return Define(name, tree)

    def never(self, token: Token, tree: Tree) -> Tree:
        if tree.op == ":-" and not tree.is_enclosed:
            return tree_of(":-", tree.token, tree_of("not", token, tree.args[0]), tree.args[1])
        return tree_of("not", token, tree)

    def forbid(self, token: Token, body: Tree) -> Tree:
        return tree_of("not", token, body)

    def equivalence(self, left: Tree, token: Token, right: Tree) -> Tree:
        if left.op == "<->" and not left.is_enclosed:
            both = tree_of("and", token, left, tree_of("<->", token, left.args[1], right))
            raise ambiguity(token, "a chain of `<->`", both, tree_of("<->", token, left, right))
        return tree_of("<->", token, left, right)

    def implies(self, left: Tree, token: Token, right: Tree) -> Tree:
        op = "->" if token.type == "ARROW" else ":-"
        if left.op in ("->", ":-") and not left.is_enclosed:
            inner = tree_of(left.op, token, left.args[0], tree_of(op, token, left.args[1], right))
            raise ambiguity(token, "a chain of implications", inner, tree_of(op, token, left, right))
        return tree_of(op, token, left, right)

    def conditional(self, token: Token, body: Tree, head: Tree) -> Tree:
        return tree_of("->", token, body, head)

    def disjunction(self, *parts: Tree | Token) -> Tree:
        return _joined("or", parts)

    def parity(self, *parts: Tree | Token) -> Tree:
        return _joined("xor", parts)

    def conjunction(self, *parts: Tree | Token) -> Tree:
        return _joined("and", parts)

    def negation(self, token: Token, tree: Tree) -> Tree:
        return tree_of("not", token, tree)

    def enclosed(self, tree: Tree) -> Tree:
        return tree._replace(is_enclosed=True)

    def atom(self, first: Token, last: Token | None = None) -> Tree:
        return Tree("atom", first if last is None else Range(first, last))

    def counted(self, bound: Token, *parts: Tree | Token) -> Tree:
        counts = tuple(each for each in parts if isinstance(each, Token) and each.type == "NAME")
        return tree_of("group", bound, *(each for each in parts if isinstance(each, Tree)), counts=counts)


def _joined(op: str, parts: tuple[Tree | Token, ...]) -> Tree:
    tokens = [each for each in parts if isinstance(each, Token)]
    token = next((each for each in tokens if each.type == "COMMA"), tokens[0])
    return tree_of(op, token, *(each for each in parts if isinstance(each, Tree)))
