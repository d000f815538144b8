"""Turns a formula into clauses over the labels themselves, by distributing `or` over `and`.

    a or b -> c and not d       ->      c :- a;  c :- b;  not d :- a;  not d :- b

Tseitin's encoding is linear, but needs variables that the network gives no scores for. So the work is counted, and
a formula that passes the limits is refused. A group of literals that is a whole rule or a head is kept.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, combinations
from typing import Literal, NamedTuple

from ...runtime.stored.rules import Bound
from ..support.limits import Budget

# Each is a set of literals.
_Clauses = list[frozenset[int]]
_FALSE: _Clauses = [frozenset()]
_MAX_FOR_SUBSUMPTION = 64
# What a call costs, as literals copied.
_COST_OF_A_CALL = 20


@dataclass(frozen=True, eq=False)
class Node:
    """A "count" is true if the number of its true args is `allowed`. "implies" has its body first."""

    op: Literal["literal", "not", "and", "or", "xor", "implies", "count"]
    args: tuple["Node", ...] = ()
    literal: int = 0
    allowed: range = range(0)
    depth: int = 0

    def literals(self) -> Iterator[int]:
        """In the order written."""
        return chain.from_iterable(map(Node.literals, self.args)) if self.args else iter([self.literal])


class Part(NamedTuple):
    """The fields of a `Statement`."""

    literals: tuple[int, ...]
    condition: tuple[int, ...] = ()
    bound: Bound | None = None
    count: int = 1  # type: ignore[assignment]


class TooLarge(Exception):
    """Its message names the limit."""


class Clausifier:
    """For all the formulas of a file, which share the budget."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._rules = self._literals = self._work = 0
        self._of = cache(self._clauses)

    def parts(self, node: Node) -> list[Part]:
        """Empty if it is always true."""
        found = list(dict.fromkeys(self._parts(node, _FALSE, set())))
        self._rules += len(found)
        self._literals += sum(len(part.literals) + len(part.condition) for part in found)
        if passed := self._budget.passed(self._rules, self._literals):
            raise TooLarge(passed)
        return found

    def _parts(self, node: Node, escapes: _Clauses, seen: set[Node]) -> Iterator[Part]:
        """Statements for "the node or all of `escapes`". Literals from bodies stay in the conditions."""
        self._spend(_COST_OF_A_CALL)
        if node in seen or not escapes:
            return
        seen.add(node)
        if node.op == "and":
            for arg in node.args:
                yield from self._parts(arg, escapes, seen)
        elif node.op == "implies":
            yield from self._parts(node.args[1], self._any([escapes, self._of(node.args[0], False)]), set())
        elif groups := list(_groups(node)):
            self._spend(len(escapes) * (len(groups[0].literals) + max(map(len, escapes)) + _COST_OF_A_CALL))
            yield from (group._replace(condition=_negated(each)) for each in escapes for group in groups)
        elif node.op == "not" and node.args[0].op == "and":
            yield from (Part((), _negated(each)) for each in self._any([escapes, self._of(node, True)]))
        else:
            claims = self._of(node, True)
            self._spend_on_product(claims, escapes)
            for claim in claims:
                opposed = set(_negated(claim))
                yield from (
                    Part(tuple(sorted(claim)), _negated(each - claim)) for each in escapes if opposed.isdisjoint(each)
                )

    def _clauses(self, node: Node, is_true: bool) -> _Clauses:
        if node.op == "literal":
            return [frozenset([node.literal ^ (not is_true)])]
        if node.op == "not":
            return self._of(node.args[0], not is_true)
        if node.op == "xor":
            return self._parity(node.args)[is_true]
        if node.op == "count":
            size, fewest, most = len(node.args), node.allowed.start, node.allowed.stop - 1
            counts = (fewest, size - most) if is_true else (size - fewest + 1, most + 1)
            bounds = [self._at_least(counts[0], node.args, is_true), self._at_least(counts[1], node.args, not is_true)]
            return self._all(bounds) if is_true else self._any(bounds)
        args = [self._of(arg, is_true != (node.op == "implies" and not at)) for at, arg in enumerate(node.args)]
        return self._all(args) if (node.op == "and") == is_true else self._any(args)

    def _parity(self, args: Sequence[Node]) -> tuple[_Clauses, _Clauses]:
        """That an even number are true, and that an odd number are. By halves, so that a refusal comes early."""
        if len(args) == 1:
            return self._of(args[0], False), self._of(args[0], True)
        even, odd = self._parity(args[: len(args) // 2])
        other_even, other_odd = self._parity(args[len(args) // 2 :])
        return (
            self._all([self._any([even, other_odd]), self._any([odd, other_even])]),
            self._all([self._any([odd, other_odd]), self._any([even, other_even])]),
        )

    def _at_least(self, count: int, args: Sequence[Node], is_true: bool) -> _Clauses:
        if count <= 0 or count > len(args):
            return [] if count <= 0 else _FALSE
        size = len(args) - count + 1
        # With a smaller side over 64 the number is past any limit, and slow to work out.
        self._spend(math.comb(len(args), min(size, len(args) - size, 64)) * (size + _COST_OF_A_CALL // 2))
        members = [self._of(arg, is_true) for arg in args]
        return self._all(self._any(chosen) for chosen in combinations(members, size))

    def _all(self, operands: Iterable[_Clauses]) -> _Clauses:
        clauses = list(dict.fromkeys(chain.from_iterable(operands)))
        self._spend(len(clauses))
        if len(clauses) > _MAX_FOR_SUBSUMPTION:
            return clauses
        self._spend(len(clauses) ** 2 // 4)
        return [clause for clause in clauses if not any(map(clause.__gt__, clauses))]

    def _any(self, operands: Sequence[_Clauses]) -> _Clauses:
        joined = frozenset().union(*(each[0] for each in operands if len(each) == 1))
        self._spend(len(joined))
        clauses = [joined] if joined.isdisjoint(literal ^ 1 for literal in joined) else []
        for others in sorted((each for each in operands if len(each) != 1), key=len):
            self._spend_on_product(clauses, others)
            opposed = [{literal ^ 1 for literal in clause} for clause in clauses]
            pairs = zip(clauses, opposed, strict=True)
            clauses = self._all(
                [[one | other for one, negated in pairs for other in others if negated.isdisjoint(other)]]
            )
        return clauses

    def _spend_on_product(self, left: _Clauses, right: _Clauses) -> None:
        self._spend(len(left) * sum(map(len, right)) + len(right) * sum(map(len, left)) + len(left) * len(right))

    def _spend(self, literals: int) -> None:
        self._work += literals
        if self._work > 2 * self._budget.literals:
            raise TooLarge(f"the limit of {self._budget.literals:,} literals in all rules (it grows with --max-rules)")


def _groups(node: Node) -> Iterator[Part]:
    """The node as groups, if it counts distinct literals or negates a count that has one bound."""
    counting = node.args[0] if node.op == "not" else node
    literals = tuple(arg.literal for arg in counting.args if arg.op == "literal")
    if counting.op != "count" or len(set(literals)) < len(counting.args):
        return
    fewest, most, size = counting.allowed.start, counting.allowed.stop - 1, len(literals)
    if node is not counting:
        if fewest and most < size:
            return
        fewest, most = (0, fewest - 1) if fewest else (most + 1, max(size, most + 1))
    if fewest == most:
        yield Part(literals, (), "exactly" if fewest else "at most", fewest)
        return
    if fewest > 0 or most >= size:
        yield Part(literals, (), "at least", fewest)
    if most < size:
        yield Part(literals, (), "at most", most)


def _negated(literals: Iterable[int]) -> tuple[int, ...]:
    return tuple(sorted(literal ^ 1 for literal in literals))
