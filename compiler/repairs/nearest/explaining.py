"""Explains nearest repair. The circuit says what each label's scores were; this finds the rules that they came by."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from math import inf, isnan

from ....runtime.changes import Cause, Change, Explanation
from ....runtime.stored.format_rules import format_name, format_rule
from ....runtime.stored.plan import Nearest
from ....runtime.stored.rules import Head, Softmax, Statement, is_negated, label_of, literal_of
from ....runtime.text import counted, shortened
from ...circuit.floats import epsilon
from ...circuit.scale import LOGIT_MARGIN, MARGIN, Scale
from ..explained_row import MOST_CHARACTERS, Row
from .cardinality import limits_of, propagate
from .exclusions import find_exclusions
from .simplifying import simplify

# Many changes can share one long chain, so without this the work would grow quadratically.
_MOST_LINKS = 8
_MOST_MOVES = 20
_AWAY = "moved away from the threshold, so that rounding cannot change the label"
_FOLLOWS = "in no broken rule, but the other changes would break one without it"


def explain_nearest(row: Row, nearest: Nearest) -> Explanation:
    """Heads come first, then flips, and then the scores that moved furthest."""
    report, changed, classes = _Report(row, nearest), set(row.changed), set(row.manifest.labels.classes)
    heads = [list(report.of_head(head, changed)) for head in row.manifest.labels.softmax if changed & {*head.classes}]
    others = [report.of_label(label) for label in row.changed if label not in classes]
    others.sort(key=lambda each: -abs(each.new - each.old))
    flips = [each for each in others if row.was_true[each.label] != row.is_true[each.label]]
    moves = [each for each in others if row.was_true[each.label] == row.is_true[each.label]]
    changes = (*chain.from_iterable(heads), *flips, *moves)

    broken = f"{counted(len(row.broken), 'rule')} broken" if row.broken else "no rule is broken"
    flipped = sum(was != now for was, now in zip(row.was_true, row.is_true, strict=True))
    outcome = f"{counted(flipped, 'label') if flipped else 'no label'} flipped"
    headline = f"{broken}; {counted(len(changes), 'score')} changed, and {outcome}."
    paragraphs = [(headline if changes else f"{broken}, and no score changed.") + row.detection_note]
    paragraphs += ["\n  ".join(["broken:", *row.quoted(row.broken)])] if row.broken else []
    paragraphs += [
        *(text for head in heads for text in _described([each for each in head if each.cause != "margin"], row)),
        *map(str, flips),
        *_described(moves, row),
    ]
    return Explanation(changes, "\n\n".join(paragraphs), row.lines(row.broken))


def _described(moves: Sequence[Change], row: Row) -> Iterator[str]:
    """Under `not a or not b`, scores of 0.2 and 0.8 can disagree by a rounding step, which needs no paragraph."""
    step = 2 * epsilon(row.dtype)
    telling = [each for each in moves if each.cause != "agreement" or abs(each.new - each.old) > step]
    yield from map(str, telling[:_MOST_MOVES])
    if len(telling) > _MOST_MOVES:
        yield f"{counted(len(telling) - _MOST_MOVES, 'more score')} moved less, without flipping."
    if len(telling) < len(moves):
        yield f"{counted(len(moves) - len(telling), 'score')} moved only by a rounding step."


class _Report:
    def __init__(self, row: Row, nearest: Nearest) -> None:
        manifest, program = row.manifest, row.manifest.plan.correct
        self._row, self._is_logits = row, manifest.settings.scores == "logits"
        statements, fixed = manifest.statements, manifest.given
        statements += tuple(head.statement for head in manifest.labels.softmax)
        simplified, self._facts = simplify(statements, set(fixed))
        self._statements = [
            *statements,
            *(Statement(0, 1, (literal_of(each, not row.was_true[each]),)) for each in fixed),
        ]
        forced = propagate(list(limits_of(self._statements)), ())
        self._forced = self._facts | {
            literal: origin for literal, origin in forced.items() if literal not in self._facts
        }
        self._heads = {head.label: head for stratum in manifest.strata for head in stratum}
        scale, derives = Scale(manifest.settings, []), bool(nearest.derive)
        self._certain, total = scale.certain, scale.total
        # Each score on the circuit's scale: at first, and once the heads are raised.
        self._start, self._derived = (
            dict(zip(program.columns, row.slots(depth).tolist(), strict=False)) for depth in (0, derives)
        )
        table = row.slots(derives + 1)
        values, negations = table.tolist(), (total - table).tolist()
        self._bounds = {
            label: (values[highest], values[slot], values[lowest])
            for slot, (label, highest, lowest) in enumerate(
                zip(program.columns, nearest.highest, nearest.lowest, strict=False)
            )
        }
        literals = {literal_of(label): values[slot] for slot, label in enumerate(self._bounds)}
        literals |= {literal_of(label, True): negations[slot] for slot, label in enumerate(self._bounds)}
        self._middle = total / 2
        exclusions = find_exclusions(simplified, {*manifest.labels.classes, *fixed}).lists
        self._reached = _reached(sorted(literals, key=literals.__getitem__, reverse=True), exclusions)

    def of_label(self, label: int) -> Change:
        row, is_true = self._row, self._row.is_true[label]
        side, is_flipped = "true" if is_true else "false", row.was_true[label] != is_true
        cause: Cause = "threshold"
        sources, origins, reasons, rule = list[int](), list[int](), list[str](), None
        decided, is_derived = literal_of(label, not is_true), self._derived[label] != self._start[label]
        is_certain = abs(self._derived[label] - self._middle) >= self._certain - self._middle
        is_settled = decided in self._forced and (is_certain if is_derived else label not in self._bounds)
        if is_settled and (is_derived or decided in self._facts):
            cause, origins, reasons = "fact", list(self._forcing(decided)), [f"{self._forcer(decided)} it to be {side}"]
        elif is_derived:
            rule, source, origin = self._raising(self._heads[label])
            cause, sources, origins = "rule", [source], [origin]
            reasons = [f"raised by the rule `{shortened(rule, MOST_CHARACTERS)}` to {self._value(source)}"]
        if label in self._bounds and cause != "fact":
            highest, own, lowest = self._bounds[label]
            moved = [
                literal_of(label, negated) for negated, bound in ((False, highest), (True, lowest)) if bound != own
            ]
            origins += [origin for literal in moved for origin in self._chain(literal)]
            if moved:
                cause, sources = "agreement", [self._reached[literal][0] ^ is_negated(literal) for literal in moved]
                reasons.append(("then " if is_derived else "") + self._mean(moved, sources, is_derived))
            mean = self._middle if isnan(highest + lowest) else highest / 2 + lowest / 2
            if (mean == self._middle or (mean > self._middle) != is_true) and (reasons or is_flipped):
                cause, origins = "flip", origins + row.broken_at[label]
                why = "the tie goes that way" if mean == self._middle else "the most probable valid labelling has it so"
                reasons.append(f"{'moved to' if is_flipped else 'held on'} the {side} side, since {why}")
                reasons += [_FOLLOWS] if not origins else []
            else:
                if reasons and abs(mean - self._middle) < (LOGIT_MARGIN if self._is_logits else MARGIN):
                    reasons.append(f"then {_AWAY}")
                reasons += [f"this flips it to {side}"] if is_flipped else []
        lines, source_label = row.lines(origins), label_of(sources[0]) if sources else None
        text = "\n  ".join([row.title(label), *(reasons or [_AWAY]), *row.quoted(origins)])
        return Change(label, row.old[label], row.new[label], cause, rule, lines, source_label, text)

    def _raising(self, head: Head) -> tuple[str, int, int]:
        """The rule whose body is truest, the least true literal of that body, and the rule's statement."""
        fixed, was_true = self._row.manifest.given, self._row.was_true

        def value(literal: int) -> float:
            label = label_of(literal)
            return (inf if was_true[label] != is_negated(literal) else -inf) if label in fixed else self._derived[label]

        rule = max(head.rules, key=lambda rule: min(map(value, rule.body)))
        return format_rule(rule, self._row.manifest.labels), min(rule.body, key=value), rule.origins[0]

    def _forcer(self, literal: int) -> str:
        return "the facts force" if literal in self._facts else "the fixed labels force"

    def of_head(self, head: Softmax, changed: set[int]) -> Iterator[Change]:
        """The class that was chosen, and then the others that changed."""
        row = self._row
        top, chosen = (next(filter(true.__getitem__, head.classes)) for true in (row.was_true, row.is_true))
        out = [each for each in head.classes if each in changed and self._is_ruled_out(each)]
        others = [label for label in head.classes if label in changed.difference(out) and label != chosen]
        for label in out:
            origins = list(self._forcing(literal_of(label, True)))
            text = "\n  ".join(
                [row.title(label), f"{self._forcer(literal_of(label, True))} it to be false", *row.quoted(origins)]
            )
            yield Change(label, row.old[label], row.new[label], "fact", None, row.lines(origins), None, text)
        if top == chosen:
            # With no class ruled out, the shield leaves such a head alone, but `apply` does not.
            reason = (
                "scaled so that the head sums to 1"
                if out
                else "moved off a near tie, where readers could disagree on the top class"
            )
            for label in others + ([chosen] if chosen in changed else []):
                text = f"{row.title(label)}\n  {reason}"
                yield Change(
                    label, row.old[label], row.new[label], "margin" if out else "threshold", None, (), None, text
                )
            return
        if chosen not in changed:  # A logit that only its rivals' fall left on top.
            return
        origins = row.broken_at[top] + row.broken_at[chosen]
        why = "that one is ruled out" if top in out else "the most probable valid labelling has it"
        place = f"of {format_name(head.name)}" if head.name else "of its head"
        reasons = [f"now the top class {place}, in place of {row.name(top)} ({row.number(row.old[top])}), since {why}"]
        if others:
            how = "lowered to make room" if self._is_logits else "scaled so that the head sums to 1"
            reasons.append(f"{counted(len(others), 'other class', 'other classes')} {how}")
        text = "\n  ".join([row.title(chosen), *reasons, *(row.quoted(origins) or [_FOLLOWS])])
        yield Change(chosen, row.old[chosen], row.new[chosen], "flip", None, row.lines(origins), top, text)
        yield from (
            Change(each, row.old[each], row.new[each], "margin", None, (), None, row.title(each)) for each in others
        )

    def _is_ruled_out(self, label: int) -> bool:
        row = self._row
        is_lowered = row.new[label] < row.old[label] if self._is_logits else row.new[label] == 0
        return is_lowered and literal_of(label, True) in self._forced

    def _mean(self, moved: Sequence[int], sources: Sequence[int], is_derived: bool) -> str:
        """`moved` has the label if its highest bound is another's score, and its negation if its lowest is."""
        links = [["which implies it", "whose negation implies it"], ["which it implies", "which it excludes"]]
        terms = [
            f"{self._value(source)}, {links[is_negated(literal)][is_negated(source)]}"
            for literal, source in zip(moved, sources, strict=True)
        ]
        mean = ", and ".join(terms) if len(terms) > 1 else f"{'that' if is_derived else 'its own score'} and {terms[0]}"
        return f"the mean of {mean}" + (
            "; each is measured from its threshold" if self._row.manifest.settings.thresholds else ""
        )

    def _forcing(self, literal: int) -> Iterator[int]:
        """The statement that forced the literal, and those on a way back from it to a fact."""
        origin = self._forced[literal]
        for _ in range(_MOST_LINKS):
            if origin < len(self._row.manifest.statements):
                yield origin
            if origin == (origin := self._forced_first[origin]):
                return

    @cached_property
    def _forced_first(self) -> dict[int, int]:
        """For each statement that forced a label, the one that was first to force any of its labels."""
        forced = {label_of(each): (turn, origin) for turn, (each, origin) in enumerate(self._forced.items())}
        return {
            origin: min(forced[label] for label in self._statements[origin].labels if label in forced)[1]
            for origin in set(self._forced.values())
        }

    def _value(self, literal: int) -> str:
        row, label = self._row, label_of(literal)
        negation = ("minus " if self._is_logits else "one minus ") * is_negated(literal)
        if self._derived[label] != self._start[label]:
            how = "raised" if self._derived[label] > self._start[label] else "lowered"
            return f"{negation}the {how} score of {row.name(label)}"
        return f"{negation}the score of {row.name(label)} ({row.number(row.old[label])})"

    def _chain(self, literal: int) -> Iterator[int]:
        for _ in range(_MOST_LINKS):
            source, previous, origin = self._reached[literal]
            if source == literal:
                return
            yield origin
            literal = previous


def _reached(
    literals: Sequence[int], exclusions: Sequence[tuple[Sequence[int], int]]
) -> dict[int, tuple[int, int, int]]:
    """For each literal, the first of the `literals` that implies it, and the literal and statement of the last link."""
    lists_of: defaultdict[int, list[int]] = defaultdict(list)
    for number, (members, _) in enumerate(exclusions):
        for member in members:
            lists_of[member].append(number)
    # Two members of a list imply the negations of all, so it is read no more often.
    reads = [0] * len(exclusions)
    reached: dict[int, tuple[int, int, int]] = {}
    for source in (each for each in literals if each not in reached):
        reached[source], found = (source, source, 0), [source]
        for literal in found:
            for number in lists_of[literal]:
                members, origin = exclusions[number]
                reads[number] += 1
                for other in members if reads[number] <= 2 else ():
                    if other != literal and other ^ 1 not in reached:
                        reached[other ^ 1] = source, literal, origin
                        found.append(other ^ 1)
    return reached
