"""What is proved of nearest repair. Each label in a rule gets its value in one of four ways.

- A *derived* label is as the first stratum leaves it, which is a Boolean circuit of the inputs.
- A *forced* label has the value that the plan gives it.
- A *decided* label has the sign of its margin, from a circuit like that of optimal repair.
- A *plain* label is true if it has more support than its negation (see nearest_circuit.py), and at a tie if the plan
  lists it. Say that a has no more support than `not b`, and b no more than `not a`. If both came out true, then
  a >= not a >= b >= not b >= a: both are ties. So they exclude each other if the list of ties has them do so.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import torch

from ...runtime.stored.format_rules import format_label, format_literal
from ...runtime.stored.manifest import Manifest
from ...runtime.stored.rules import Statement, is_negated, label_of, literal_of
from ...runtime.text import counted
from ..frontend.ir import RuleSet
from .boolean_circuit import OverBudget, signals_of
from .interpreter import Interpreter
from .nearest_circuit import (
    BoundsRun,
    DerivingRun,
    bounds_stratum,
    decide,
    deciding_strata,
    deriving_slots,
    margin_slots,
    total_of,
)
from .optimal_circuit import OptimalRun
from .proofs import (
    TRUST,
    Claims,
    Proof,
    broken_rules,
    changed_labellings,
    misdescribed_labels,
    show_input,
    undecided_labellings,
    unfounded_rules,
)
from .source_rules import cite, with_heads
from .stored_script import StoredScript, Unverifiable

# Of the solver, for each of the two claims.
MOST_STEPS = 200_000_000
_MOST_VALUES = 1 << 24


class NearestProof(Proof):
    def __init__(self, script: StoredScript, manifest: Manifest, rules: RuleSet, own: RuleSet) -> None:
        super().__init__(script, manifest, rules, own)
        assert manifest.plan.nearest is not None
        self._plan = plan = manifest.plan.nearest
        logic, program = self.logic, manifest.plan.correct
        self._plain = list(program.columns[: plan.plain])
        self._decided = list(plan.decide.columns[: plan.decide.ruled]) if plan.decide else []
        self._slots = len(Interpreter(script).solve(torch.full([1, len(logic.labels)], 0.25), 0))
        self._values, self._supports = BoundsRun(script, manifest, logic).supports(plan)
        self._outputs, self._is_undecided = list(logic.labels), -logic.true
        if self._decided:
            strata, run = deciding_strata(plan), OptimalRun(script, logic)
            self._weights = margin_slots(script, strata[-1], self._slots, len(self._decided))
            margins = decide(run, strata, self._decided, self._slots, self._weights, total_of(manifest))
            self._outputs, self._is_undecided = margins.outputs, margins.is_undecided
        # Weighing is proved for any scores, so what it is handed must not be tied to what deriving reads.
        weighed, fixed = {*self._plain, *self._decided}, set(manifest.given)
        self._inputs = [
            logic.variable() if label in weighed and label not in fixed and plan.derive else signal
            for label, signal in enumerate(logic.labels)
        ]
        self._derived = self._inputs
        if plan.derive:
            self._derived = DerivingRun(script, manifest, logic).derived(plan.derive, self._inputs, self._slots)
        others = weighed.union(map(label_of, plan.forced))
        self._unweighed = [label for label in program.columns[: program.ruled] if label not in others]
        for label in self._unweighed:
            self._outputs[label] = self._derived[label]
        self._facts = set(plan.forced)
        for literal in plan.forced:
            self._outputs[label_of(literal)] = -logic.true if is_negated(literal) else logic.true

    def step_failures(self) -> Iterator[Iterable[str]]:
        logic, rules = self.logic, self.rules
        heads, decided = self.manifest.labels.softmax, set(self._decided)
        rules = replace(rules, statements=tuple(with_heads(rules)))
        # No rule reaches these heads, and their largest score is one class.
        for head in (head for head in heads if decided.isdisjoint(head.classes)):
            logic.require(logic.holds(head.statement, logic.labels))
        # All that is known of these outputs is which of them exclude each other.
        outputs = list(self._outputs)
        for label in self._plain:
            outputs[label] = logic.variable()
        if derive := self._plan.derive:  # That these do not change is tested.
            for label in set(self.manifest.given).intersection(derive.columns[: derive.ruled]):
                logic.require_equal(outputs[label], logic.labels[label])
        yield from self._within_budget(
            "its labels obey the rules",
            self._unsupported(),
            undecided_labellings(logic, self._is_undecided, rules),
            self._unexcluded(outputs),
            broken_rules(logic, outputs, rules),
            islice(self._misdescriptions(), 1),
        )
        for before, label in zip(self._inputs, logic.labels, strict=True):
            logic.require_equal(before, label)
        kept = chain(
            changed_labellings(logic, self._derived, rules),
            changed_labellings(logic, self._outputs, rules),
            self._crossing_bounds(),
        )
        yield from self._within_budget("it keeps a valid labelling", islice(kept, 1))

    def _within_budget(self, claim: str, *steps: Iterable[str]) -> Iterator[Iterable[str]]:
        def until_over(step: Iterable[str]) -> Iterator[str]:
            try:
                yield from step
            except OverBudget:
                yield (
                    f"the solver gave up after {MOST_STEPS:,} steps on proving that {claim}. "
                    "No fault was found, but the shield is too large to verify."
                )

        self.logic.allow(MOST_STEPS)
        return map(until_over, steps)

    def _unsupported(self) -> Iterator[str]:
        """A literal's support is at least its own value. So a label's, or its negation's, is above the threshold."""
        for literal, support in self._supports.items():
            if self.logic.example(self._values[literal], -support):
                yield f"the bounds of {format_label(label_of(literal), self.rules.labels)} leave out its own score"
            self.logic.require(-self._values[literal], support)

    def _unexcluded(self, outputs: Sequence[int]) -> Iterator[str]:
        """Tells the solver of each list of plain literals of which at most one is proved to come out true."""
        logic, plain, ties = self.logic, set(self._plain), set(self._plan.true_at_tie)
        forced = self._facts
        forced.update(self._forced_classes(outputs))
        for first, statement in ((parts[0], part) for parts in self.own.written for part in parts):
            for members in _exclusions(statement, forced):
                if not plain.issuperset(map(label_of, members)):
                    continue
                if sum((label_of(member) in ties) != is_negated(member) for member in members) > 1:
                    yield f"the labels that it gives at a tie break {cite(self.own, first)}"
                elif (member := self._less_opposed(members)) is not None:
                    spelled = format_literal(member, self.rules.labels)
                    yield f"the bounds of `{spelled}` do not heed {cite(self.own, first)}"
                else:
                    logic.require(-logic.at_least(2, signals_of(members, outputs)))

    def _forced_classes(self, outputs: Sequence[int]) -> Iterator[int]:
        """The literals of classes that always come out true, in the statements that may have been shortened by them."""
        cited = {
            origin for heads in self.manifest.strata for head in heads for rule in head.rules for origin in rule.origins
        }
        plain, classes = set(self._plain).difference(self.manifest.given), set(self.manifest.labels.classes)
        statements = (each for origin, each in enumerate(self.own.statements) if origin in cited or plain & each.labels)
        for label in classes.intersection(label for each in statements for label in each.labels):
            for literal in literal_of(label), literal_of(label, True):
                if not self.logic.example(*signals_of([literal ^ 1], outputs)):
                    yield literal

    def _misdescriptions(self) -> Iterator[str]:
        logic, strata = self.logic, self.manifest.strata
        yield from unfounded_rules(logic, strata, self.own, sorted(self._facts))
        # A head that is weighed may also be settled by fixed labels, which no listed rule says.
        heads = self._unweighed if self.manifest.given else [head.label for each in strata for head in each]
        yield from misdescribed_labels(logic, self._inputs, self._derived, heads, strata, self.own)

    def _less_opposed(self, members: Sequence[int], rival: int | None = None) -> int | None:
        """A member whose negation can have less support than another member, or than the `rival` signal says."""
        logic, rival = self.logic, rival or -self.logic.true
        if len(members) == 1:
            return members[0] if logic.example(rival, -self._supports[members[0] ^ 1]) else None
        # By halves, so that a long list needs no signal for each pair.
        halves = members[: len(members) // 2], members[len(members) // 2 :]
        for half, other in halves, halves[::-1]:
            found = self._less_opposed(half, logic.any_of([rival, *map(self._supports.__getitem__, other)]))
            if found is not None:
                return found
        return None

    def _crossing_bounds(self) -> Iterator[str]:
        """Once the input is taken to be valid: both of a label's bounds lie on its side, and so does their mean."""
        logic = self.logic
        given = dict(zip(self._values, signals_of(self._values, logic.labels), strict=True))
        for literal, value in self._values.items():
            logic.require_equal(value, given[literal])
        for literal in sorted(self._supports, key=lambda literal: abs(self._supports[literal])):
            support = self._supports[literal]
            if example := logic.example(support, -given[literal]) or logic.example(-support, given[literal]):
                yield (
                    f"a bound of {format_label(label_of(literal), self.rules.labels)} is across its threshold in a "
                    "labelling that obeys every rule, so it enforces more than these rules\n"
                    f"{show_input(example, logic, self.rules)}"
                )
            else:
                logic.require(-support, given[literal])

    def predict(self, code: Interpreter, scores: torch.Tensor, labels: np.ndarray) -> np.ndarray:
        size = max(_MOST_VALUES // self._slots, 1)
        blocks = (slice(start, start + size) for start in range(0, len(scores), size))
        return np.concatenate([self._predict(code, scores[block], labels[block]) for block in blocks])

    def _predict(self, code: Interpreter, scores: torch.Tensor, labels: np.ndarray) -> np.ndarray:
        plan, total, predicted = self._plan, total_of(self.manifest), labels.copy()
        bounded = list(self.manifest.plan.correct.columns[: len(plan.highest)])
        program, table = self.manifest.plan.correct, code.solve(scores, 0).t()
        classes, sides = set(self.manifest.labels.classes), labels * 2 - 1
        sigmoid = [label for label in program.columns[: program.ruled] if label not in classes]
        starts = [(table[:, : len(sigmoid)], sides[:, sigmoid])]
        if plan.derive:
            sides[:, sorted(classes.difference(self.manifest.given))] = 1
            read = np.pad(sides[:, list(plan.derive.columns[: plan.derive.ruled])], ((0, 0), (0, 1)), constant_values=1)
            starts.append((table[:, deriving_slots(self.manifest, plan.derive)], read))
        for centred, expected in starts:
            if not all(
                np.array_equal(each.sign(), expected) for each in (centred - total / 2, total / 2 - (total - centred))
            ):
                raise Unverifiable("it does not start from scores that are off the threshold, each on its own side")
        table = code.solve(scores, bounds_stratum(plan)).t()
        predicted[:, sigmoid] = (table[:, : len(sigmoid)] > total / 2).numpy()
        true, false = table[:, list(plan.highest)].numpy(), (total - table[:, list(plan.lowest)]).numpy()
        predicted[:, bounded] = np.where(true == false, np.isin(bounded, plan.true_at_tie), true > false)
        predicted[:, list(map(label_of, plan.forced))] = [not is_negated(literal) for literal in plan.forced]
        if not self._decided:
            return predicted
        weights = code.solve(scores, bounds_stratum(plan) + 1)[self._weights].t().numpy()
        if not (np.isfinite(weights) & (weights != 0)).all():
            raise Unverifiable("it hands its circuit a weight that is zero, infinite or NaN")
        # The mean of bounds that lie on either side of the threshold may round to either.
        is_clear = np.ones_like(labels)
        if plan.derive:  # A class that is ruled out gives way to another.
            ruled_out = set(plan.derive.columns[: plan.derive.ruled]).difference(self.manifest.given)
            for head in self.manifest.labels.softmax:
                is_clear[:, list(head.classes)] = ruled_out.isdisjoint(head.classes)
        is_clear[:, bounded] = np.minimum(true, false) < total / 2
        if (((weights > 0) != predicted[:, self._decided]) & is_clear[:, self._decided]).any():
            raise Unverifiable("it does not hand its circuit weights on the same side as the scores")
        predicted[:, self._decided] = (code.solve(scores, deciding_strata(plan)[-1])[self._weights] > 0).t().numpy()
        return predicted

    def claims(self) -> Claims:
        plan, heads = self._plan, self.manifest.labels.softmax
        decided = set(self._decided).difference(map(label_of, plan.forced))
        ways = [
            f"{counted(count, 'label')} by {means}"
            for count, means in (
                (len(self._unweighed), "implications"),
                (plan.plain, "two-literal clauses"),
                (len(decided), "the decision diagram"),
                (len(plan.forced), "facts"),
            )
            if count
        ]
        one_class = ", with one class of each softmax head" if heads else ""
        claims = [
            f"Whatever the scores, the output's labels ({', '.join(ways) or 'none'}) obey the "
            f"{counted(len(self.rules.written), 'statement')}{one_class}."
            + (
                " Each head is raised by the rules listed for it, which follow from the lines they cite."
                if self.manifest.strata
                else ""
            ),
            "A row that already obeys them keeps its labels, so the shield enforces nothing else.",
        ]
        steps = {
            "A score on its threshold counts as false.": plan.highest,
            "Of two labels that exclude each other, the surer one wins.": plan.plain,
            "A label that the facts force gets that value.": plan.forced,
            "The decision diagram gets a finite weight for each label, and the output has the labels that it picks.": (
                self._decided
            ),
            "The chosen class of a softmax head ends on top, also from ties, zeros and infinite logits.": heads,
        }
        limits = [
            "The proof covers how labels are decided. The arithmetic before and after that, such as moving a score to "
            f"the decided side of its threshold, is only tested, and valid output depends on it too. {TRUST}",
            "Not checked: that the labelling is the most probable, the scores' exact values, gradients, losses and "
            "marginals.",
        ]
        return Claims(claims, [text for text, applies in steps.items() if applies], limits)


def _exclusions(statement: Statement, forced: Collection[int]) -> Iterator[Sequence[int]]:
    """The lists of which the statement, given the forced literals, allows at most one. Each is only a thing to try."""
    if any(literal in forced for literal in statement.escapes):
        return
    condition = dict.fromkeys(literal for literal in statement.condition if literal not in forced)
    negations = tuple(dict.fromkeys(literal ^ 1 for literal in statement.literals))
    allowed = statement.allowed
    for members, too_many in (statement.literals, allowed.stop), (negations, len(negations) - allowed.start + 1):
        true = {each for each in members if each in forced or each in condition}
        free = [each for each in members if each not in true and each ^ 1 not in forced and each ^ 1 not in condition]
        # It is broken if its condition holds, and this many of the free members.
        needed = max(too_many - len(true), 0)
        if needed <= len(free) and needed + len(condition) == 2:
            yield from ([list(condition)], ([*condition, each] for each in free), [free])[needed]
