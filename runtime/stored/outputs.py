"""Outputs: named formulas that a shield reports, and that the network has no column for."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from .rules import Labels, Natural, Naturals, is_negated, label_of


class Gate(Struct, frozen=True, array_like=True, gc=False, forbid_unknown_fields=True):
    """The `or`, or else the `and`, of labels and of earlier gates. One with a name is an output.

    Both are given as literals. Labels are numbered as in the rule file, which leaves out a detection score.
    """

    is_or: bool
    literals: Naturals
    gates: Naturals
    name: str = ""
    formula: str = ""
    line: Natural = 0
    file: str = ""


class ClassSet(NamedTuple):
    """Some classes of one softmax head, by their columns."""

    head: int
    classes: frozenset[int]


def output_names(gates: Sequence[Gate]) -> list[str]:
    return [gate.name for gate in gates if gate.name]


def class_sets(gates: Sequence[Gate], labels: Labels, shift: int) -> dict[int, ClassSet]:
    """Of each gate that is an `or` of classes of one head. `shift` is the column of the rule file's first label."""
    head_of = {column: number for number, head in enumerate(labels.softmax) for column in head.classes}
    found: dict[int, ClassSet] = {}
    for number, gate in enumerate(gates):
        columns = [label_of(literal) + shift for literal in gate.literals]
        inner = [found.get(label_of(each)) for each in gate.gates]
        heads = {*map(head_of.get, columns), *(each and each.head for each in inner)}
        is_plain = gate.is_or and not any(map(is_negated, gate.literals + gate.gates))
        if is_plain and len(heads) == 1 and (head := heads.pop()) is not None:
            found[number] = ClassSet(head, frozenset(columns).union(*(each.classes for each in inner if each)))
    return found


def heads_with_outputs(gates: Sequence[Gate], sets: Mapping[int, ClassSet]) -> list[int]:
    return sorted({each.head for gate, each in sets.items() if gates[gate].name})


def are_well_formed(gates: Sequence[Gate], num_labels: int) -> bool:
    return all(
        (gate.literals or gate.gates)
        and all(label_of(each) < num_labels for each in gate.literals)
        and all(label_of(each) < number for each in gate.gates)
        for number, gate in enumerate(gates)
    )
