"""Proves, for all inputs, that a circuit's outputs obey the rules and that it keeps valid labellings."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from ...runtime.stored.rules import Strata, is_negated, label_of
from ..ir import RuleSet
from ..spelling import spell_label, spell_rule
from .logic import Logic, signals_of
from .optimal_circuit import OptimalCircuit
from .written import cite, spell_labelling


def broken_rules(logic: Logic, outputs: Sequence[int], rules: RuleSet) -> Iterator[str]:
    for statement in rules.statements:
        holds = logic.holds(statement, outputs)
        if example := logic.example(-holds):
            yield f"the output can break {cite(rules, statement)}\n{_show(example, logic, outputs, rules)}"
        else:
            logic.require(holds)  # What is proved helps with the rest.


def misdescriptions(logic: Logic, outputs: Sequence[int], strata: Strata, rules: RuleSet) -> Iterator[str]:
    """Checks what `inspect` shows: that each label is corrected by the rules listed, which follow from their lines."""
    listed = {head.label: head.rules for stratum in strata for head in stratum}
    written = [logic.holds(statement, logic.labels) for statement in rules.statements]
    for label, after in enumerate(outputs):
        firing: dict[bool, list[int]] = {False: [], True: []}
        for rule in listed.get(label, ()):
            firing[is_negated(rule.head)].append(logic.all_of(signals_of(rule.body, outputs)))
            broken = signals_of((rule.head ^ 1, *rule.body), logic.labels)
            if label_of(rule.head) != label or logic.example(*broken, *(written[origin] for origin in rule.origins)):
                yield f"the listed rule `{spell_rule(rule, rules.labels)}` does not follow from the lines that it cites"
        raised = logic.any_of([logic.labels[label], *firing[False]])
        described = logic.all_of([raised, -logic.any_of(firing[True])])
        if logic.example(described, -after) or logic.example(-described, after):
            yield f"{spell_label(label, rules.labels)} is not corrected by the rules that the file lists for it"


def changed_labellings(logic: Logic, outputs: Sequence[int], rules: RuleSet) -> Iterator[str]:
    """This assumes from here on that the input is valid, so it must be the last question put to `logic`."""
    for statement in rules.statements:
        logic.require(logic.holds(statement, logic.labels))
    # Older gates first: each label then needs only what is already proved of those that it reads.
    for label in sorted(range(len(outputs)), key=lambda label: abs(outputs[label])):
        before, after = logic.labels[label], outputs[label]
        if before == after:
            continue
        if example := logic.example(before, -after) or logic.example(-before, after):
            yield (
                f"it changes {spell_label(label, rules.labels)} in a labelling that obeys every rule, "
                f"so it enforces more than these rules\n{_show(example, logic, outputs, rules)}"
            )
        else:
            logic.require(before, -after)
            logic.require(-before, after)


def other_labellings(logic: Logic, circuit: OptimalCircuit, rules: RuleSet) -> Iterator[str]:
    """For optimal repair: the circuit's labellings are exactly the rules', and its margins pick out one."""
    shown = partial(_input, logic=logic, rules=rules)
    holding = [logic.holds(statement, logic.labels) for statement in rules.statements]
    for statement, holds in zip(rules.statements, holding, strict=True):
        if example := logic.example(circuit.accepts, -holds):
            yield f"its circuit admits a labelling that breaks {cite(rules, statement)}\n{shown(example)}"
    if example := logic.example(-circuit.accepts, *holding):
        yield f"its circuit lacks a labelling that obeys every rule, so it enforces more\n{shown(example)}"
    if example := logic.example(circuit.is_torn):
        yield f"its regrets need not single out one labelling\n{shown(example)}"
    logic.require(-circuit.is_torn)


def _input(example: Callable[[int], bool], logic: Logic, rules: RuleSet) -> str:
    return f"input   {spell_labelling(list(map(example, logic.labels)), rules.labels)}"


def _show(example: Callable[[int], bool], logic: Logic, outputs: Sequence[int], rules: RuleSet) -> str:
    return f"{_input(example, logic, rules)}\noutput  {spell_labelling(list(map(example, outputs)), rules.labels)}"
