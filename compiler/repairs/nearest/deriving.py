"""Finds the implications that raise their heads, and lowers them to a program together with what fixed labels force.

    animal :- cat                           pet = max(pet, min(cat, tame))
    pet or not cat or not tame      ->      animal = max(animal, cat)
    a <-> b                                 a cycle, which is left to weighing

With one positive literal in each, these are Horn clauses, and raising heads in order gives their least model.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from graphlib import TopologicalSorter

from ....runtime.stored.plan import Program
from ....runtime.stored.rules import Head, Rule, Statement, Strata, is_negated, label_of, literal_of
from ...circuit.nodes import Circuit
from ...circuit.schedule import schedule
from ...circuit.share import share_prefixes
from ...passes.stratify import stratify
from .bounds import strong_components


def implication_strata(statements: Sequence[Statement], fixed: Collection[int], classes: Collection[int]) -> Strata:
    """Of simplified statements: the implications that lie on no cycle, by head, bodies first."""
    rules = []
    for origin, statement in enumerate(statements):
        literals = sorted({*statement.literals, *statement.escapes}) if not statement.bound else []
        free = [each for each in literals if label_of(each) not in fixed]
        heads = [each for each in free if not is_negated(each)]
        if len(heads) == 1 and not any(label_of(each) in classes for each in free):
            rules.append(Rule(heads[0], tuple(each ^ 1 for each in literals if each != heads[0]), (origin,)))
    edges = [(label_of(each), label_of(rule.head)) for rule in rules for each in rule.body]
    cycle = strong_components(edges, 1 + max(map(max, edges), default=0))
    by_head: defaultdict[int, list[Rule]] = defaultdict(list)
    for rule in rules:
        if all(cycle[label_of(each)] != cycle[label_of(rule.head)] for each in rule.body):
            by_head[label_of(rule.head)].append(rule)
    head_of = {label: Head(label, tuple(own)) for label, own in by_head.items()}
    order = TopologicalSorter({label: head.reads & head_of.keys() for label, head in head_of.items()}).static_order()
    return stratify(head_of[label] for label in order)


def deriving_program(
    circuit: Circuit, forced: Mapping[int, int], strata: Strata, width: int, fixed: Collection[int]
) -> Program:
    """`forced` has the node that says whether each literal is. Stratum 0 settles the labels that head no rule."""
    certain, values = circuit.leaf("score", width), dict[int, int]()
    negations = circuit.negations(forced.values())

    def value(literal: int) -> int:
        node = values[label_of(literal)] if label_of(literal) in values else circuit.leaf("score", label_of(literal))
        return circuit.negation(node) if is_negated(literal) else node

    def corrected(head: Head) -> int:
        true = literal_of(head.label)
        # A body of fixed labels alone forces its head.
        bodies = [rule.body for rule in head.rules if not all(label_of(each) in fixed for each in rule.body)]
        bounds = [circuit.combine("min", map(value, body)) for body in bodies]
        if true in forced:
            bounds.append(circuit.combine("min", (forced[true], certain)))
        node = circuit.combine("max", (value(true), *bounds))
        if true ^ 1 in forced:
            ceiling = circuit.combine("max", (negations[forced[true ^ 1]], circuit.negation(certain)))
            node = circuit.combine("min", (node, ceiling))
        values[head.label] = node
        return node

    heads = {head.label for stratum in strata for head in stratum}
    settled = [Head(label, ()) for label in sorted({*map(label_of, forced)} - heads)]
    circuit.strata = [{head.label: corrected(head) for head in stratum} for stratum in (settled, *strata)]
    leaves = (circuit.nodes[node] for node in circuit.live_nodes())
    return schedule(share_prefixes(circuit), width, {leaf.args[0] for leaf in leaves if leaf.is_leaf} - {width})
