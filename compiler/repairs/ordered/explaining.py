"""Explains ordered repair. The circuit says where each score started and ended; this finds the rule behind it."""

from typing import NamedTuple

from ....runtime.changes import Cause, Change, Explanation
from ....runtime.stored.format_rules import format_rule
from ....runtime.stored.rules import Head, Rule, is_negated, label_of, literal_of
from ....runtime.text import counted, shortened
from ...circuit.floats import cut_of
from ...circuit.scale import Scale
from ..explained_row import MOST_CHARACTERS, Row

# Many changes can share one long chain, so without this the text would grow quadratically.
_MOST_LINKS = 4


class _Bound(NamedTuple):
    value: float
    rule: Rule
    literal: int | None  # Whose value this is; None for a fact.
    is_capped: bool = False

    @property
    def raises(self) -> bool:
        return not is_negated(self.rule.head)


def explain_bounds(row: Row) -> Explanation:
    report = _Report(row)
    changed = set(row.changed)
    for label in filter(changed.__contains__, row.manifest.order):
        report.add(label)
    changes = tuple(report.changes.values())
    headline = f"{counted(len(changes), 'score')} changed.{row.detection_note}"
    return Explanation(changes, "\n\n".join([headline, *map(str, changes)]))


class _Values:
    """What the circuit held, on its own scale: each score before the strata, and each literal after them."""

    def __init__(self, row: Row) -> None:
        program, scale = row.manifest.plan.correct, Scale(row.manifest.settings, [])
        slots, width = row.slots(len(program.strata)), len(row.old)
        scores = slots.new_full([width + 1], scale.certain)
        scores[list(program.columns[:width])] = slots[:width]
        self.start: dict[int, float] = dict(zip(program.columns, row.slots(0).tolist(), strict=False))
        self.of = [
            value for pair in zip(scores.tolist(), (scale.total - scores).tolist(), strict=True) for value in pair
        ]

    def bound(self, rule: Rule) -> _Bound:
        lowers = is_negated(rule.head)
        literal = (max if lowers else min)((each ^ lowers for each in rule.body), key=self.of.__getitem__, default=None)
        return _Bound(self.of[-2 + lowers if literal is None else literal], rule, literal)

    def binding(self, head: Head) -> tuple[_Bound, _Bound] | None:
        """The bound that pushed the score and the one that it ended on, or None if it stayed."""
        start, end = self.start[head.label], self.of[literal_of(head.label)]
        if start == end:
            return None
        rose, bounds = end > start, [self.bound(rule) for rule in head.rules]
        pushes = [bound for bound in bounds if bound.raises == rose]
        push = (max if rose else min)(pushes, key=lambda bound: bound.value)
        if push.value == end:
            return push, push
        pivots = [] if head.pivot is None else [literal_of(head.pivot, negated) for negated in (False, True)]
        cap = next((literal for literal in pivots if self.of[literal] == end), None)
        if cap is not None and head.splits(push.rule) and (end > self.of[cap ^ 1]) == rose:
            return (capped := _Bound(end, push.rule, cap, is_capped=True)), capped
        if met := next((bound for bound in pushes if bound.value == end), None):
            return met, met
        # It stopped on a bound of the other sign, or on that bound's cap.
        others = [bound for bound in bounds if bound.raises != rose] or pushes
        tightest = (min if rose else max)(others, key=lambda bound: bound.value)
        return push, next((each for each in others if each.value == end), _Bound(end, tightest.rule, cap, True))


class _Report:
    """Collects `changes`. Labels must be added in the order in which they are decided."""

    def __init__(self, row: Row) -> None:
        self.changes: dict[int, Change] = {}
        self._row, self._settings, self._values = row, row.manifest.settings, _Values(row)
        self._heads = {head.label: head for stratum in row.manifest.strata for head in stratum}
        self._roots: dict[int, tuple[int, int]] = {}  # The end of each label's chain, and the links to it.

    def add(self, label: int) -> None:
        row = self._row
        old, new = row.old[label], row.new[label]
        binding = self._values.binding(self._heads[label]) if label in self._heads else None
        if binding is None:
            reason = "moved off the threshold, where readers could disagree on the label; no rule bound it"
            self.changes[label] = Change(
                label, old, new, "threshold", None, (), None, f"{row.title(label)}\n  {reason}"
            )
            return
        push, bound = binding
        source = None if bound.literal is None else label_of(bound.literal)
        cause: Cause = "swap" if push != bound else "pivot" if bound.is_capped else "fact" if source is None else "rule"
        origins = push.rule.origins + bound.rule.origins
        parts = [row.title(label), *self._reasons(label, push, bound)]
        cut = cut_of(self._settings.threshold(label), self._settings.scores == "logits", row.dtype)
        if self._settings.thresholds and new in (cut.least_true, cut.most_false):
            parts.append("then moved off the threshold, where readers could disagree on the label")
        parts += row.quoted(origins)
        if source is not None:
            parts.append(self._chain(label, source))
        rule = format_rule(bound.rule, row.manifest.labels)
        self.changes[label] = Change(label, old, new, cause, rule, row.lines(origins), source, "\n  ".join(parts))

    def _reasons(self, label: int, push: _Bound, bound: _Bound) -> list[str]:
        reasons = [f"{'raised' if push.raises else 'lowered'} by {self._rule(push.rule)}"]
        if push != bound:
            reasons.append(f"the bounds crossed and were swapped, so it stops at that of {self._rule(bound.rule)}")
        if bound.literal is None:
            return reasons
        row, source, settings = self._row, label_of(bound.literal), self._settings
        negation = ("minus " if settings.scores == "logits" else "one minus ") * is_negated(bound.literal)
        value = f"{negation}the score of {row.name(source)} ({row.number(row.new[source])})"
        if settings.thresholds and (negation or settings.thresholds[source] != settings.thresholds[label]):
            value += ", with each score measured from its own threshold"
        return [*reasons, f"capped by the coherency pivot at {value}" if bound.is_capped else f"to {value}"]

    def _chain(self, label: int, source: int) -> str:
        row = self._row
        root, links = self._roots.get(source, (source, 0))
        self._roots[label] = root, links + 1
        names, link = [row.name(label)], source
        while link != root and len(names) < _MOST_LINKS:
            names.append(row.name(link))
            link = next_link if (next_link := self.changes[link].source) is not None else root
        if link != root:
            names.append(f"({links + 1 - len(names):,} more, each listed above)")
        end = f"input {row.number(row.old[root])}"
        if root in self.changes:
            end = f"{end}, moved off the threshold" if self.changes[root].cause == "threshold" else "set by a fact"
        return f"chain: {' <- '.join(names)} <- {row.name(root)} ({end})"

    def _rule(self, rule: Rule) -> str:
        spelled = shortened(format_rule(rule, self._row.manifest.labels), MOST_CHARACTERS)
        if not rule.body:
            return f"the {'derived ' if len(rule.origins) > 1 else ''}fact `{spelled.removesuffix(' :-')}`"
        return f"the {'derived ' if len(rule.origins) > 1 else ''}rule `{spelled}`"
