"""Explains nearest repair. The circuit says what each label's bounds were; this finds the rules that they came by."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from math import isnan

from ....runtime.changes import Cause, Change, Explanation
from ....runtime.stored.plan import Nearest
from ....runtime.stored.rules import Softmax, is_negated, label_of, literal_of
from ...circuit.floats import epsilon
from ...circuit.scale import Scale
from ...spelling import counted, spell_name
from ..explained_row import Row
from .implications import find_implications

# Many changes can share one long chain, so without this the work would grow quadratically.
_MOST_LINKS = 8
_MOST_MOVES = 20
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
    paragraphs += ["\n  ".join(["broken:", *row.quoted(row.broken)])] * bool(row.broken)
    paragraphs += [*(str(first) for first, *_ in heads), *map(str, flips), *_described(moves, row)]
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
        self._implied = find_implications(manifest.statements, {*manifest.labels.classes, *manifest.settings.fixed})
        table, total = row.slots(1), Scale(manifest.settings, []).total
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
        self._reached = _reached(sorted(literals, key=literals.__getitem__, reverse=True), self._implied.exclusions)

    def of_label(self, label: int) -> Change:
        row, is_true = self._row, self._row.is_true[label]
        side, is_flipped = "true" if is_true else "false", row.was_true[label] != is_true
        cause: Cause = "threshold"
        sources, origins, reasons = list[int](), list[int](), list[str]()
        if label in self._bounds:
            highest, own, lowest = self._bounds[label]
            moved = [
                literal_of(label, negated) for negated, bound in ((False, highest), (True, lowest)) if bound != own
            ]
            sources = [self._reached[literal][0] ^ is_negated(literal) for literal in moved]
            origins = [origin for literal in moved for origin in self._chain(literal)]
            if moved:
                cause, reasons = "agreement", [self._mean(moved, sources)]
            mean = self._middle if isnan(highest + lowest) else highest / 2 + lowest / 2
            if (mean == self._middle or (mean > self._middle) != is_true) and (moved or is_flipped):
                cause, origins = "flip", origins + row.broken_at[label]
                why = "the tie goes that way" if mean == self._middle else "the most probable valid labelling has it so"
                reasons.append(f"{'moved just to' if is_flipped else 'held just on'} the {side} side, since {why}")
                reasons += [_FOLLOWS] * (not origins)
            elif is_flipped:
                reasons.append(f"this flips it to {side}")
        elif literal_of(label, not is_true) in self._implied.forced:
            cause, origins = "fact", list(self._forcing(literal_of(label, not is_true)))
            reasons = [f"the facts force it to be {side}"]
        reasons = reasons or ["moved off the threshold, where readers could disagree on the label"]
        lines, source = row.lines(origins), label_of(sources[0]) if sources else None
        text = "\n  ".join([row.title(label), *reasons, *row.quoted(origins)])
        return Change(label, row.old[label], row.new[label], cause, None, lines, source, text)

    def of_head(self, head: Softmax, changed: set[int]) -> Iterator[Change]:
        """The class that was chosen, and then the others that changed."""
        row = self._row
        top, chosen = (next(filter(true.__getitem__, head.classes)) for true in (row.was_true, row.is_true))
        others = [label for label in head.classes if label in changed and label != chosen]
        if top == chosen:
            # The shield leaves such a head alone, but `apply` does not.
            for label in filter(changed.__contains__, head.classes):
                text = f"{row.title(label)}\n  moved off a near tie, where readers could disagree on the top class"
                yield Change(label, row.old[label], row.new[label], "threshold", None, (), None, text)
            return
        origins = row.broken_at[top] + row.broken_at[chosen]
        place = f"of {spell_name(head.name)}" if head.name else "of its head"
        reasons = [
            f"now the top class {place}, in place of {row.name(top)} ({row.number(row.old[top])}), "
            "since the most probable valid labelling has it"
        ]
        if others:
            how = "lowered to make room" if self._is_logits else "scaled so that the head sums to 1"
            reasons.append(f"{counted(len(others), 'other class', 'other classes')} {how}")
        text = "\n  ".join([row.title(chosen), *reasons, *(row.quoted(origins) or [_FOLLOWS])])
        yield Change(chosen, row.old[chosen], row.new[chosen], "flip", None, row.lines(origins), top, text)
        yield from (
            Change(each, row.old[each], row.new[each], "margin", None, (), None, row.title(each)) for each in others
        )

    def _mean(self, moved: Sequence[int], sources: Sequence[int]) -> str:
        """`moved` has the label if its highest bound is another's score, and its negation if its lowest is."""
        links = [["which implies it", "whose negation implies it"], ["which it implies", "which it excludes"]]
        terms = [
            f"{self._value(source)}, {links[is_negated(literal)][is_negated(source)]}"
            for literal, source in zip(moved, sources, strict=True)
        ]
        mean = ", and ".join(terms) if len(terms) > 1 else f"its own score and {terms[0]}"
        return f"the mean of {mean}" + "; each is measured from its threshold" * bool(
            self._row.manifest.settings.thresholds
        )

    def _forcing(self, literal: int) -> Iterator[int]:
        """The statement that forced the literal, and those on a way back from it to a fact."""
        origin = self._implied.forced[literal]
        for _ in range(_MOST_LINKS):
            yield origin
            if origin == (origin := self._forced_first[origin]):
                return

    @cached_property
    def _forced_first(self) -> dict[int, int]:
        """For each statement that forced a label, the one that was first to force any of its labels."""
        forced = {label_of(each): (turn, origin) for turn, (each, origin) in enumerate(self._implied.forced.items())}
        statements = self._row.manifest.statements
        return {
            origin: min(forced[label] for label in statements[origin].labels if label in forced)[1]
            for origin in set(self._implied.forced.values())
        }

    def _value(self, literal: int) -> str:
        row, label = self._row, label_of(literal)
        negation = ("minus " if self._is_logits else "one minus ") * is_negated(literal)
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
