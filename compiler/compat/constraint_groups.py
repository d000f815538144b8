"""PiShield's `ConstraintsGroup`, and its strong-coherency rewrite."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import networkx as nx
import numpy as np

from shieldc.compat.arguments import read_file
from shieldc.compat.literals import Literal
from shieldc.compat.rules import Constraint, Matrix, checked_list, coherence, constraint_of, constraints_of, rule_of
from shieldc.compiler.driver.options import Options
from shieldc.compiler.passes.coherency import rewrite
from shieldc.compiler.passes.normalise import check_expansion
from shieldc.runtime.errors import ShieldError
from shieldc.runtime.files import StrPath
from shieldc.runtime.stored.rules import Head


class ConstraintsGroup:
    """A set of rules with heads, made from a list of constraints or the path of a rule file.

    Iteration and the encodings follow `constraints`; `coherent_with` follows `constraints_list`, the order given.
    """

    def __init__(self, arg: StrPath | Iterable[Constraint]) -> None:
        self.constraints_list = _read(arg) if isinstance(arg, str | os.PathLike) else checked_list(Constraint, arg)
        self.constraints = frozenset(arg if isinstance(arg, frozenset) else self.constraints_list)

    def atoms(self) -> set[int]:
        return set().union(*(each.atoms() for each in self))

    def heads(self) -> set[int]:
        return {each.head.atom for each in self}

    def head_encoded(self, num_classes: int) -> tuple[Matrix, Matrix]:
        return _stacked([each.head_encoded(num_classes) for each in self])

    def body_encoded(self, num_classes: int) -> tuple[Matrix, Matrix]:
        return _stacked([each.body_encoded(num_classes) for each in self])

    def encoded(self, num_classes: int) -> tuple[tuple[Matrix, Matrix], tuple[Matrix, Matrix]]:
        return self.head_encoded(num_classes), self.body_encoded(num_classes)

    def coherent_with(self, preds: Any) -> Matrix:
        """Returns whether each row obeys each rule, as a matrix of shape (rows, rules)."""
        return coherence(self.constraints_list, preds)

    def graph(self) -> "nx.DiGraph[int]":
        """Returns the dependency graph, from body labels to heads. An edge has one rule's signs, `body` and `head`."""
        graph: nx.DiGraph[int] = nx.DiGraph()
        graph.add_nodes_from(self.atoms())
        for rule in self:
            for each in rule.body:
                graph.add_edge(each.atom, rule.head.atom, body=each.positive, head=rule.head.positive)
        return graph

    def duograph(self) -> "nx.DiGraph[str]":
        """Returns the dependency graph over literals, whose nodes are strings."""
        graph: nx.DiGraph[str] = nx.DiGraph()
        graph.add_nodes_from(str(Literal(atom, positive)) for positive in (True, False) for atom in self.atoms())
        graph.add_edges_from((str(each), str(rule.head)) for rule in self for each in rule.body)
        return graph

    def stratify(self) -> "list[ConstraintsGroup]":
        """Splits the rules into groups that read only the heads of earlier groups. Heads with only facts come first."""
        graph = self.graph()
        if not nx.is_directed_acyclic_graph(graph):
            cycle = " -> ".join(str(edge[0]) for edge in nx.find_cycle(graph))
            advice = "ClausesGroup.from_constraints_group(group).stratify(centrality) picks heads that form no cycle"
            raise ShieldError(f"the rules have a cycle through the labels {cycle}, so they have no strata; {advice}")
        depth = {atom: level for level, atoms in enumerate(nx.topological_generations(graph)) for atom in atoms}
        strata: defaultdict[int, list[Constraint]] = defaultdict(list)
        for rule in self:
            strata[depth[rule.head.atom]].append(rule)
        return [ConstraintsGroup(strata[level]) for level in sorted(strata)]

    def __add__(self, other: "ConstraintsGroup") -> "ConstraintsGroup":
        return ConstraintsGroup(self.constraints | other.constraints)

    def __len__(self) -> int:
        return len(self.constraints)

    def __iter__(self) -> Iterator[Constraint]:
        return iter(self.constraints)

    def __str__(self) -> str:
        return "\n".join(map(str, sorted(self)))

    def __repr__(self) -> str:
        return f"ConstraintsGroup({sorted(self)})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ConstraintsGroup) and self.constraints == other.constraints

    def __hash__(self) -> int:
        return hash(self.constraints)


def strong_coherency_constraint_preprocessing(
    R_atom: Iterable[Constraint], literal_ranking: Sequence[int]
) -> ConstraintsGroup | None:
    """Splits each of one head's rules on the label of their bodies that comes first in the ranking.

    The ranking lists labels last to first. The result is None if no rule has a body.
    """
    head = Head(0, tuple(map(rule_of, checked_list(Constraint, R_atom))))
    if not head.reads:
        return None
    order = [int(label) for label in literal_ranking][::-1]
    if missing := head.reads.difference(order):
        raise ShieldError(f"the ranking lacks label {min(missing)}, which the rules read")
    return ConstraintsGroup(split_constraints([head], order))


def split_constraints(heads: Sequence[Head], order: Sequence[int]) -> list[Constraint]:
    return [constraint_of(rule) for head in rewrite(heads, order, "pishield") for rule in head.split_rules()]


def _read(path: StrPath) -> list[Constraint]:
    job = read_file(path, Options())
    check_expansion(job.rules, job.budget)
    return list(constraints_of(job.rules.statements))


def _stacked(pairs: Sequence[tuple[Matrix, Matrix]]) -> tuple[Matrix, Matrix]:
    return np.array([plain for plain, _ in pairs]), np.array([negated for _, negated in pairs])
