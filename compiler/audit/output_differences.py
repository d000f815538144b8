"""Compares the outputs of two rule sets, by name and by the labellings that make each true."""

from collections.abc import Iterator, Sequence

from ...runtime.stored.format_rules import format_name
from ...runtime.text import printable
from ..frontend.ir import RuleSet
from .boolean_circuit import Logic, signals_of
from .source_rules import format_labelling


def output_differences(old: RuleSet, new: RuleSet, columns: Sequence[int]) -> Iterator[str]:
    """`columns` has the place among the old labels of each label of the new outputs."""
    logic = Logic(old.labels.count)
    before, after = _signals(old, logic, logic.labels), _signals(new, logic, [logic.labels[each] for each in columns])
    for rules, own, other in (old, before, after), (new, after, before):
        for name in (name for name in own if name not in other):
            yield printable(f"only {rules.source.name} has the output {format_name(name)}")
    # Equal formulas have the same signal.
    changed = [name for name in before if after.get(name, before[name]) != before[name]]
    for head in old.labels.softmax if changed else ():
        logic.require(logic.holds(head.statement, logic.labels))
    for name in changed:
        if example := logic.example(before[name], -after[name]) or logic.example(-before[name], after[name]):
            labelling = format_labelling(list(map(example, logic.labels)), old.labels)
            yield f"the output {format_name(name)} differs for {labelling}"
    if before.keys() == after.keys() and list(before) != list(after):
        yield "the outputs come in another order"


def _signals(rules: RuleSet, logic: Logic, labels: Sequence[int]) -> dict[str, int]:
    signals: list[int] = []
    for gate in rules.outputs:
        operands = signals_of(gate.literals, labels) + signals_of(gate.gates, signals)
        signals.append(logic.any_of(operands) if gate.is_or else logic.all_of(operands))
    return {gate.name: signal for gate, signal in zip(rules.outputs, signals, strict=True) if gate.name}
