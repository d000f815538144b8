"""Lowers strata to a circuit.

    c :- a, b
    not c :- d      ->      c = min(max(c, min(a, b)), not d)

A head is held between `lower`, the largest body of its raising rules, and `upper`, the smallest negated body
of its lowering rules. Bounds that cross are swapped, which makes the result the median of the three.

Under `strong` and `none`, the head is then held between the bounds of its short rules, those with at most
one body literal. These never cross, and holding distributes over the median. So the short rules can be left
out of the first step, and a head needs the swap only if it has long rules of both signs.

With a goal the circuit runs on keys that order scores by their goal first (templates/torch/trace.py.j2).
A plain minimum or maximum of such keys counts each rule exactly as the goal prescribes. Only a goal that
breaks a rule can carry a head over to the other goal's keys, and its floor and ceiling stop that.
"""

from collections.abc import Sequence

from ...runtime.manifest import Coherency
from ...runtime.rules import Head, Rule, Strata, is_negated, label_of, literal_of
from .circuit import Circuit, Lattice

_DUAL: dict[Lattice, Lattice] = {"min": "max", "max": "min"}


def lower(strata: Strata, num_labels: int, coherency: Coherency, with_goal: bool) -> Circuit:
    lowering = _Lowering(num_labels, holds_short_rules=coherency != "pishield" and not with_goal)
    for stratum in strata:
        corrected = {head.label: lowering.correct(head, with_goal) for head in stratum}
        lowering.corrected.update(corrected)
        lowering.circuit.strata.append(corrected)
    return lowering.circuit


class _Lowering:
    def __init__(self, num_labels: int, holds_short_rules: bool) -> None:
        self.circuit = Circuit()
        self.corrected: dict[int, int] = {}
        self._certain = literal_of(num_labels)
        self._holds_short_rules = holds_short_rules
        self._values: dict[int, int] = {}

    def correct(self, head: Head, with_goal: bool) -> int:
        circuit = self.circuit
        # Keyed by the op that applies them: raising rules are a maximum, lowering rules a minimum.
        long: dict[Lattice, list[Rule]] = {"max": [], "min": []}
        short: dict[Lattice, list[Rule]] = {"max": [], "min": []}
        for rule in head.rules:
            kind = short if self._holds_short_rules and len(rule.body) <= 1 else long
            kind["min" if is_negated(rule.head) else "max"].append(rule)

        score = circuit.leaf("score", head.label)
        first: Lattice = "min" if long["min"] and not long["max"] else "max"
        if long["min"] and long["max"]:
            lower, upper = (circuit.combine(op, self._bounds(op, long[op], head)) for op in ("max", "min"))
            low, high = circuit.combine("min", (lower, upper)), circuit.combine("max", (lower, upper))
            score = circuit.combine("max", (low, circuit.combine("min", (score, high))))
        elif long[first]:
            score = circuit.extend(first, score, self._bounds(first, long[first], head))
        for op in (first, _DUAL[first]):
            if short[op]:
                score = circuit.extend(op, score, [self._body(op, rule) for rule in short[op]])

        if with_goal and long["min"]:
            score = circuit.extend("max", score, [circuit.leaf("floor", head.label)])
        if with_goal and long["max"]:
            score = circuit.extend("min", score, [circuit.leaf("ceiling", head.label)])
        return score

    def _bounds(self, op: Lattice, rules: Sequence[Rule], head: Head) -> list[int]:
        """Nodes of which the bound is the `op`."""
        bodies = [self._body(op, rule) for rule in rules]
        if head.pivot is None or not any(map(head.splits, rules)):
            return bodies
        # Equal to splitting each rule on the pivot. The rules that read the pivot are under the cap anyway.
        cap = self.circuit.combine(op, (self._value(literal_of(head.pivot, negated)) for negated in (False, True)))
        if len(rules) == 1 and len(rules[0].body) > 1:
            return [self.circuit.extend(_DUAL[op], bodies[0], [cap])]
        return [self.circuit.combine(_DUAL[op], (self.circuit.combine(op, bodies), cap))]

    def _body(self, op: Lattice, rule: Rule) -> int:
        # A lowering rule reads the negated literals themselves: 1 - (1 - x) would lose a small x.
        negate = op == "min"
        if len(rule.body) == 1:
            return self._value(rule.body[0] ^ negate)
        return self.circuit.combine(_DUAL[op], [self._value(each ^ negate) for each in rule.body or [self._certain]])

    def _value(self, literal: int) -> int:
        if literal not in self._values:
            label = label_of(literal)
            score = self.corrected[label] if label in self.corrected else self.circuit.leaf("score", label)
            self._values[literal] = self.circuit.negation(score) if is_negated(literal) else score
        return self._values[literal]
