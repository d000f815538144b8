"""The log of the probability that the rules hold: products and sums over the diagram, in few, wide steps.

    either(both(a, both(b, rest)), both(not a, other))      ->      soft_max([a + b] + rest, [not a] + other)

Only a choice has to wait for the one below it. So a chain of `both` becomes one term, the literals of all terms are
added up first, and each level of choices takes one sum and one soft maximum. Literals are added in blocks of
neighbouring labels, which many terms have in common.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from ....runtime.stored.plan import Op, Program
from ....runtime.stored.rules import label_of
from ...circuit.batching import split_by_width
from ...circuit.nodes import Circuit
from ...circuit.routines import Builder
from ...diagrams.diagram import Diagram
from .max_marginals import diagram_of

_BLOCK = 4
# A product of more is worked out on its own, so that the terms above it need not repeat it.
_MOST_LITERALS, _MOST_INNER = 64, 2

Literals = tuple[int, ...]
# For each literal, the slot that holds the log of its probability. A label's two probabilities add up to 1.
Weights = Mapping[int, int]


class _Term(NamedTuple):
    """The product of some literals and some parts of the diagram."""

    literals: Literals
    inner: tuple[int, ...]


class Sums:
    """Of one or more programs of max_marginals.py, over different labels."""

    def __init__(self, programs: Iterable[Program]) -> None:
        diagram = Diagram()
        self._root = diagram.all_of([diagram_of(program, diagram) for program in programs])
        # The parts that get a slot: a choice has two terms, and a long product one.
        self._terms: dict[int, tuple[_Term, ...]] = {}
        as_factor: dict[int, _Term] = {}
        for part in diagram.below(self._root):
            kind, args = diagram.parts[part]
            if kind == "literal":
                terms: tuple[_Term, ...] = (_Term(args, ()),)
            else:
                first, second = terms = as_factor[args[0]], as_factor[args[1]]
                if kind == "both":
                    terms = (_Term(first.literals + second.literals, first.inner + second.inner),)
                elif all(diagram.parts[arg].kind == "literal" for arg in args):
                    kind, terms = "both", (_Term((), ()),)  # A label that is left open has the probability 1.
            is_long = len(terms[0].literals) > _MOST_LITERALS or len(terms[0].inner) > _MOST_INNER
            if kind == "either" or is_long or part == self._root:
                self._terms[part], as_factor[part] = terms, _Term((), (part,))
            else:
                as_factor[part] = terms[0]
        self._levels = _levels(self._terms)

    def add(self, build: Builder, ways: Sequence[Weights], zero: int, choice: Op = "soft_max") -> list[int]:
        """For each way to weigh the literals, the slot of the result. The ways share their steps.

        Where only one labelling is possible, the `choice` "max" gives the same at less cost.
        """
        levels, sides = self._levels, range(len(ways))
        # In each level, the first term of every part comes before the second of any.
        terms_of = [
            [
                (way, term)
                for terms in zip(*map(self._terms.__getitem__, parts), strict=True)
                for way in sides
                for term in terms
            ]
            for parts in levels
        ]
        wanted = [(way, term.literals) for terms in terms_of for way, term in terms if term.literals]
        products = _add_products(build, dict.fromkeys(literals for _, literals in wanted), ways, zero)
        # They are copied into the order in which they are read, so that no level has to touch those of another.
        copies = iter(build.step("add", [[products[each] for each in wanted]]) if wanted else ())
        found: dict[tuple[int, int], int] = {}
        for parts, terms in zip(levels, terms_of, strict=True):
            rows = [
                ([next(copies)] if term.literals else []) + [found[way, part] for part in term.inner]
                for way, term in terms
            ]
            results, size = _add_rows(build, rows, zero), len(ways) * len(parts)
            if len(results) > size:
                results = build.step(choice, [results[:size], results[size:]])
            found.update(zip(((way, part) for way in sides for part in parts), results, strict=True))
        return [found[way, self._root] for way in sides]


def _levels(terms_of: Mapping[int, Sequence[_Term]]) -> list[list[int]]:
    """Parts of one kind that need nothing of each other, lowest first."""
    level: dict[int, int] = {}
    groups: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    for part, terms in terms_of.items():
        level[part] = 1 + max((level[inner] for term in terms for inner in term.inner), default=0)
        groups[level[part], len(terms)].append(part)
    return [groups[key] for key in sorted(groups)]


def _add_products(
    build: Builder, products: Iterable[Literals], ways: Sequence[Weights], zero: int
) -> dict[tuple[int, Literals], int]:
    """The slot of each product, in each way."""
    circuit, blocks, node_of = Circuit(), set[int](), {}
    for literals in products:
        runs = groupby(sorted(literals), lambda literal: label_of(literal) // _BLOCK)
        own = [circuit.combine("add", [circuit.leaf("score", literal) for literal in run]) for _, run in runs]
        blocks.update(own)
        node_of[literals] = circuit.combine("add", own)
    leaves = {node: each.args[0] for node, each in enumerate(circuit.nodes) if each.is_leaf}
    slot = {(way, node): weights[literal] for way, weights in enumerate(ways) for node, literal in leaves.items()}
    for nodes in blocks, set(node_of.values()) - blocks:
        for batch in split_by_width(circuit, sorted(nodes - leaves.keys())):
            places = [(way, node) for way in range(len(ways)) for node in batch]
            rows = [[slot[way, arg] for arg in circuit.nodes[node].args] for way, node in places]
            slot.update(zip(places, _add_rows(build, rows, zero), strict=True))
    return {(way, literals): slot[way, node] for way in range(len(ways)) for literals, node in node_of.items()}


def _add_rows(build: Builder, rows: Sequence[list[int]], zero: int) -> range:
    width = max(1, *map(len, rows))
    return build.step("add", list(zip(*(row + [zero] * (width - len(row)) for row in rows), strict=True)))
