"""Why a shield changed the scores of one row.

Under ordered repair, the strata are replayed one score at a time, in the steps of compiler/backend/lower.py,
to find the bound that each head ends on. The scores that are reported are always the shield's own.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ....runtime.changes import Cause, Change, quoted, rounding, shortened, source_lines, spell_score
from ....runtime.changes import Explanation as Explanation
from ....runtime.errors import ShieldError
from ....runtime.stored.manifest import Manifest
from ....runtime.stored.plan import CERTAIN
from ....runtime.stored.rules import Head, Rule, is_negated, label_of, literal_of
from ...spelling import counted, spell_label, spell_rule
from ..optimal.explaining import explain_flips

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


class _Binding(NamedTuple):
    bound: _Bound
    crossed: _Bound | None  # The bound that pushed the score, if it stopped on one of the other sign.


def explain(manifest: Manifest, code: Any, row: Tensor, corrected: Tensor) -> Explanation:
    """`code` is the manifest's generated module, and `corrected` is what became of `row`."""
    if row.dim() != 1:
        raise ShieldError(f"expected one row, of shape ({manifest.labels.count},), found {tuple(row.shape)}")
    if row.isnan().any():
        name = spell_label(int(row.isnan().nonzero()[0]), manifest.labels)
        raise ShieldError(f"the score of {name} is NaN, and a row with a NaN has no guarantee")
    settings, rows = manifest.settings, row.detach()[None]
    note = _detection_note(manifest, code, rows, has_changed=not torch.equal(row, corrected))
    if settings.repair == "optimal":
        return explain_flips(manifest, code, row, corrected, note)
    centred = code._centre(rows) if settings.thresholds else rows
    replay = _Replay(manifest, centred[0])
    replayed = centred.new_tensor([replay.scores])
    if settings.thresholds:
        replayed = code._uncentre(replayed, rows)

    report = _Report(manifest, row, corrected)
    for label in manifest.order:
        report.add(label, replay.bindings.get(label), float(replayed[0, label]))
    changes = tuple(report.changes.values())
    return Explanation(changes, "\n\n".join([f"{counted(len(changes), 'score')} changed.{note}", *map(str, changes)]))


def _detection_note(manifest: Manifest, code: Any, rows: Tensor, has_changed: bool) -> str:
    if manifest.settings.detection_threshold and not code._detected(rows):
        return " Column 0 does not exceed the detection threshold, so no rule applies to this row."
    if manifest.settings.has_detection_column and has_changed:
        return " y_0 is the detection score, so y_1 is the first label of the rule file."
    return ""


class _Replay:
    """The corrected `scores`, with every threshold at 0.5 or 0, and the `bindings` of those that rules moved."""

    def __init__(self, manifest: Manifest, centred: Tensor) -> None:
        settings, program = manifest.settings, manifest.plan.correct
        self._logits = settings.scores == "logits"
        self._certain = CERTAIN[settings.scores]
        self._holds_short_rules = settings.coherency != "pishield"
        self._rounded = rounding(centred.dtype)
        self._negations: dict[int, float] = {}
        self.scores: list[float] = centred.tolist()
        self.bindings: dict[int, _Binding] = {}
        epsilon = torch.finfo(centred.dtype).eps
        for label in program.columns[: program.ruled]:
            if label < len(self.scores):
                self.scores[label] = self._off_threshold(self.scores[label], epsilon)
        for stratum in manifest.strata:
            for head in stratum:
                self._correct(head)

    def _off_threshold(self, score: float, epsilon: float) -> float:
        if self._logits:
            return max(score, 4 * epsilon) if score > 0 else min(score, -4 * epsilon)
        return score if score > 0.5 else min(score, 0.5 - 0.5 * epsilon)

    def _correct(self, head: Head) -> None:
        is_short = [self._holds_short_rules and len(rule.body) <= 1 for rule in head.rules]
        long = self._tightest([rule for rule, short in zip(head.rules, is_short, strict=True) if not short], head)
        short = self._tightest([rule for rule, short in zip(head.rules, is_short, strict=True) if short], None)
        swapped = len(long) == 2 and long[0].value > long[1].value
        steps = [(bound, bound.raises != swapped) for bound in long]
        # Short bounds can cross by a rounding step, and then the one that is applied last wins.
        steps += [(bound, bound.raises) for bound in (short[::-1] if long and not long[0].raises else short)]

        score = start = self.scores[head.label]
        last = None
        for bound, is_floor in steps:
            if bound.value > score if is_floor else bound.value < score:
                score, last = bound.value, bound
        if last and score != start:
            rose = score > start
            pushes = [bound for bound in long + short if bound.raises == rose]
            crossed = None if last.raises == rose else (max if rose else min)(pushes, key=lambda bound: bound.value)
            self.scores[head.label], self.bindings[head.label] = score, _Binding(last, crossed)

    def _tightest(self, rules: Sequence[Rule], capping: Head | None) -> list[_Bound]:
        """The lower bound of `rules` and then the upper, as far as they exist."""
        bounds = []
        for lowers, tightest, loosest in ((False, max, min), (True, min, max)):
            alike = [rule for rule in rules if is_negated(rule.head) == lowers]
            if not alike:
                continue
            bound = tightest(map(self._bound, alike), key=lambda bound: bound.value)
            if capping and capping.pivot is not None and any(map(capping.splits, alike)):
                cap = tightest(literal_of(capping.pivot), literal_of(capping.pivot, True), key=self._value)
                if loosest(bound.value, self._value(cap)) != bound.value:
                    bound = _Bound(self._value(cap), bound.rule, cap, is_capped=True)
            bounds.append(bound)
        return bounds

    def _bound(self, rule: Rule) -> _Bound:
        lowers = is_negated(rule.head)
        if not rule.body:
            return _Bound(self._negated(self._certain) if lowers else self._certain, rule, None)
        literal = (max if lowers else min)((each ^ lowers for each in rule.body), key=self._value)
        return _Bound(self._value(literal), rule, literal)

    def _value(self, literal: int) -> float:
        score = self.scores[label_of(literal)]
        if not is_negated(literal):
            return score
        if literal not in self._negations:
            self._negations[literal] = self._negated(score)
        return self._negations[literal]

    def _negated(self, score: float) -> float:
        return -score if self._logits else self._rounded(1.0 - score)


class _Report:
    """Collects `changes`. Labels must be added in the order in which they are decided."""

    def __init__(self, manifest: Manifest, row: Tensor, corrected: Tensor) -> None:
        self.changes: dict[int, Change] = {}
        self._manifest = manifest
        self._source_lines = source_lines(manifest.text)
        self._old: list[float] = row.tolist()
        self._new: list[float] = corrected.tolist()
        self._dtype = row.dtype
        self._roots: dict[int, tuple[int, int]] = {}  # The end of each label's chain, and the links to it.

    def add(self, label: int, binding: _Binding | None, replayed: float) -> None:
        old, new = self._old[label], self._new[label]
        if old == new:
            return
        title = f"{self._name(label)}: {self._number(old)} -> {self._number(new)}"
        if binding is None:
            text = f"{title}\n  moved off the threshold, where readers could disagree on the label; no rule bound it"
            self.changes[label] = Change(label, old, new, "threshold", None, (), None, text)
            return
        bound, crossed = binding
        source = None if bound.literal is None else label_of(bound.literal)
        cause: Cause = "swap" if crossed else "pivot" if bound.is_capped else "fact" if source is None else "rule"
        origins = bound.rule.origins + (crossed.rule.origins if crossed else ())
        numbers = sorted({self._manifest.statements[origin].line for origin in origins})
        lines = tuple((number, self._source_lines.get(number, "")) for number in numbers)
        parts = [title, *self._reasons(label, binding)]
        if replayed != new:
            parts.append("then moved off the threshold, where readers could disagree on the label")
        parts += quoted(lines)
        if source is not None:
            parts.append(self._chain(label, source))
        rule = spell_rule(bound.rule, self._manifest.labels)
        self.changes[label] = Change(label, old, new, cause, rule, lines, source, "\n  ".join(parts))

    def _reasons(self, label: int, binding: _Binding) -> list[str]:
        bound, crossed = binding
        push = crossed or bound
        reasons = [f"{'raised' if push.raises else 'lowered'} by {self._rule(push.rule)}"]
        if crossed:
            reasons.append(f"the bounds crossed and were swapped, so it stops at that of {self._rule(bound.rule)}")
        if bound.literal is None:
            return reasons
        source, settings = label_of(bound.literal), self._manifest.settings
        negation = ("minus " if settings.scores == "logits" else "one minus ") * is_negated(bound.literal)
        value = f"{negation}the score of {self._name(source)} ({self._number(self._new[source])})"
        if settings.thresholds and (negation or settings.thresholds[source] != settings.thresholds[label]):
            value += ", with each score measured from its own threshold"
        return [*reasons, f"capped by the coherency pivot at {value}" if bound.is_capped else f"to {value}"]

    def _chain(self, label: int, source: int) -> str:
        root, links = self._roots.get(source, (source, 0))
        self._roots[label] = root, links + 1
        names, link = [self._name(label)], source
        while link != root and len(names) < _MOST_LINKS:
            names.append(self._name(link))
            link = next_link if (next_link := self.changes[link].source) is not None else root
        if link != root:
            names.append(f"({links + 1 - len(names):,} more, each listed above)")
        end = f"input {self._number(self._old[root])}"
        if root in self.changes:
            end = f"{end}, moved off the threshold" if self.changes[root].cause == "threshold" else "set by a fact"
        return f"chain: {' <- '.join(names)} <- {self._name(root)} ({end})"

    def _name(self, label: int) -> str:
        return shortened(spell_label(label, self._manifest.labels))

    def _rule(self, rule: Rule) -> str:
        spelled = shortened(spell_rule(rule, self._manifest.labels))
        if not rule.body:
            return f"the {'derived ' * (len(rule.origins) > 1)}fact `{spelled.removesuffix(' :-')}`"
        return f"the {'derived ' * (len(rule.origins) > 1)}rule `{spelled}`"

    def _number(self, score: float) -> str:
        return spell_score(score, self._dtype)
