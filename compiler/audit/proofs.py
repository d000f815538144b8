"""The base class of each repair's proof, and the SAT queries that the proofs share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch

from ...runtime.stored.format_rules import format_label, format_rule
from ...runtime.stored.manifest import Manifest
from ...runtime.stored.rules import Strata, is_negated, label_of
from ..frontend.ir import RuleSet
from .boolean_circuit import Logic, signals_of
from .interpreter import Interpreter
from .source_rules import cite, format_labelling
from .stored_script import StoredScript

MOST_FAILURES = 5

TRUST = (
    "Other batch sizes, shapes, devices and gradient modes run shieldc's own code, which the file holds byte for byte. "
    "That code, torch's operators and the SAT solver are trusted."
)


class Claims(NamedTuple):
    proved: list[str]
    # Beyond what the numeric tests test of every repair.
    tested: list[str]
    limits: list[str]


class Proof(ABC):
    """`rules` are to be proved; `own` are those that the file carries. It speaks of rows that obey `rules.assumed`.

    A subclass reads the code when it is made, and raises `Unverifiable` if it cannot.
    """

    def __init__(self, script: StoredScript, manifest: Manifest, rules: RuleSet, own: RuleSet) -> None:
        self.manifest, self.rules, self.own = manifest, rules, own
        self.logic = logic = Logic(rules.labels.count)
        for statement in rules.assumed:
            logic.require(logic.holds(statement, logic.labels))

    @abstractmethod
    def step_failures(self) -> Iterable[Iterable[str]]:
        """Each step's failures. A step may rest on those before it."""

    @abstractmethod
    def predict(self, code: Interpreter, scores: torch.Tensor, labels: np.ndarray) -> np.ndarray:
        """The labels that what was proved gives for rows of scores, to compare real outputs with."""

    @abstractmethod
    def claims(self) -> Claims:
        """For a file in which neither the proof nor a numeric test found a failure."""

    def failures(self) -> list[str]:
        return next(filter(None, (list(islice(step, MOST_FAILURES)) for step in self.step_failures())), [])


def broken_rules(logic: Logic, outputs: Sequence[int], rules: RuleSet) -> Iterator[str]:
    for parts in rules.written:
        for part in parts:
            holds = logic.holds(part, outputs)
            if example := logic.example(-holds):
                yield f"the output can break {cite(rules, parts[0])}\n{_show(example, logic, outputs, rules)}"
                break
            logic.require(holds)  # What is proved helps with the rest.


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
                f"it changes {format_label(label, rules.labels)} in a labelling that obeys every rule, "
                f"so it enforces more than these rules\n{_show(example, logic, outputs, rules)}"
            )
        else:
            logic.require_equal(before, after)


def unfounded_rules(logic: Logic, strata: Strata, rules: RuleSet, facts: Sequence[int] = ()) -> Iterator[str]:
    """Those that `inspect` lists, but that do not follow from the lines they cite and the literals in `facts`."""
    written = cache(lambda origin: logic.holds(rules.statements[origin], logic.labels))
    given = logic.all_of(signals_of(facts, logic.labels))
    for head, rule in ((each, rule) for stratum in strata for each in stratum for rule in each.rules):
        broken, cited = signals_of((rule.head ^ 1, *rule.body), logic.labels), list(map(written, rule.origins))
        # Equal gates are built once, so a rule that is as it was written needs no solver.
        is_written = -logic.gates.get(frozenset(broken), 0) in cited
        if label_of(rule.head) != head.label or (not is_written and logic.example(given, *broken, *cited)):
            yield f"the listed rule `{format_rule(rule, rules.labels)}` does not follow from the lines that it cites"


def misdescribed_labels(
    logic: Logic, inputs: Sequence[int], outputs: Sequence[int], labels: Iterable[int], strata: Strata, rules: RuleSet
) -> Iterator[str]:
    """Those that are not corrected by the rules that `inspect` lists for them."""
    listed = {head.label: head.rules for stratum in strata for head in stratum}
    for label in labels:
        firing: dict[bool, list[int]] = {False: [], True: []}
        for rule in listed.get(label, ()):
            firing[is_negated(rule.head)].append(logic.all_of(signals_of(rule.body, outputs)))
        raised, after = logic.any_of([inputs[label], *firing[False]]), outputs[label]
        described = logic.all_of([raised, *(-body for body in firing[True])])
        if described != after and (logic.example(described, -after) or logic.example(-described, after)):
            yield f"{format_label(label, rules.labels)} is not corrected by the rules that the file lists for it"


def undecided_labellings(logic: Logic, is_undecided: int, rules: RuleSet) -> Iterator[str]:
    """For a decision diagram: each label must come out either true or false."""
    if example := logic.example(is_undecided):
        yield f"its decision diagram can leave a label undecided\n{show_input(example, logic, rules)}"
    logic.require(-is_undecided)


def show_input(example: Callable[[int], bool], logic: Logic, rules: RuleSet) -> str:
    return f"input   {format_labelling(list(map(example, logic.labels)), rules.labels)}"


def _show(example: Callable[[int], bool], logic: Logic, outputs: Sequence[int], rules: RuleSet) -> str:
    return f"{show_input(example, logic, rules)}\noutput  {format_labelling(list(map(example, outputs)), rules.labels)}"
