"""A circuit of the plan's ops. Nodes are interned, so equal subexpressions are built once."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from ...runtime.stored.plan import Op

Leaf = Literal["score", "floor", "ceiling"]
Lattice = Literal["min", "max"]
LEAVES = frozenset({"score", "floor", "ceiling"})


class Node(Struct, frozen=True, gc=False):
    """The `args` of a leaf are its column; those of any other node are earlier nodes."""

    op: Leaf | Op
    args: tuple[int, ...]

    @property
    def is_leaf(self) -> bool:
        return self.op in LEAVES


@dataclass
class Circuit:
    nodes: list[Node] = field(default_factory=list)
    # For each stratum, the node that holds the corrected score of each of its heads.
    strata: list[dict[int, int]] = field(default_factory=list)
    _numbers: dict[Node, int] = field(default_factory=dict)

    def leaf(self, kind: Leaf, column: int) -> int:
        return self._intern(Node(kind, (column,)))

    def negation(self, node: int) -> int:
        return self._intern(Node("not", (node,)))

    def negations(self, nodes: Iterable[int]) -> dict[int, int]:
        """Of minima and maxima of leaves and their negations, by De Morgan's laws: only leaves are negated."""
        dual: dict[int, int] = {}
        for number, node in enumerate(self.nodes[: max(nodes, default=-1) + 1]):
            if node.is_leaf or node.op == "not":
                dual[number] = self.negation(number) if node.is_leaf else node.args[0]
            else:
                dual[number] = self.combine("min" if node.op == "max" else "max", map(dual.__getitem__, node.args))
        return dual

    def combine(self, op: Op, operands: Iterable[int]) -> int:
        """An operand that is given twice counts once."""
        args = tuple(sorted(set(operands)))
        return args[0] if len(args) == 1 else self._intern(Node(op, args))

    def arithmetic(self, op: Literal["add", "sub"], left: int, right: int) -> int:
        return self._intern(Node(op, (left, right)))

    def exclusive(self, operands: Iterable[int]) -> list[int]:
        """The members of a clique. Each is its operand, held below the negations of the members before it."""
        members: list[int] = []
        for operand in operands:
            members.append(self.member(operand, *members[-1:]))
        return members

    def member(self, operand: int, *previous: int) -> int:
        return self._intern(Node("exclude", (operand, *previous)))

    def extend(self, op: Lattice, node: int, others: Iterable[int]) -> int:
        """`op` of a partial result and some others; one wider node if the partial result is an `op` too."""
        inner = self.nodes[node]
        return self.combine(op, [*(inner.args if inner.op == op else [node]), *others])

    def live_nodes(self) -> list[int]:
        """The nodes that some head needs, in ascending order."""
        live = {root for corrected in self.strata for root in corrected.values()}
        for number, node in zip(reversed(range(len(self.nodes))), reversed(self.nodes), strict=True):
            if node.op not in LEAVES and number in live:
                live.update(node.args)
        return sorted(live)

    def _intern(self, node: Node) -> int:
        number = self._numbers.setdefault(node, len(self.nodes))
        if number == len(self.nodes):
            self.nodes.append(node)
        return number
