"""Lowers strata to a circuit.

    c :- a, b
    not c :- d      ->      c = min(max(c, min(a, b)), not d)

A head is held between `lower`, the largest body of its raising rules, and `upper`, the smallest negated body
of its lowering rules. Bounds that cross are swapped, which makes the result the median of the three.

Under `strong` and `none`, the head is then held between the bounds of its short rules, those with at most
one body literal. These never cross, and holding distributes over the median. So the short rules can be left
out of the first step, and a head needs the swap only if long rules of both signs can apply at once.

With a goal the circuit runs on keys that order scores by their goal first (templates/torch/trace.py.j2).
A plain minimum or maximum of such keys counts each rule exactly as the goal prescribes. Only a goal that
breaks a rule can carry a head over to the other goal's keys, and its floor and ceiling stop that.
"""

from collections.abc import Iterable, Iterator, Sequence

from ....runtime.stored.manifest import Settings
from ....runtime.stored.rules import Head, Rule, is_negated, label_of, literal_of
from ...circuit.nodes import Circuit, Lattice
from .cliques import Timetable

_DUAL: dict[Lattice, Lattice] = {"min": "max", "max": "min"}
# Past this many pairs of rules, it is quicker to swap the bounds than to find out whether they can cross.
_MOST_PAIRS_COMPARED = 10_000


def bound_heads(timetable: Timetable, num_labels: int, settings: Settings, with_goal: bool) -> Circuit:
    lowering = _Lowering(num_labels, settings, with_goal)
    for heads, cliques in zip(*timetable, strict=True):
        corrected = {head.label: lowering.correct(head) for head in heads}
        for clique in cliques:
            corrected.update(lowering.correct_clique(clique))
        lowering.circuit.strata.append(corrected)
    return lowering.circuit


class _Lowering:
    def __init__(self, num_labels: int, settings: Settings, with_goal: bool) -> None:
        self.circuit = Circuit()
        self._with_goal = with_goal
        self._holds_short_rules = settings.coherency != "pishield" and not with_goal
        self._certain = literal_of(num_labels)
        # What later heads read of each literal.
        self._values: dict[int, int] = {}
        # For each op, the constant that settles it. A logit may exceed a fact's, and a key may defy one.
        self._absorbing: dict[Lattice, int] = {}
        if self._holds_short_rules and settings.scores == "probabilities":
            self._absorbing = {"max": self._value(self._certain), "min": self._value(self._certain ^ 1)}

    def correct(self, head: Head) -> int:
        return self._settled(head, self._held(head))

    def correct_clique(self, clique: Sequence[Head]) -> Iterator[tuple[int, int]]:
        among = {(literal_of(head.label),) for head in clique}
        held = [self._held(Head(head.label, tuple(r for r in head.rules if r.body not in among))) for head in clique]
        if self._with_goal:  # A member that the goal makes true excludes the later ones, whatever else lowers it.
            held = [
                score if self.circuit.nodes[score].is_leaf else self._settled(head, score)
                for head, score in zip(clique, held, strict=True)
            ]
        for head, score in zip(clique, self.circuit.exclusive(held), strict=True):
            yield head.label, self._settled(head, score)

    def _held(self, head: Head) -> int:
        """Its score, between the bounds of its rules."""
        circuit = self.circuit
        # Keyed by the op that applies them: raising rules are a maximum, lowering rules a minimum.
        long: dict[Lattice, list[Rule]] = {"max": [], "min": []}
        short: dict[Lattice, list[Rule]] = {"max": [], "min": []}
        for rule in head.rules:
            kind = short if self._holds_short_rules and len(rule.body) <= 1 else long
            kind["min" if is_negated(rule.head) else "max"].append(rule)

        score = circuit.leaf("score", head.label)
        if _may_cross(long["max"], long["min"]):
            lower, upper = (self._fold(op, self._bounds(op, long[op], head)) for op in ("max", "min"))
            low, high = self._fold("min", (lower, upper)), self._fold("max", (lower, upper))
            score = circuit.combine("max", (low, circuit.combine("min", (score, high))))
            last: Lattice = "max"
        else:
            last = "min" if long["min"] else "max"
            for op in (_DUAL[last], last):
                if long[op]:
                    score = circuit.extend(op, score, self._bounds(op, long[op], head))
        # Starting with the op just used, which then merely gains operands.
        for op in (last, _DUAL[last]):
            if short[op]:
                score = circuit.extend(op, score, [self._body(op, rule) for rule in short[op]])
        return score

    def _settled(self, head: Head, score: int) -> int:
        """Keeps it to its goal's keys, and notes what later heads read of it."""
        circuit, literal = self.circuit, literal_of(head.label)
        if self._with_goal:
            signs = {rule.head for rule in head.rules}
            if literal ^ 1 in signs:
                score = circuit.extend("max", score, [circuit.leaf("floor", head.label)])
            if literal in signs:
                score = circuit.extend("min", score, [circuit.leaf("ceiling", head.label)])
        self._values[literal] = score
        for fact in (rule.head for rule in head.rules if self._absorbing and not rule.body):
            self._values[fact], self._values[fact ^ 1] = self._absorbing["max"], self._absorbing["min"]
        return score

    def _bounds(self, op: Lattice, rules: Sequence[Rule], head: Head) -> list[int]:
        """Nodes of which the bound is the `op`."""
        bodies = [self._body(op, rule) for rule in rules]
        if head.pivot is None or not any(map(head.splits, rules)):
            return bodies
        # Equal to splitting each rule on the pivot. The rules that read the pivot are under the cap anyway.
        cap = self._fold(op, (self._value(literal_of(head.pivot, negated)) for negated in (False, True)))
        if len(rules) == 1:
            return [self._body(op, rules[0], cap)]
        return [self._fold(_DUAL[op], (self._fold(op, bodies), cap))]

    def _body(self, op: Lattice, rule: Rule, *others: int) -> int:
        # A lowering rule reads the negated literals themselves: 1 - (1 - x) would lose a small x.
        negate = op == "min"
        if len(rule.body) == 1 and not others:
            return self._value(rule.body[0] ^ negate)
        return self._fold(_DUAL[op], [*(self._value(each ^ negate) for each in rule.body or [self._certain]), *others])

    def _fold(self, op: Lattice, nodes: Iterable[int]) -> int:
        """Never for a head's own score, which must reach its output in case it is NaN."""
        operands = set(nodes)
        if self._absorbing.get(op) in operands:
            return self._absorbing[op]
        return self.circuit.combine(op, operands - {self._absorbing.get(_DUAL[op])} or operands)

    def _value(self, literal: int) -> int:
        if literal not in self._values:
            self._values[literal] = (
                self.circuit.negation(self._value(literal ^ 1))
                if is_negated(literal)
                else self.circuit.leaf("score", label_of(literal))
            )
        return self._values[literal]


def _may_cross(raising: Sequence[Rule], lowering: Sequence[Rule]) -> bool:
    """If one body holds x and the other `not x`, x's value lies between their two bounds."""
    if len(raising) * len(lowering) > _MOST_PAIRS_COMPARED:
        return True
    opposites = [{literal ^ 1 for literal in rule.body} for rule in raising] if lowering else []
    return any(opposite.isdisjoint(rule.body) for opposite in opposites for rule in lowering)
